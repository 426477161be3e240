//! Debian's `docker-registry`, and the client `oras`. `tests/tools/registry` installs both.

use std::process::{Child, Command, Stdio};

use crate::harness::{Dir, Eddy, free_port, tools, wait_until};

pub const USERNAME: &str = "eddy";
pub const PASSWORD: &str = "registry-s3cret";
/// The bcrypt hash of `PASSWORD`, at the lowest cost.
const PASSWORD_HASH: &str = "$2b$04$7V2AEDlg6ZgjyfIaNgvoZe3G95mZ42eIA3P6sOEe7JGslPsG5VGTO";

pub struct Registry {
    /// The host and port.
    pub address: String,
    pub dir: Dir,
    server: Child,
}

impl Registry {
    pub const HTPASSWD_AUTH: &str = "auth: { htpasswd: { realm: test, path: htpasswd } }";

    /// `http_fields` go into the `http` table, each after a comma, and `extra_yaml` at the top level.
    pub fn start(http_fields: &str, extra_yaml: &str) -> Self {
        let (address, dir) = (format!("127.0.0.1:{}", free_port()), Dir::new());
        let config = format!(
            "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: '{}' }} }}\n\
             http: {{ addr: '{address}'{http_fields} }}\n{extra_yaml}\n",
            dir.path("storage").display()
        );
        dir.write("config.yml", config).write("htpasswd", format!("{USERNAME}:{PASSWORD_HASH}\n"));
        let mut command = Command::new("docker-registry");
        command.args(["serve", "config.yml"]).current_dir(dir.path("")).stdout(Stdio::null()).stderr(Stdio::null());
        let server = command.spawn().expect("docker-registry is missing: run tests/tools/registry");
        let registry = Self { address, dir, server };
        wait_until("the registry listens", || std::net::TcpStream::connect(&registry.address).is_ok());
        registry
    }

    pub fn format_reference(&self, name: &str) -> String {
        format!("oci://{}/{name}", self.address)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}

/// Runs `oras` in `dir` with no stored credentials, and returns its stdout.
#[track_caller]
pub fn run_oras(dir: &Dir, args: &str) -> String {
    let mut command = Command::new(tools().join("oras/bin/oras"));
    command.args(args.split_whitespace()).arg("--plain-http").current_dir(dir.path(""));
    Eddy(command).env("DOCKER_CONFIG", dir.path("oras")).ok().stdout
}
