//! Redis, from Debian's package. `tests/tools/redis` installs it.

use std::process::{Child, Command, Stdio};

use super::certificates::Certificates;
use crate::harness::{Dir, free_port, wait_until};

pub struct Redis {
    pub port: u16,
    pub tls_port: u16,
    pub certificates: Certificates,
    dir: Dir,
    server: Option<Child>,
}

impl Redis {
    pub const PASSWORD: &str = "redis-s3cret";

    pub fn start() -> Self {
        let (certificates, dir) = (Certificates::new(), Dir::new());
        let mut redis = Self { port: free_port(), tls_port: free_port(), certificates, dir, server: None };
        redis.resume();
        redis
    }

    /// With the password in it.
    pub fn url(&self) -> String {
        format!("redis://:{}@127.0.0.1:{}", Self::PASSWORD, self.port)
    }

    /// `kill -9`. What was there at the last `SAVE` survives.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    /// Starts it again, on the same ports.
    pub fn resume(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--requirepass", Self::PASSWORD]);
        command.args(["--port", &self.port.to_string(), "--tls-port", &self.tls_port.to_string()]);
        for (flag, file) in [("cert", "server.pem"), ("key", "server.key"), ("ca-cert", "ca.pem")] {
            command.args([format!("--tls-{flag}-file"), self.certificates.path(file)]);
        }
        let spawned = command.current_dir(self.dir.path("")).stdout(Stdio::null()).spawn();
        self.server = Some(spawned.expect("Redis is missing: run tests/tools/redis"));
        wait_until("Redis is ready", || {
            assert!(self.server.as_mut().unwrap().try_wait().unwrap().is_none(), "Redis did not start");
            self.try_run::<String>(&["PING"]).is_ok()
        });
    }

    #[track_caller]
    pub fn run<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_run(command).unwrap()
    }

    fn try_run<T: redis::FromRedisValue>(&self, command: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut redis::Client::open(self.url())?.get_connection()?)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
