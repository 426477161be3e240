//! Artifacts that must be rejected before they are compiled, and registries that misbehave.

use eddy_host::oci::Digest;
use serde_json::json;

use super::Workspace;
use super::authentication::{assert_no_credentials, store_password};
use crate::lookups::mock::{Act, Mock};
use crate::services::registry::{PASSWORD, Registry, run_oras};

#[track_caller]
fn assert_rejected(workspace: &Workspace, reference: &str, cause: &str) {
    workspace.write_job(reference);
    assert_no_credentials(workspace.eddy("check job.toml").run().exits(2).says("cannot pull").says(cause));
    assert_eq!(std::fs::read_dir(workspace.0.path("cache/oci")).unwrap().count(), 0);
    assert!(!workspace.0.path("job.plugins.lock").exists());
}

pub fn create_manifest(layer: &[u8], size: usize) -> String {
    json!({ "layers": [{ "mediaType": "application/wasm", "digest": Digest::compute(layer), "size": size }] })
        .to_string()
}

#[test]
fn artifact_that_is_not_wasm_or_is_corrupt_in_the_registry_is_rejected() {
    let (registry, workspace) = (Registry::start("", ""), Workspace::new());
    let push = |tag: &str, files: &str| {
        run_oras(&workspace.0, &format!("push {}/p:{tag} {files}", registry.address));
        registry.format_reference(&format!("p:{tag}"))
    };
    assert_rejected(&workspace, &push("text", "in.jsonl:text/plain"), "found text/plain");
    assert_rejected(&workspace, &push("mislabelled", "in.jsonl:application/wasm"), "magic bytes");
    assert_rejected(&workspace, &push("two", "regulator.wasm enrich.wasm"), "expected 1 layer, found 2");
    let unknown_digest = registry.format_reference(&format!("p@{}", Digest::compute(b"")));
    assert_rejected(&workspace, &unknown_digest, "no such repository, tag or digest");

    let (reference, mut wasm) = (push("corrupt", "regulator.wasm"), workspace.read_bytes("regulator.wasm"));
    let hex = Digest::compute(&wasm).to_string().replace("sha256:", "");
    wasm[100] ^= 1;
    registry.dir.write(&format!("storage/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]), wasm);
    assert_rejected(&workspace, &reference, "the layer is corrupt: digest mismatch");
}

#[test]
fn oversized_mismatched_and_failing_responses_are_rejected() {
    const LAYER: &[u8] = b"\0asm";
    let mock = Mock::new(|request| match request.path.split('/').skip(2).collect::<Vec<_>>()[..] {
        ["huge-layer", "manifests", _] => Act::answer(200, &create_manifest(LAYER, (256 << 20) + 1)),
        ["huge-manifest", "manifests", _] => Act::answer(200, &" ".repeat((4 << 20) + 1)),
        ["index", "manifests", _] => Act::answer(200, r#"{"manifests":[]}"#),
        ["traversal", "manifests", _] => Act::answer(200, &create_manifest(LAYER, 4).replace("sha256:", "../")),
        ["loop", ..] => Act::answer(307, "").with("location", &request.path),
        ["echo", ..] if request.header("authorization").is_empty() => {
            Act::answer(401, "").with("www-authenticate", "Basic realm=x")
        }
        ["echo", ..] => Act::answer(
            400,
            &json!({ "errors": [{ "code": "DENIED", "message": request.header("authorization") }] }).to_string(),
        ),
        [_, "manifests", _] => Act::answer(200, &create_manifest(LAYER, LAYER.len())),
        _ => Act::answer_bytes(200, LAYER.repeat(1000)),
    });
    let (workspace, address) = (Workspace::new(), mock.url.trim_start_matches("http://"));
    store_password(&workspace, address, PASSWORD);
    for (name, cause) in [
        ("huge-layer:1", "larger than a plugin may be (256 MiB)"),
        ("huge-manifest:1", "larger than the limit of 4194304 bytes"),
        ("understated:1", "larger than the limit of 4 bytes"),
        ("index:1", "image index"),
        ("traversal:1", "the manifest is malformed"),
        ("loop:1", "redirected more than 5 times"),
        ("echo:1", "400 Bad Request (DENIED)"),
        (&format!("substituted@{}", Digest::compute(b"")), "the manifest is corrupt: digest mismatch"),
    ] {
        assert_rejected(&workspace, &format!("oci://{address}/{name}"), cause);
    }
    assert_eq!(mock.seen().iter().filter(|request| request.path.contains("/blobs/")).count(), 1);
}

#[test]
fn pull_retries_transient_failures_and_sends_no_credentials_after_a_redirect() {
    let workspace = Workspace::new();
    let wasm = workspace.read_bytes("regulator.wasm");
    let manifest = create_manifest(&wasm, wasm.len());
    let storage = Mock::new(move |request| match request.repeats {
        0 => Act::hang_up(),
        1 => Act::answer(503, ""),
        _ => Act::answer_bytes(200, wasm.clone()),
    });
    let blob_url = format!("{}/blob?signature=1", storage.url);
    let mock = Mock::new(move |request| match request.header("authorization") {
        "" => Act::answer(401, "").with("www-authenticate", "Basic realm=x"),
        _ if request.path.contains("/manifests/") => Act::answer(200, &manifest),
        _ => Act::answer(307, "").with("location", &blob_url),
    });
    let address = mock.url.trim_start_matches("http://");
    store_password(&workspace, address, PASSWORD);
    workspace.eddy(&format!("plugin pull oci://{address}/p:1 -o copy.wasm")).ok();
    assert!(workspace.read_bytes("copy.wasm") == workspace.read_bytes("regulator.wasm"));
    assert_eq!(storage.seen().iter().map(|request| request.header("authorization")).collect::<Vec<_>>(), ["", "", ""]);
}
