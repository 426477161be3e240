//! TLS for clients and servers. A server's certificate is always verified, and by default its name too.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::confinement::Confinement;
use super::error_chain::iterate_causes;

#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The trusted certificate authorities. By default, the system's.
    pub ca: Option<PathBuf>,
    /// The system's authorities are trusted in addition to `ca`.
    pub adds_system_roots: bool,
    /// The certificate chain and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub fn create_client_config(&self, confinement: Option<&Confinement>) -> anyhow::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.load_root_certificates(confinement)?);
        Ok(match self.read_identity(confinement)? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).context("cannot use `cert` with `key`")?,
            None => builder.with_no_client_auth(),
        })
    }

    /// With a `ca`, clients must present a certificate from it.
    pub fn create_server_config(&self, confinement: Option<&Confinement>) -> anyhow::Result<rustls::ServerConfig> {
        let builder =
            rustls::ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions()?;
        let builder = match self.ca {
            Some(_) => {
                let roots = Arc::new(self.load_root_certificates(confinement)?);
                let verifier = rustls::server::WebPkiClientVerifier::builder_with_provider(roots, crypto_provider());
                builder.with_client_cert_verifier(verifier.build()?)
            }
            None => builder.with_no_client_auth(),
        };
        let (chain, key) = self.read_identity(confinement)?.context("to listen with TLS, set `cert` and `key`")?;
        builder.with_single_cert(chain, key).context("cannot use `cert` with `key`")
    }

    /// Whether either peer rejected the other's certificate or protocol, which a retry cannot fix.
    pub fn is_rejection(error: &(dyn Error + 'static)) -> bool {
        let inner = iterate_causes(error).filter_map(|error| error.downcast_ref::<std::io::Error>()?.get_ref());
        inner.filter_map(|error| error.downcast_ref()).any(|error| match error {
            rustls::Error::AlertReceived(alert) => *alert != rustls::AlertDescription::InternalError,
            rustls::Error::DecryptError => false,
            _ => true,
        })
    }

    pub fn load_root_certificates(&self, confinement: Option<&Confinement>) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.ca {
            roots.add_parsable_certificates(read_certificates(path, confinement)?);
        }
        if self.ca.is_none() || self.adds_system_roots {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        ensure!(!roots.is_empty(), "there is no certificate authority to trust; name a PEM file in `tls.ca`");
        Ok(roots)
    }

    fn read_identity(
        &self,
        confinement: Option<&Confinement>,
    ) -> anyhow::Result<Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>> {
        let Some((cert, key)) = &self.identity else { return Ok(None) };
        // The parser's error may quote the file.
        let parsed = PrivateKeyDer::from_pem_slice(&read_pem_file(key, confinement)?).ok();
        let key =
            parsed.with_context(|| format!("{} contains no unencrypted private key in PEM format", key.display()))?;
        Ok(Some((read_certificates(cert, confinement)?, key)))
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the one library that every client here shares"
)]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read_pem_file(path: &Path, confinement: Option<&Confinement>) -> anyhow::Result<Vec<u8>> {
    confinement.map_or(Ok(()), |confinement| confinement.check_path_access(path))?;
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn read_certificates(path: &Path, confinement: Option<&Confinement>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem_file(path, confinement)?).collect();
    let certificates = parsed.ok().filter(|certificates| !certificates.is_empty());
    certificates.with_context(|| format!("{} contains no certificate in PEM format", path.display()))
}
