//! `follow` reads every line once, in order, under each rotation scheme of logrotate and the kubelet.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::{copying, gzip};
use crate::harness::{Dir, Running, Signal};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Compression {
    None,
    Immediate,
    /// logrotate's `delaycompress`, and the kubelet.
    Delayed,
}

#[derive(Clone, Copy, Debug)]
struct Scheme {
    /// The source's `path`.
    source_path: &'static str,
    /// The name of a rotated file. `{index}` counts from the newest, and `{date}` from the oldest.
    template: &'static str,
    is_copytruncate: bool,
    compression: Compression,
    /// logrotate gives a compressed file the original's modification time, and the kubelet does not.
    preserves_mtime: bool,
}

const LOG: &str = "logs/app.log";
const CREATE: Scheme = Scheme {
    source_path: LOG,
    template: "logs/app.log.{index}",
    is_copytruncate: false,
    compression: Compression::None,
    preserves_mtime: true,
};
const KUBELET: Scheme = Scheme {
    source_path: "containers/*.log",
    template: "logs/app.log.{date}-101500",
    is_copytruncate: false,
    compression: Compression::Delayed,
    preserves_mtime: false,
};

/// A log, its rotator, and the job that follows it.
struct Fixture {
    dir: Dir,
    scheme: Scheme,
    /// The rotated files, oldest first.
    rotated_paths: Vec<String>,
    expected: String,
    job: Option<Running>,
}

impl Fixture {
    /// The job is running, and the log is empty.
    fn new(scheme: Scheme) -> Self {
        let dir = copying(scheme.source_path, "follow = true\nformat = 'text'", "out.txt");
        dir.write(LOG, "");
        for directory in ["containers", "logs/old"] {
            fs::create_dir(dir.path(directory)).unwrap();
        }
        symlink("../logs/app.log", dir.path("containers/web.log")).unwrap();
        let mut fixture = Self { dir, scheme, rotated_paths: Vec::new(), expected: String::new(), job: None };
        let output_path = fixture.dir.path("out.txt");
        fixture.start_job().until("the output is open", |_| output_path.exists());
        fixture
    }

    fn start_job(&mut self) -> &mut Running {
        self.job.get_or_insert_with(|| self.dir.eddy("run job.toml").spawn())
    }

    fn stop_job(&mut self) {
        if let Some(job) = self.job.take() {
            job.stop().ok();
        }
    }

    fn append_line(&mut self) {
        let line = format!("line {}\n", self.expected.lines().count());
        self.dir.append(LOG, &line);
        self.expected += &line;
    }

    fn get_rotated_path(&self, index: usize, generation: usize) -> String {
        self.scheme
            .template
            .replace("{index}", &index.to_string())
            .replace("{date}", &(20_240_101 + generation).to_string())
    }

    fn rename_file(&self, from: &str, to: &str) {
        fs::rename(self.dir.path(from), self.dir.path(to)).unwrap();
    }

    /// Calls `pause` between the steps of the rotation.
    fn rotate_log(&mut self, mut pause: impl FnMut(&mut Self)) {
        let count = self.rotated_paths.len();
        if self.scheme.compression == Compression::Delayed && count > 0 {
            self.compress_newest(&mut pause);
        }
        for generation in 0..count {
            let suffix = if self.rotated_paths[generation].ends_with(".gz") { ".gz" } else { "" };
            let path = self.get_rotated_path(count - generation + 1, generation) + suffix;
            self.rename_file(&self.rotated_paths[generation], &path);
            self.rotated_paths[generation] = path;
        }
        let path = self.get_rotated_path(1, count);
        if self.scheme.is_copytruncate {
            let content = self.dir.read(LOG);
            let (first_half, second_half) = content.split_at(content.len() / 2);
            self.dir.append(&path, first_half);
            pause(self);
            self.dir.append(&path, second_half);
        } else {
            self.rename_file(LOG, &path);
        }
        pause(self);
        self.dir.write(LOG, "");
        self.rotated_paths.push(path);
        if self.scheme.compression == Compression::Immediate {
            self.compress_newest(&mut pause);
        }
    }

    fn compress_newest(&mut self, pause: &mut impl FnMut(&mut Self)) {
        let path = self.rotated_paths.pop().unwrap();
        let (archive, archive_path) = (gzip(self.dir.read(&path)), format!("{path}.gz"));
        let written_path = if self.scheme.preserves_mtime { archive_path.clone() } else { format!("{path}.tmp") };
        self.dir.append(&written_path, &archive[..archive.len() / 2]);
        pause(self);
        self.dir.append(&written_path, &archive[archive.len() / 2..]);
        if self.scheme.preserves_mtime {
            let modified = self.dir.path(&path).metadata().unwrap().modified().unwrap();
            File::open(self.dir.path(&written_path)).unwrap().set_modified(modified).unwrap();
        }
        self.rename_file(&written_path, &archive_path);
        pause(self);
        fs::remove_file(self.dir.path(&path)).unwrap();
        self.rotated_paths.push(archive_path);
    }

