//! `eddy plugin push` and `pull`, and `oci://` plugins in jobs, against a real registry.

mod authentication;
mod faults;
mod policy;
mod server;

use eddy_host::oci::Digest;
use serde_json::{Value, json};

use crate::harness::{Dir, Eddy, repo};
use crate::services::registry::{Registry, run_oras};

const INPUT: &str = "{\"id\":\"a\",\"seq\":1,\"ts\":1700000000000,\"value\":150.5}\n";

/// A directory with its own cache and Docker configuration, and two different plugins: `regulator.wasm` and `enrich.wasm`.
struct Workspace(Dir);

impl Workspace {
    fn new() -> Self {
        let dir = Dir::new();
        for name in ["regulator", "enrich"] {
            let wasm_path = eddy_host::toolchain::build_if_stale(&repo().join("plugins").join(name)).unwrap();
            dir.write(&format!("{name}.wasm"), std::fs::read(wasm_path).unwrap());
        }
        dir.write("in.jsonl", INPUT);
        Self(dir)
    }

    fn eddy(&self, args: &str) -> Eddy {
        let eddy = self.0.eddy(args).env("DOCKER_CONFIG", self.0.path("docker")).env("NO_PROXY", "127.0.0.1");
        eddy.env("EDDY_CACHE_DIR", self.0.path("cache")).env("EDDY_DATA_DIR", self.0.path("data"))
    }

    /// The job passes its checks only if `location` is the regulator.
    fn write_job(&self, location: &str) {
        let job = format!(
            r#"
            plugins.p = "{location}"
            sources.in = {{ type = "file", path = "in.jsonl" }}
            steps.rows = {{ type = "convert", inputs = ["in"], function = "p.to_row" }}
            sinks.out = {{ type = "file", inputs = ["rows"], path = "out.jsonl" }}
            "#
        );
        self.0.write("job.toml", job);
    }

    /// Returns the reference with its digest.
    #[track_caller]
    fn push(&self, plugin: &str, reference: &str) -> String {
        self.eddy(&format!("plugin push {plugin}.wasm {reference}")).ok().stdout.trim().to_owned()
    }

    fn read_bytes(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path(name)).unwrap()
    }

    fn clear_pulled_plugins(&self) {
        std::fs::remove_dir_all(self.0.path("cache/oci")).unwrap();
    }
}

fn get_digest(pinned_reference: &str) -> &str {
    pinned_reference.split_once('@').unwrap().1
}

#[test]
fn oras_pulls_what_eddy_pushed_and_eddy_runs_what_oras_pushed() {
    let (registry, workspace) = (Registry::start("", ""), Workspace::new());
    let (address, dir, wasm) = (&registry.address, &workspace.0, workspace.read_bytes("regulator.wasm"));
    let pinned = workspace.push("regulator", &registry.format_reference("team/regulator:1.0"));
    assert_eq!(run_oras(dir, &format!("resolve {address}/team/regulator:1.0")).trim(), get_digest(&pinned));
    assert_eq!(workspace.push("regulator", &registry.format_reference("team/regulator:1.0")), pinned);
    run_oras(dir, &format!("pull {address}/team/regulator:1.0 -o pulled"));
    assert!(workspace.read_bytes("pulled/regulator.wasm") == wasm);

    let fetch_json = |command: &str| -> Value {
        serde_json::from_str(&run_oras(dir, &format!("manifest {command} {address}/team/regulator:1.0"))).unwrap()
    };
    let (manifest, config) = (fetch_json("fetch"), fetch_json("fetch-config"));
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
    assert_eq!([&config["architecture"], &config["os"]], ["wasm", "wasip2"]);
    assert_eq!(config["layerDigests"], json!([Digest::compute(&wasm)]));
    assert!(config["component"]["exports"].to_string().contains("eddy:plugin/functions@"), "{config}");

    dir.write("config.json", config.to_string());
    let layouts = [
        ("standard", "--config config.json:application/vnd.wasm.config.v0+json regulator.wasm:application/wasm"),
        ("generic", "regulator.wasm"),
    ];
    for (tag, layout) in layouts {
        run_oras(dir, &format!("push {address}/other:{tag} {layout}"));
        workspace.write_job(&registry.format_reference(&format!("other:{tag}")));
        workspace.eddy("run job.toml --fresh").ok();
        assert_eq!(dir.json("out.jsonl")[0]["kpa"], 150.5);
    }

    let by_digest = registry.format_reference(&format!("team/regulator@{}", get_digest(&pinned)));
    workspace.eddy(&format!("plugin pull {by_digest} -o copy.wasm")).ok();
    assert!(workspace.read_bytes("copy.wasm") == wasm);
    assert!(workspace.eddy(&format!("plugin inspect {pinned}")).ok().stdout.contains("to_row"));
    workspace.eddy(&format!("plugin push in.jsonl {pinned}")).run().exits(2).says("push to a tag");
    let unused = registry.format_reference("other:unused");
    workspace.eddy(&format!("plugin push in.jsonl {unused}")).run().exits(2).says("not a WebAssembly file");
    workspace.eddy(&format!("plugin pull {unused}")).run().exits(1).says("no such repository, tag or digest");
}

#[test]
fn lock_file_pins_a_moved_tag_and_the_cache_works_offline() {
    let (registry, workspace) = (Registry::start("", ""), Workspace::new());
    let (dir, reference) = (&workspace.0, registry.format_reference("p:stable"));
    let first = workspace.push("regulator", &reference);
    workspace.write_job(&reference);
    workspace.eddy("check job.toml").ok().says(&format!("pinned {reference} to {}", get_digest(&first)));
    let first_lock = dir.read("job.plugins.lock");

    // The pin applies with an empty cache too, and a corrupt cached file is replaced.
    let second = workspace.push("enrich", &reference);
    workspace.clear_pulled_plugins();
    workspace.eddy("run job.toml").ok();
    let layer_name = Digest::compute(&workspace.read_bytes("regulator.wasm")).to_string().replace(':', "-");
    dir.write(&format!("cache/oci/{layer_name}"), workspace.read_bytes("enrich.wasm"));
    workspace.eddy("run job.toml").ok().says("pulling").says("reads only what is new");
    assert_eq!(workspace.eddy("plugin pull job.toml").ok().stdout.trim(), first);
    assert_eq!(dir.read("job.plugins.lock"), first_lock);

    let moved = format!("has moved from {} to {}", get_digest(&first), get_digest(&second));
    workspace.eddy("plugin pull job.toml --update").ok().says(&moved);
    workspace.eddy("check job.toml").run().exits(2).says("to_row");
    dir.write("job.plugins.lock", first_lock.replace("sha256:", "sha256:../"));
    workspace.eddy("check job.toml").run().exits(2).says("invalid lock file");

    drop(registry);
    dir.write("job.plugins.lock", format!("\u{feff}{}", first_lock.replace('\n', "\r\n")));
    let case =
        format!("[[case]]\nname = 'a'\npartial = true\ninputs.in = '''{INPUT}'''\noutputs.out = '{{\"kpa\":150.5}}'");
    dir.write("job.test.toml", case);
    assert!(!workspace.eddy("test job.toml").ok().stderr.contains("warning"));
    workspace.eddy("plugin pull job.toml --update").run().exits(1).says("cannot connect");
    std::fs::remove_file(dir.path("job.plugins.lock")).unwrap();
    assert_eq!(workspace.eddy("plugin pull job.toml").ok().says("using the cached copy").stdout.trim(), second);
    workspace.clear_pulled_plugins();
    workspace.eddy("check job.toml").run().exits(2).says("plugins.p: cannot pull").says("cannot connect");
}
