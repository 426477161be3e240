//! The grammar of references, and the rules for hosts. These tests open no connection.

use eddy_host::oci::{Digest, NetworkPolicy, OciReference};
use url::Url;

#[test]
fn mutated_reference_is_rejected_or_stays_inside_its_repository() {
    let mut random = fastrand::Rng::with_seed(1);
    let valid = format!("oci://registry.example:5000/team/a-b:v1.0@{}", Digest::compute(b""));
    let fragments = ["/", ":", "@", ".", "..", "/../", "?", "#", "%2f", "\\", " ", "\n", "é", "A", "-", ""];
    let mut accepted_count = 0;
    for _ in 0..3000 {
        let (mut text, start) = (valid.clone(), random.usize(..50));
        text.replace_range(start..start + random.usize(..4), random.choice(fragments).unwrap());
        let Ok(reference) = text.parse::<OciReference>() else { continue };
        accepted_count += 1;
        assert_eq!(reference.to_string().parse::<OciReference>().unwrap(), reference);
        let path = format!("/v2/{}/manifests/{}", reference.repository, reference.tag.unwrap_or_default());
        assert_eq!(Url::parse(&format!("https://{}{path}", reference.registry)).unwrap().path(), path, "{text}");
    }
    assert!(accepted_count > 100);
    for (text, cause) in [
        ("oci://registry.example/a", "no version"),
        ("oci://registry.example/A:1", "invalid repository name"),
        ("oci://registry.example/a@sha256:12", "invalid digest"),
        ("registry.example/a:1", "expected `oci://"),
    ] {
        assert!(text.parse::<OciReference>().unwrap_err().to_string().contains(cause), "{text}");
    }
}

#[test]
fn allowlist_matches_whole_hosts_ports_and_path_components() {
    let allowlist = ["Registry.example/team", "auth.example:8443"].map(|text| text.parse().unwrap());
    let policy = NetworkPolicy { allowlist: Some(allowlist.into()), ..NetworkPolicy::default() };
    for (name, is_allowed) in [
        ("registry.example/team", true),
        ("registry.example/team/a", true),
        ("registry.example/team-b/a", false),
        ("registry.example:5000/team/a", false),
        ("registry.example.other.example/team/a", false),
    ] {
        assert_eq!(policy.check_repository(&format!("oci://{name}:1").parse().unwrap()).is_ok(), is_allowed, "{name}");
    }
    let registry_url = Url::parse("https://registry.example/v2/").unwrap();
    for (url, is_allowed) in [
        ("https://auth.example:8443/token", true),
        ("https://auth.example/token", false),
        ("https://auth.example:8443@other.example/", false),
    ] {
        assert_eq!(policy.check_destination(&url.parse().unwrap(), &registry_url).is_ok(), is_allowed, "{url}");
    }
}

#[test]
fn plain_http_needs_a_listed_host_or_a_registry_on_loopback() {
    let policy = NetworkPolicy { plain_http_hosts: vec!["plain.example:5000".to_owned()], ..NetworkPolicy::default() };
    for (registry_url, url, is_allowed) in [
        ("https://registry.example", "https://storage.example", true),
        ("https://registry.example", "http://registry.example", false),
        ("https://registry.example", "http://plain.example:5000", true),
        ("https://registry.example", "http://plain.example", false),
        ("https://registry.example", "http://127.0.0.1:5001", false),
        ("https://registry.example", "file:///plugin.wasm", false),
        ("http://localhost:5000", "http://127.0.0.1:5001", true),
        ("http://localhost:5000", "http://storage.example", false),
    ] {
        let result = policy.check_destination(&url.parse().unwrap(), &registry_url.parse().unwrap());
        assert_eq!(result.is_ok(), is_allowed, "{url} from {registry_url}");
    }
}