    /// Appends a last line, so that any line that is read twice comes before it.
    #[track_caller]
    fn assert_output(&mut self, context: &str) {
        self.append_line();
        self.start_job();
        let Self { dir, scheme, expected, job, .. } = self;
        let last_line = format!("{}\n", expected.lines().last().unwrap());
        let description = format!("the last line is read: {context}, {scheme:?}");
        job.as_mut().unwrap().until(&description, |_| dir.read("out.txt").contains(&last_line));
        assert_eq!(dir.read("out.txt"), *expected, "{context}, {scheme:?}");
    }
}

fn choose_scheme(random: &mut Rng) -> Scheme {
    if random.u8(..4) == 0 {
        return Scheme {
            source_path: random.choice(["containers/*.log", "containers", LOG, "logs/*"]).unwrap(),
            ..KUBELET
        };
    }
    let templates =
        ["logs/app.log.{index}", "logs/app.log-{date}", "logs/old/app.log.{index}", "logs/old/app.log-{date}"];
    Scheme {
        source_path: random.choice([LOG, "logs", "logs/app.log*", "logs/*.log", "containers/web.log"]).unwrap(),
        template: random.choice(templates).unwrap(),
        is_copytruncate: random.bool(),
        compression: random.choice([Compression::None, Compression::Immediate, Compression::Delayed]).unwrap(),
        preserves_mtime: random.u8(..4) > 0,
    }
}

fn run_random_rotations(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut fixture = Fixture::new(choose_scheme(&mut random));
    let mut disturb_job = |fixture: &mut Fixture| match random.u8(..16) {
        0 => fixture.stop_job(),
        1 => drop(fixture.job.take().map(Running::kill)),
        2..6 => _ = fixture.start_job(),
        // The job polls every 20 ms.
        6..12 => std::thread::sleep(Duration::from_millis(random.u64(..60))),
        _ => {}
    };
    let mut steps = Rng::with_seed(!seed);
    for _ in 0..24 {
        match steps.u8(..10) {
            0..3 => fixture.rotate_log(&mut disturb_job),
            3 => fixture.assert_output(&format!("seed {seed}")),
            _ => fixture.append_line(),
        }
        disturb_job(&mut fixture);
    }
    fixture.assert_output(&format!("seed {seed}"));
    fixture.stop_job();
    fixture.assert_output(&format!("seed {seed}, after a restart"));
}

#[test]
fn random_rotations_stops_and_appends_give_every_line_once() {
    let seed_count = std::env::var("EDDY_ROTATION_SEEDS").map_or(16, |count| count.parse().unwrap());
    std::thread::scope(|scope| {
        for first_seed in 0..8 {
            scope.spawn(move || (first_seed..seed_count).step_by(8).for_each(run_random_rotations));
        }
    });
}

#[test]
fn several_rotations_while_stopped_give_every_line_once() {
    let schemes = [
        KUBELET,
        Scheme { compression: Compression::Immediate, ..CREATE },
        Scheme { is_copytruncate: true, compression: Compression::Delayed, preserves_mtime: false, ..CREATE },
        Scheme { template: "logs/old/app.log.{index}", ..CREATE },
        // logrotate's `extension .log`.
        Scheme { template: "logs/app.{index}.log", compression: Compression::Delayed, ..CREATE },
        Scheme { template: "logs/app-{date}.log", is_copytruncate: true, source_path: "logs", ..CREATE },
    ];
    std::thread::scope(|scope| {
        for scheme in schemes {
            scope.spawn(move || {
                let mut fixture = Fixture::new(scheme);
                for _ in 0..2 {
                    fixture.assert_output("before the rotations");
                    fixture.stop_job();
                    for _ in 0..3 {
                        fixture.append_line();
                        fixture.rotate_log(|_| {});
                    }
                }
                fixture.assert_output("after the rotations");
            });
        }
    });
}

