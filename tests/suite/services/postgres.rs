//! PostgreSQL, from Debian's package. `tests/tools/postgres` installs it.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, kill_process};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::certificates::Certificates;
use crate::harness::{Dir, Signal, free_port, wait_until};

/// The user is `eddy`, and the database `postgres`. It takes connections with TLS and without.
pub struct Postgres {
    pub port: u16,
    pub certificates: Certificates,
    dir: Dir,
    server: Option<Child>,
}

impl Postgres {
    pub const PASSWORD: &str = "pg-s3cret";

    pub fn start() -> Self {
        let (dir, certificates) = (Dir::new(), Certificates::new());
        dir.write("password", Self::PASSWORD).write("cert.pem", certificates.read("server.pem"));
        dir.write("key.pem", certificates.read("server.key"));
        std::fs::set_permissions(dir.path("key.pem"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        for name in ["", "password", "key.pem"] {
            std::os::unix::fs::chown(dir.path(name), account(), None).unwrap();
        }
        let mut postgres = Self { port: free_port(), certificates, dir, server: None };
        let arguments = "-D data -U eddy -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync";
        let made = postgres.command("initdb").args(arguments.split(' ')).output().unwrap();
        assert!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));
        postgres.dir.append("data/postgresql.conf", "wal_level = logical\n");
        postgres.resume();
        postgres
    }

    /// With the password in it.
    pub fn url(&self) -> String {
        format!("postgres://eddy:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port)
    }

    /// Ends it at once, as a crash would. What was committed survives.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }

    /// Shuts it down cleanly, which waits for replication clients to confirm what they were sent.
    pub fn shut_down(&mut self) {
        let mut server = self.server.take().unwrap();
        kill_process(Pid::from_child(&server), Signal::INT).unwrap();
        wait_until("PostgreSQL has shut down", || server.try_wait().unwrap().is_some());
    }

    /// Replaces the authentication method of all connections, from the next start on.
    pub fn set_authentication(&self, method: &str) {
        self.dir.write("data/pg_hba.conf", format!("host all all 127.0.0.1/32 {method}\n"));
    }

    /// Starts it again, with the same port and data.
    pub fn resume(&mut self) {
        let settings = "listen_addresses=127.0.0.1 unix_socket_directories= fsync=off shared_buffers=32MB ssl=on \
            ssl_cert_file=../cert.pem ssl_key_file=../key.pem";
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        command.args(settings.split(' ').flat_map(|setting| ["-c", setting]));
        let log = std::fs::File::create(self.dir.path("log")).unwrap();
        self.server = Some(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        wait_until("PostgreSQL is ready", || {
            assert!(self.server.as_mut().unwrap().try_wait().unwrap().is_none(), "{}", self.dir.read("log"));
            self.try_query("select 1").is_ok()
        });
    }

    /// Runs statements on a new connection. It gives their rows as text, with "NULL" for a null.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Vec<String>> {
        self.try_query(sql).unwrap()
    }

    pub fn try_query(&self, sql: &str) -> Result<Vec<Vec<String>>, tokio_postgres::Error> {
        Session::connect(&self.url())?.try_query(sql)
    }

    fn command(&self, program: &str) -> Command {
        let found = glob::glob(&format!("/usr/lib/postgresql/*/bin/{program}")).unwrap().flatten().last();
        let mut command = Command::new::<PathBuf>(found.expect("PostgreSQL is missing: run tests/tools/postgres"));
        command.current_dir(self.dir.path(""));
        if let Some(id) = account() {
            command.uid(id).gid(id);
        }
        command
    }
}

/// A connection that stays open between statements.
pub struct Session {
    client: tokio_postgres::Client,
    runtime: tokio::runtime::Runtime,
}

impl Session {
    pub fn connect(url: &str) -> Result<Self, tokio_postgres::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls))?;
        runtime.spawn(connection);
        Ok(Self { client, runtime })
    }

    pub fn try_query(&self, sql: &str) -> Result<Vec<Vec<String>>, tokio_postgres::Error> {
        let get_cells = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL").to_owned()).collect())
            }
            _ => None,
        };
        Ok(self.runtime.block_on(self.client.simple_query(sql))?.into_iter().filter_map(get_cells).collect())
    }
}

/// PostgreSQL will not run as root, so root runs it as `nobody`.
pub(super) fn account() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65534)
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
