//! The transition from format 1 to format 2.

use super::fixture::Fixture;

fn read_format_version(fixture: &Fixture, path: &str) -> u32 {
    u32::from_le_bytes(fixture.read_files()[path][4..8].try_into().unwrap())
}

#[test]
fn crash_between_manifest_migration_and_compaction_loses_no_state() {
    let fixture = Fixture::restore("format-1/stopped-job");
    let mut job = fixture.eddy("run job.toml").spawn();
    job.until("the manifest has format 2", |_| {
        std::fs::read(fixture.dir.path("state/head")).unwrap().starts_with(b"EDDY\x02")
    });
    job.kill();
    assert_eq!(read_format_version(&fixture, "state/head"), 2);
    assert_eq!(read_format_version(&fixture, "state/state.000000000002"), 1);

    let output = fixture.eddy("run job.toml").feed("{\"id\":7,\"t\":12,\"laps\":0}\n").ok().says("resuming");
    assert_eq!(output.stdout, "{\"count\":3}\n");
    assert_eq!(fixture.eddy("state get job.toml count 7").ok().json()[0]["state"]["visits"], 7);
}
