//! Kills, reruns and savepoints. `KILLS` sets the number of kills.

use std::time::Duration;

use super::{assert_each_bid_once, create_bid_job, generate_bids, list_files};
use crate::duckdb::run_python;
use crate::harness::{Dir, Eddy, Running};

pub const FOLLOW: &str = "run job.toml --set sources.bids.follow=true";
const ROWS_PER_APPEND: usize = 750;

pub fn get_kill_count() -> usize {
    std::env::var("KILLS").map_or(4, |count| count.parse().unwrap())
}

fn read_manifest(dir: &Dir) -> Vec<u8> {
    std::fs::read(dir.path(".eddy/job/head")).unwrap_or_default()
}

/// Appends input during each run, and kills the run at a random time after its second checkpoint.
/// `disturb` is called with the index of each run while that runs.
pub fn kill_repeatedly(dir: &Dir, create_command: impl Fn(&str) -> Eddy, mut disturb: impl FnMut(usize)) {
    let (mut random, mut row_count) = (fastrand::Rng::with_seed(1), 0);
    let mut generate_batch = || {
        row_count += ROWS_PER_APPEND;
        generate_bids(row_count - ROWS_PER_APPEND..row_count)
    };
    dir.write("in.jsonl", "");
    for index in 0..get_kill_count() {
        let mut manifest = read_manifest(dir);
        let options = format!("--workers {} --batch-size {}", random.usize(1..4), random.usize(5..100));
        let mut running = create_command(&format!("{FOLLOW} {options}")).spawn();
        for _ in 0..2 {
            running.until("it takes a checkpoint", |_| read_manifest(dir) != manifest);
            manifest = read_manifest(dir);
            dir.append("in.jsonl", generate_batch());
        }
        disturb(index);
        std::thread::sleep(Duration::from_millis(random.u64(..80)));
        let killed = running.kill();
        assert_eq!(killed.code, None, "{}", killed.stderr);
    }
    create_command("run job.toml").ok();
}

#[test]
fn files_stay_open_across_checkpoints_and_kills() {
    let dir = create_bid_job();
    kill_repeatedly(&dir, |args| dir.eddy(args), |_| assert_eq!(list_files(&dir, "lake", false), [""; 0]));
    let expected = ["a%2Fb%20c", "app", "web"].map(|channel| format!("channel={channel}/bids-000001.parquet"));
    assert_eq!(list_files(&dir, "lake", false), expected);
    assert_eq!(list_files(&dir, "lake", true), ["_bids.parquet.staging/_published-3"]);
    assert_each_bid_once(&dir, "lake");
}

#[test]
fn rolled_files_are_whole_and_have_each_row_once_under_kills() {
    let dir = create_bid_job();
    let assert_files_are_whole = |_| {
        for name in list_files(&dir, "lake", false) {
            assert!(std::fs::read(dir.path("lake").join(&name)).unwrap().ends_with(b"PAR1"), "{name}");
        }
    };
    kill_repeatedly(
        &dir,
        |args| dir.eddy(&format!("{args} --set sinks.out.roll.max_bytes=30KiB")),
        assert_files_are_whole,
    );
    assert!(list_files(&dir, "lake", false).len() > 3 * get_kill_count());
    assert_each_bid_once(&dir, "lake");
}

/// Finds the segment that has the last row of `in.jsonl`, if the checkpoint refers to it.
fn find_last_segment(dir: &Dir) -> Option<String> {
    let last_text = dir.json("in.jsonl").pop()?["extra"].as_str()?.to_owned();
    let has_bytes = |content: &[u8], expected: &[u8]| memchr::memmem::find(content, expected).is_some();
    let mut names = list_files(dir, "lake", true).into_iter().map(|name| format!("lake/{name}"));
    let name =
        names.find(|name| has_bytes(&std::fs::read(dir.path(name)).unwrap_or_default(), last_text.as_bytes()))?;
    let segment_id = u64::from_str_radix(name.rsplit_once('-')?.1, 16).ok()?;
    // A range starts with its segment and its offset. A buffer may have the same id, but a row count follows that.
    has_bytes(&read_manifest(dir), &postcard::to_stdvec(&(segment_id, 0_u64)).ok()?).then_some(name)
}

