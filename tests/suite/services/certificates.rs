//! A new certificate authority, with certificates for a server on loopback and for a client.

use std::sync::Arc;

use eddy_host::io::tls::crypto_provider;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;

use crate::harness::Dir;

/// Its files are `ca.pem`, `server.pem`, `server.key`, `client.pem` and `client.key`.
pub struct Certificates(Dir);

impl Certificates {
    pub fn new() -> Self {
        let dir = Dir::new();
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Eddy's tests");
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        dir.write("ca.pem", issuer.pem());
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let subject = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
            dir.write(&format!("{name}.pem"), subject.signed_by(&key, &issuer).unwrap().pem());
            dir.write(&format!("{name}.key"), key.serialize_pem());
        }
        Self(dir)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        self.0.read(name)
    }

    pub fn roots(&self) -> Arc<rustls::RootCertStore> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca.pem")).unwrap()).unwrap();
        Arc::new(roots)
    }

    pub fn server_config(&self, needs_client_certificate: bool) -> rustls::ServerConfig {
        let verifier = match needs_client_certificate {
            true => WebPkiClientVerifier::builder_with_provider(self.roots(), crypto_provider()).build().unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let chain = vec![CertificateDer::from_pem_file(self.path("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(self.path("server.key")).unwrap();
        let builder =
            rustls::ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        builder.unwrap().with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap()
    }
}