#[test]
fn rotation_between_the_search_and_the_opening_keeps_the_order() {
    const OTHER_LOG_COUNT: usize = 1000;
    let dir = copying("logs/*", "follow = true\nformat = 'text'", "out.txt");
    // The job opens these after it has listed the directory, and before `z.log`.
    (0..OTHER_LOG_COUNT).for_each(|index| _ = dir.write(&format!("logs/a{index}.log"), "other\n"));
    dir.write("logs/z.log.1", "z0\n").write("logs/z.log", "z1\n");
    let mut job = dir.eddy("run job.toml").spawn();
    let descriptors = format!("/proc/{}/fd", job.child.id());
    job.until("it opens logs", |_| fs::read_dir(&descriptors).is_ok_and(|entries| entries.count() > 100));
    job.signal(Signal::STOP);
    fs::rename(dir.path("logs/z.log.1"), dir.path("logs/z.log.2")).unwrap();
    dir.write("logs/z.log.1", "z1\n").write("logs/z.log", "z2\n");
    job.signal(Signal::CONT);
    job.until("all lines are read", |_| dir.count_lines("out.txt") >= OTHER_LOG_COUNT + 3);
    assert_eq!(dir.read("out.txt").replace("other\n", ""), "z0\nz1\nz2\n");
}

#[test]
fn generations_are_read_oldest_first_while_the_active_log_is_absent() {
    let dir = copying("logs", "follow = true\nformat = 'text'", "out.txt");
    dir.write("logs/old/app.log.2.gz", gzip("one\n")).write("logs/old/app.log.1", "two\n");
    dir.eddy("run job.toml").spawn().until("two lines are read", |_| dir.count_lines("out.txt") >= 2);
    assert_eq!(dir.read("out.txt"), "one\ntwo\n");
}

#[test]
fn log_that_was_empty_at_the_stop_loses_no_rotated_line() {
    let mut fixture = Fixture::new(CREATE);
    fixture.stop_job();
    fixture.append_line();
    fixture.rotate_log(|_| {});
    fixture.assert_output("empty log");
}

#[test]
fn files_rotated_before_the_first_start_are_not_read() {
    let dir = copying(LOG, "follow = true", "out.txt");
    dir.write("logs/app.log.20240101-101500", "old\n").write(LOG, "one\n");
    let old_file = File::open(dir.path("logs/app.log.20240101-101500")).unwrap();
    old_file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    let mut job = dir.eddy("run job.toml").spawn();
    job.until("one line is read", |_| dir.count_lines("out.txt") >= 1);
    job.signal(Signal::STOP);
    // The kubelet compresses the old file at the next rotation, which gives it a new modification time.
    dir.write("logs/app.log.20240101-101500.gz", gzip("old\n"));
    fs::remove_file(dir.path("logs/app.log.20240101-101500")).unwrap();
    fs::rename(dir.path(LOG), dir.path("logs/app.log.20240102-101500")).unwrap();
    dir.write(LOG, "two\n");
    job.signal(Signal::CONT);
    job.until("two lines are read", |_| dir.count_lines("out.txt") >= 2);
    assert_eq!(dir.read("out.txt"), "one\ntwo\n");
}

#[test]
fn copy_that_lacks_the_last_lines_read_is_not_read_again() {
    for (source_path, is_stopped) in [("logs", false), ("logs", true), (LOG, false)] {
        let mut fixture = Fixture::new(Scheme { source_path, ..CREATE });
        fixture.assert_output("before the copy");
        fs::copy(fixture.dir.path(LOG), fixture.dir.path("logs/app.log.1")).unwrap();
        fixture.assert_output("between the copy and the truncation");
        if is_stopped {
            fixture.stop_job();
        }
        fixture.dir.write(LOG, "");
        fixture.assert_output("after the truncation");
        fixture.stop_job();
        fixture.assert_output("after a restart");
    }
}

#[test]
fn symlink_that_moves_to_a_new_target_loses_no_line() {
    let dir = copying("current.log", "follow = true", "out.txt");
    dir.write("logs/app-20240101.log", "one\n");
    symlink("logs/app-20240101.log", dir.path("current.log")).unwrap();
    let mut job = dir.eddy("run job.toml").spawn();
    job.until("one line is read", |_| dir.count_lines("out.txt") >= 1);
    job.stop().ok();
    dir.append("logs/app-20240101.log", "two\n");
    dir.write("logs/app-20240102.log", "three\n").write("logs/app-20240103.log", "four\n");
    fs::remove_file(dir.path("current.log")).unwrap();
    symlink("logs/app-20240103.log", dir.path("current.log")).unwrap();
    dir.eddy("run job.toml").spawn().until("the last line is read", |_| dir.read("out.txt").contains("four"));
    assert_eq!(dir.read("out.txt"), "one\ntwo\nthree\nfour\n");
}
