//! Passwords, credential helpers, tokens and TLS.

use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use super::Workspace;
use crate::harness::Ran;
use crate::lookups::mock::{Act, Mock};
use crate::services::certificates::Certificates;
use crate::services::registry::{PASSWORD, Registry, USERNAME};

pub fn encode_credentials(password: &str) -> String {
    STANDARD.encode(format!("{USERNAME}:{password}"))
}

pub fn store_password(workspace: &Workspace, address: &str, password: &str) {
    let config = json!({ "auths": { address: { "auth": encode_credentials(password) } } });
    workspace.0.write("docker/config.json", config.to_string());
}

#[track_caller]
pub fn assert_no_credentials(Ran { stdout, stderr, .. }: Ran) {
    let output = stdout + &stderr;
    assert!(!output.contains(PASSWORD) && !output.contains(&encode_credentials(PASSWORD)), "{output}");
}

#[test]
fn password_comes_from_dockers_file_or_helper_over_tls_with_a_private_ca() {
    let (certificates, workspace) = (Certificates::new(), Workspace::new());
    let (certificate, key) = (certificates.path("server.pem"), certificates.path("server.key"));
    let registry =
        Registry::start(&format!(", tls: {{ certificate: '{certificate}', key: '{key}' }}"), Registry::HTPASSWD_AUTH);
    let (dir, reference) = (&workspace.0, registry.format_reference("p:1"));
    let (push, pull) = (format!("plugin push regulator.wasm {reference}"), format!("plugin pull {reference}"));
    let run = |args: &str| {
        let search_path = format!("{}:/usr/bin:/bin", dir.path("bin").display());
        let eddy = workspace.eddy(args).arg("--verbose").env("PATH", search_path);
        eddy.env("EDDY_REGISTRY_CA_FILE", certificates.path("ca.pem")).run()
    };

    workspace.eddy(&pull).run().exits(1).says("UnknownIssuer").says("EDDY_REGISTRY_CA_FILE");
    run(&push).exits(1).says("denied access without credentials").says("docker login");
    store_password(&workspace, &registry.address, &format!("{PASSWORD}-wrong"));
    assert_no_credentials(run(&pull).exits(1).says("denied access with the stored credentials"));
    store_password(&workspace, &registry.address, PASSWORD);
    assert_no_credentials(run(&push).ok());
    assert_no_credentials(run(&pull).ok());

    let install_helper = |script: &str| {
        dir.write("bin/docker-credential-test", format!("#!/bin/sh\ncat >/dev/null\n{script}\n"));
        std::fs::set_permissions(dir.path("bin/docker-credential-test"), PermissionsExt::from_mode(0o755)).unwrap();
    };
    dir.write("docker/config.json", r#"{ "credsStore": "test" }"#);
    let print_credentials = format!("echo '{}'", json!({ "Username": USERNAME, "Secret": PASSWORD }));
    install_helper(&print_credentials);
    assert_no_credentials(run(&pull).ok());
    install_helper(&format!("{print_credentials}; exit 1"));
    assert_no_credentials(run(&pull).exits(1).says("`docker-credential-test get` failed"));
    install_helper("echo credentials not found in native keychain; exit 1");
    run(&pull).exits(1).says("without credentials");
    dir.write("docker/config.json", json!({ "auths": PASSWORD }).to_string());
    assert_no_credentials(run(&pull).exits(1).says("config.json"));

    let with_password = format!("oci://{USERNAME}:{PASSWORD}@{}/p:1", registry.address);
    workspace.write_job(&with_password);
    for args in ["check job.toml".to_owned(), format!("plugin pull {with_password}")] {
        assert_no_credentials(run(&args).exits(2).says("cannot contain credentials"));
    }
}

/// A JWT that a registry accepts if it trusts `certificates`.
fn sign_token(certificates: &Certificates, actions: &[&str]) -> String {
    let random = ring::rand::SystemRandom::new();
    let key = PrivateKeyDer::from_pem_file(certificates.path("server.key")).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, key.secret_der(), &random).unwrap();
    let chain = [STANDARD.encode(CertificateDer::from_pem_file(certificates.path("server.pem")).unwrap())];
    let access = [json!({ "type": "repository", "name": "p", "actions": actions })];
    let parts = [
        json!({ "typ": "JWT", "alg": "ES384", "x5c": chain }),
        json!({ "iss": "issuer", "aud": "registry", "exp": u32::MAX, "access": access }),
    ];
    let payload = parts.map(|part: Value| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{payload}.{}", URL_SAFE_NO_PAD.encode(key.sign(&random, payload.as_bytes()).unwrap()))
}

#[test]
fn bearer_token_comes_from_the_realm_with_a_password_an_identity_token_or_anonymously() {
    let (certificates, workspace) = (Certificates::new(), Workspace::new());
    let [read_token, write_token] =
        [&["pull"][..], &["pull", "push"]].map(|actions| sign_token(&certificates, actions));
    let realm = Mock::new(move |request| {
        let response = match request.header("authorization").strip_prefix("Basic ") {
            Some(credentials) if credentials == encode_credentials(PASSWORD) => json!({ "token": write_token }),
            Some(credentials) => return Act::answer(401, credentials),
            None if request.body.contains("refresh_token=identity") => json!({ "access_token": write_token }),
            None => json!({ "token": read_token }),
        };
        Act::answer(200, &response.to_string())
    });
    let auth = format!(
        "auth: {{ token: {{ realm: '{}/token', service: registry, issuer: issuer, rootcertbundle: '{}' }} }}",
        realm.url,
        certificates.path("ca.pem")
    );
    let registry = Registry::start("", &auth);
    let reference = registry.format_reference("p:1");
    let push = || workspace.eddy(&format!("plugin push regulator.wasm {reference}")).run();

    push().exits(1).says("denied access without credentials");
    assert_eq!(realm.seen()[0].path, "/token?service=registry&scope=repository%3Ap%3Apull%2Cpush");
    store_password(&workspace, &registry.address, "wrong");
    assert!(!push().exits(1).says("with the stored credentials").stderr.contains(&encode_credentials("wrong")));
    store_password(&workspace, &registry.address, PASSWORD);
    let pinned = push().ok().stdout;
    let config = json!({ "auths": { &registry.address: { "identitytoken": "identity" } } });
    workspace.0.write("docker/config.json", config.to_string());
    push().ok();
    workspace.0.write("docker/config.json", "{}");
    assert_eq!(workspace.eddy(&format!("plugin pull {reference}")).ok().stdout, pinned);
}
