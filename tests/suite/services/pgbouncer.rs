//! PgBouncer, from Debian's package. `tests/tools/postgres` installs it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::postgres::{Postgres, Session, account};
use crate::harness::{Dir, free_port, wait_until};

/// A transaction pooler. It resets a server connection after each transaction, so no session state survives.
pub struct PgBouncer {
    /// With the password in it.
    pub url: String,
    server: Child,
    _dir: Dir,
}

impl PgBouncer {
    pub fn start(postgres: &Postgres) -> Self {
        let (dir, port) = (Dir::new(), free_port());
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 2\n\
             server_reset_query_always = 1\n",
            postgres.port
        );
        dir.write("pgbouncer.ini", settings).write("users.txt", format!("\"eddy\" \"{}\"\n", Postgres::PASSWORD));
        std::os::unix::fs::chown(dir.path(""), account(), None).unwrap();
        let mut command = Command::new("/usr/sbin/pgbouncer");
        command.arg("pgbouncer.ini").current_dir(dir.path("")).stderr(Stdio::null());
        if let Some(id) = account() {
            command.uid(id).gid(id);
        }
        let server = command.spawn().expect("PgBouncer is missing: run tests/tools/postgres");
        let url = postgres.url().replace(&format!(":{}/", postgres.port), &format!(":{port}/"));
        let mut pooler = Self { url, server, _dir: dir };
        wait_until("PgBouncer is ready", || {
            assert!(pooler.server.try_wait().unwrap().is_none(), "PgBouncer did not start");
            Session::connect(&pooler.url).is_ok()
        });
        pooler
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}
