//! Tinyproxy, an HTTP proxy from Debian's package. `tests/tools/tinyproxy` installs it.

use std::process::{Child, Command};

use crate::harness::{Dir, free_port, wait_until};

pub struct Tinyproxy {
    port: u16,
    dir: Dir,
    server: Child,
}

impl Tinyproxy {
    pub const PASSWORD: &str = "proxys3cret";

    pub fn start() -> Self {
        let (port, dir) = (free_port(), Dir::new());
        let config = format!("Listen 127.0.0.1\nPort {port}\nBasicAuth eddy {}\nLogFile \"log\"\n", Self::PASSWORD);
        let mut command = Command::new("tinyproxy");
        command.args(["-d", "-c", "config"]).current_dir(dir.write("config", config).path(""));
        let proxy =
            Self { port, dir, server: command.spawn().expect("Tinyproxy is missing: run tests/tools/tinyproxy") };
        wait_until("Tinyproxy listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        proxy
    }

    pub fn format_url(&self, password: &str) -> String {
        format!("http://eddy:{password}@127.0.0.1:{}", self.port)
    }

    pub fn count_tunnels(&self) -> usize {
        self.dir.read("log").matches("CONNECT 127.0.0.1").count()
    }
}

impl Drop for Tinyproxy {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