/// Starts a job that follows 30 bids, and waits until a checkpoint has them in open files.
pub fn start_with_open_files(dir: &Dir) -> Running {
    dir.write("in.jsonl", generate_bids(0..30));
    let mut running = dir.eddy(FOLLOW).spawn();
    running.until("a checkpoint has the rows", |_| find_last_segment(dir).is_some());
    running
}

#[test]
fn max_age_publishes_while_the_job_runs() {
    let dir = create_bid_job();
    dir.write("in.jsonl", generate_bids(0..30));
    let mut running = dir.eddy(&format!("{FOLLOW} --set sinks.out.roll.max_age=50ms")).spawn();
    running.until("the files are published", |_| list_files(&dir, "lake", false).len() == 3);
    running.stop().ok();
}

#[test]
fn schema_change_after_a_kill_ends_the_open_files() {
    let dir = create_bid_job();
    start_with_open_files(&dir).kill();
    dir.append("in.jsonl", generate_bids(30..60));
    dir.eddy("run job.toml --set sources.bids.schema.added=date --set sinks.out.compression=zstd").ok();
    run_python(
        &dir,
        r#"
for number, names, first in [(1, ["seq", "price", "extra"], 0), (2, ["seq", "price", "extra", "added"], 30)]:
    table = pyarrow.parquet.ParquetFile(f"lake/channel=web/bids-00000{number}.parquet").read()
    assert table.column_names == names and table["seq"].to_pylist() == list(range(first, first + 30, 3)), table
"#,
    );
}

#[test]
fn missing_or_corrupt_staged_rows_stop_the_job() {
    let dir = create_bid_job();
    start_with_open_files(&dir).kill();
    let segment_name = find_last_segment(&dir).unwrap();
    let content = std::fs::read(dir.path(&segment_name)).unwrap();
    dir.write(&segment_name, vec![0; content.len()]).eddy("run job.toml").run().exits(1).says("is corrupt");
    std::fs::remove_file(dir.path(&segment_name)).unwrap();
    dir.eddy("run job.toml").run().exits(1).says("is missing");
    dir.write(&segment_name, content).eddy("run job.toml").ok();
    assert_each_bid_once(&dir, "lake");
}

#[test]
fn reruns_replace_only_their_own_files() {
    let dir = create_bid_job();
    let count_files = || list_files(&dir, "lake", false).len();
    dir.write("in.jsonl", generate_bids(0..30)).eddy("run job.toml").ok();
    let old_manifest = read_manifest(&dir);
    dir.write("lake/_bids.parquet.staging/_segment-0", "left by a crash").eddy("run job.toml").ok();
    assert_eq!(list_files(&dir, "lake", true), ["_bids.parquet.staging/_published-3"]);
    dir.append("in.jsonl", generate_bids(30..60));
    dir.eddy("run job.toml").ok();
    assert_eq!(count_files(), 6);
    let latest_manifest = read_manifest(&dir);
    dir.write(".eddy/job/head", old_manifest).eddy(FOLLOW).run().exits(2).says("newer than the checkpoint");
    dir.write(".eddy/job/head", latest_manifest)
        .eddy("run job.toml --set")
        .arg("sinks.out.partition_by=seq % 2 as odd")
        .ok();
    assert_eq!(list_files(&dir, "lake", false), ["odd=0/bids-000001.parquet", "odd=1/bids-000001.parquet"]);
    dir.eddy("run job.toml --state-dir other").run().exits(2).says("`if_exists`");
    dir.eddy("run job.toml --state-dir other --set sinks.out.if_exists=append").ok();
    assert_eq!(count_files(), 5);
    dir.eddy("run job.toml --state-dir third --set sinks.out.if_exists=replace").ok();
    assert_each_bid_once(&dir, "lake");
}

#[test]
fn savepoint_with_open_files_loses_no_row() {
    for state_option in ["", "--state-dir other"] {
        let dir = create_bid_job();
        let running = start_with_open_files(&dir);
        dir.eddy("savepoint create job.toml open").ok();
        running.kill();
        dir.append("in.jsonl", generate_bids(30..60));
        let restore = format!("run job.toml {state_option} --from-savepoint .eddy/job/savepoints/open");
        dir.eddy(&restore).ok().says("keeps any rows");
        assert_each_bid_once(&dir, "lake");
        dir.eddy(&restore).ok();
        run_python(&dir, "assert pyarrow.parquet.read_table('lake').num_rows == 90");
    }
}
