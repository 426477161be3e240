//! Mosquitto and its command-line clients, from Debian's packages. `tests/tools/mosquitto` installs them.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::certificates::Certificates;
use crate::harness::{Dir, Signal, free_port, wait_until};

pub struct Mosquitto {
    /// With no TLS or login.
    pub port: u16,
    /// TLS, with the user `eddy` and [`Self::PASSWORD`].
    pub password_port: u16,
    /// TLS, with a client certificate.
    pub certificate_port: u16,
    pub certificates: Certificates,
    dir: Dir,
    server: Option<Child>,
}

impl Mosquitto {
    pub const PASSWORD: &str = "mqtt-s3cret";

    pub fn start() -> Self {
        let (certificates, dir) = (Certificates::new(), Dir::new());
        let [port, password_port, certificate_port] = [(); 3].map(|()| free_port());
        let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| certificates.path(name));
        let tls = format!("cafile {ca}\ncertfile {cert}\nkeyfile {key}");
        // `user` applies only to root, which would otherwise become a user that cannot read the directory.
        let config = format!(
            "per_listener_settings true\nuser root\npersistence true\nset_tcp_nodelay true\nlog_type all\n\
             max_queued_messages 1000000\n\
             listener {port} 127.0.0.1\nallow_anonymous true\n\
             listener {password_port} 127.0.0.1\n{tls}\npassword_file passwords\n\
             listener {certificate_port} 127.0.0.1\n{tls}\nrequire_certificate true\nallow_anonymous true\n"
        );
        dir.write("mosquitto.conf", config);
        let mut add_user = Command::new("mosquitto_passwd");
        add_user.args(["-b", "-c", "passwords", "eddy", Self::PASSWORD]).current_dir(dir.path(""));
        assert!(add_user.status().expect("Mosquitto is missing: run tests/tools/mosquitto").success());
        let mut mosquitto = Self { port, password_port, certificate_port, certificates, dir, server: None };
        mosquitto.resume();
        mosquitto
    }

    pub fn get_url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    pub fn send_signal(&self, signal: Signal) {
        let pid = rustix::process::Pid::from_child(self.server.as_ref().unwrap());
        rustix::process::kill_process(pid, signal).unwrap();
    }

    /// It saves its sessions at `Signal::TERM`, and loses those since the last save at `Signal::KILL`.
    pub fn stop(&mut self, signal: Signal) {
        self.send_signal(signal);
        self.server.take().unwrap().wait().unwrap();
    }

    /// Starts it on the same ports, with an empty log.
    pub fn resume(&mut self) {
        let mut command = Command::new("/usr/sbin/mosquitto");
        command.args(["-c", "mosquitto.conf"]).current_dir(self.dir.path(""));
        self.server = Some(command.stderr(File::create(self.dir.path("log")).unwrap()).spawn().unwrap());
        wait_until("Mosquitto is ready", || {
            assert!(self.server.as_mut().unwrap().try_wait().unwrap().is_none(), "{}", self.read_log());
            self.read_log().contains(" running\n")
        });
    }

    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.dir.path("log")).unwrap()).into_owned()
    }

    fn create_client_command(&self, program: &str, topic: &str) -> Command {
        let mut command = Command::new(program);
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-q", "1", "-t", topic]);
        command
    }

    /// Runs `mosquitto_pub` with `flags`, which may override its QoS of 1, and with `stdin`.
    pub fn publish_with(&self, topic: &str, flags: &[&str], stdin: &[u8]) {
        let mut command = self.create_client_command("mosquitto_pub", topic);
        let mut publisher = command.args(flags).stdin(Stdio::piped()).spawn().unwrap();
        publisher.stdin.take().unwrap().write_all(stdin).unwrap();
        assert!(publisher.wait().unwrap().success());
    }

    pub fn publish(&self, topic: &str, payload: &str) {
        self.publish_with(topic, &["-m", payload], &[]);
    }

    /// Publishes each line as a message.
    pub fn publish_lines(&self, topic: &str, lines: &str) {
        self.publish_with(topic, &["-l"], lines.as_bytes());
    }

    /// Returns once the subscription exists. The subscriber has a persistent session, and reconnects.
    pub fn subscribe(&self, filter: &str) -> Subscriber {
        let (dir, client_id) = (Dir::new(), format!("subscriber-{}", fastrand::u32(..)));
        let mut command = self.create_client_command("mosquitto_sub", filter);
        command.args(["-c", "-i", &client_id, "-F", "%t %p"]).stdout(File::create(dir.path("messages")).unwrap());
        let subscriber = Subscriber { process: command.spawn().unwrap(), dir };
        wait_until("it has subscribed", || self.read_log().contains(&format!("Sending SUBACK to {client_id}\n")));
        subscriber
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        if self.server.is_some() {
            self.stop(Signal::KILL);
        }
    }
}

pub struct Subscriber {
    process: Child,
    dir: Dir,
}

impl Subscriber {
    /// Returns each message so far, as its topic, a space and its payload.
    pub fn list_messages(&self) -> Vec<String> {
        let text = self.dir.read("messages");
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait_for_messages(&self, message_count: usize) -> Vec<String> {
        wait_until(&format!("{message_count} messages arrive"), || self.dir.count_lines("messages") >= message_count);
        self.list_messages()
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
