//! `oci://` plugins on a server.

use super::Workspace;
use super::authentication::{assert_no_credentials, store_password};
use super::faults::create_manifest;
use crate::harness::{Running, wait_until};
use crate::lookups::mock::{Act, Mock};
use crate::services::registry::{PASSWORD, Registry};

fn start_server(workspace: &Workspace, flags: &str) -> Running {
    let mut server = workspace.eddy(&format!("serve --listen 127.0.0.1:0 --allow . {flags}")).spawn();
    server.until("it listens", |server| server.stderr().contains("listening on"));
    server
}

#[test]
fn server_pins_a_tag_until_the_lock_file_changes_and_restarts_offline() {
    let (registry, workspace) = (Registry::start("", Registry::HTPASSWD_AUTH), Workspace::new());
    let (dir, reference) = (&workspace.0, registry.format_reference("team/p:stable"));
    store_password(&workspace, &registry.address, PASSWORD);
    let first = workspace.push("regulator", &reference);
    workspace.write_job(&reference);
    let server = start_server(&workspace, &format!("--allow-registry {}/team", registry.address));
    workspace.eddy("job submit job.toml --wait").ok();
    assert_eq!(dir.count_lines("out.jsonl"), 1);
    let plugins = workspace.eddy("plugin list --json").ok().json().remove(0);
    assert_eq!([&plugins[0]["name"], &plugins[0]["used_by"][0]], [first.as_str(), "job"]);
    workspace.eddy(&format!("plugin remove {first}")).run().exits(2).says("in use");

    // An empty custom section changes the digest and keeps the functions.
    dir.write("second.wasm", [&workspace.read_bytes("regulator.wasm")[..], b"\0\x02\x01x"].concat());
    workspace.push("second", &reference);
    assert!(workspace.eddy("job update job.toml").ok().stdout.contains("is unchanged"));
    workspace.eddy("plugin pull job.toml --update").ok();
    assert!(workspace.eddy("job update job.toml").ok().stdout.contains("changed plugins.p"));

    let other_repository = format!("job submit job.toml --set plugins.p={}", registry.format_reference("other:1"));
    workspace.eddy(&other_repository).run().exits(2).says("may not pull from");
    let reads_credentials = "job submit job.toml --set name=other --set sources.in.path=docker/config.json";
    workspace.eddy(reads_credentials).run().exits(2).says("outside the directories");

    drop(registry);
    assert_no_credentials(server.kill());
    let _server = start_server(&workspace, "");
    workspace.eddy("job rollback job").ok();
    dir.append("in.jsonl", super::INPUT);
    wait_until("the job reads the new record", || {
        workspace.eddy("job resume job").ok();
        dir.count_lines("out.jsonl") == 2
    });
    workspace.eddy("job remove job").ok();
    workspace.eddy(&format!("plugin remove {first}")).ok();
}

#[test]
fn server_contacts_no_registry_redirect_target_or_token_realm_that_is_not_allowed() {
    let (workspace, other_host) = (Workspace::new(), Mock::new(|_| Act::answer(404, "")));
    let other_url = other_host.url.clone();
    let registry = Mock::new(move |request| match request.path.split('/').skip(2).collect::<Vec<_>>()[..] {
        ["realm", ..] => Act::answer(401, "").with("www-authenticate", &format!("Bearer realm=\"{other_url}/token\"")),
        [_, "manifests", _] => Act::answer(200, &create_manifest(b"\0asm", 4)),
        _ => Act::answer(307, "").with("location", &format!("{other_url}/blob?signature={PASSWORD}")),
    });
    let [address, other_address] = [&registry, &other_host].map(|mock| mock.url.trim_start_matches("http://"));
    let submit = |name: &str| {
        workspace.write_job(&format!("oci://{address}/{name}:1"));
        workspace.eddy("job submit job.toml").run().exits(2)
    };

    let server = start_server(&workspace, "");
    submit("redirect").says(&format!("--allow-registry {address}"));
    assert_eq!(registry.connections(), 0);
    server.stop().ok();

    let server = start_server(&workspace, &format!("--allow-registry {address}"));
    for name in ["redirect", "realm"] {
        assert_no_credentials(submit(name).says(&format!("--allow-registry {other_address}")));
    }
    assert_eq!(other_host.connections(), 0);
    server.stop().ok();

    let _server = start_server(&workspace, &format!("--allow-registry {address} --allow-registry {other_address}"));
    submit("redirect").says("the registry has the manifest, but not its layer");
}
