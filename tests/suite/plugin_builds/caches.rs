//! Pruning. The large files here are sparse.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use eddy_host::toolchain;

use crate::harness::{Dir, repo};

const GIB: u64 = 1 << 30;
const DAY_HOURS: u64 = 24;

fn create_cache_file(dir: &Dir, name: &str, size_bytes: u64, idle_hours: u64) {
    let path = format!("cache/{name}");
    let file = File::options().write(true).open(dir.write(&path, "").path(&path)).unwrap();
    file.set_len(size_bytes).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_hours(idle_hours)).unwrap();
}

fn list_existing<'a>(dir: &Dir, names: &[&'a str]) -> Vec<&'a str> {
    names.iter().copied().filter(|name| dir.path("cache").join(name).exists()).collect()
}

#[test]
fn build_cache_drops_idle_and_least_recently_used_entries_unless_it_is_in_use() {
    let dir = Dir::new();
    dir.write("p/go.mod", "");
    // A build prunes whether or not it succeeds.
    let attempt_build = || {
        let build = dir.eddy("plugin build p").env("EDDY_CACHE_DIR", dir.path("cache")).env("PATH", "");
        build.run().exits(2).says("`go` is not installed");
    };
    let create_entry = |name, size_bytes, idle_hours| {
        create_cache_file(&dir, &format!("{name}/.lock"), size_bytes, idle_hours);
    };
    let names = ["plugins/recent", "interpreters/second", "tools/third", "cargo", "oci/pulled"];
    for (name, size_bytes, idle_hours) in [
        (names[0], 2 * GIB, 2),
        (names[1], GIB, 3),
        (names[2], 2 * GIB, 4),
        (names[3], 1, 5),
        (names[4], 1, 99 * DAY_HOURS),
    ] {
        create_entry(name, size_bytes, idle_hours);
    }

    let other_build = File::open(dir.path("cache")).unwrap();
    other_build.lock_shared().unwrap();
    attempt_build();
    assert_eq!(list_existing(&dir, &names), names);
    other_build.unlock().unwrap();
    attempt_build();
    assert_eq!(list_existing(&dir, &names), ["plugins/recent", "interpreters/second", "oci/pulled"]);

    let names = ["plugins/idle", "plugins/kept"];
    create_entry(names[0], 1, 31 * DAY_HOURS);
    create_entry(names[1], 1, 29 * DAY_HOURS);
    attempt_build();
    assert_eq!(list_existing(&dir, &names), names);
    create_cache_file(&dir, "last-pruned", 0, DAY_HOURS + 1);
    attempt_build();
    assert_eq!(list_existing(&dir, &names), ["plugins/kept"]);

    create_entry("plugins/in-use", 5 * GIB, 0);
    create_cache_file(&dir, "last-pruned", 0, DAY_HOURS + 1);
    attempt_build();
    assert!(dir.path("cache/plugins/in-use").exists());
}

#[test]
fn native_code_cache_drops_least_recently_used_files() {
    let dir = Dir::new();
    let wasm = toolchain::build_if_stale(&repo().join("plugins/regulator")).unwrap();
    let inspect = || dir.eddy("plugin inspect").arg(&wasm).env("EDDY_CACHE_DIR", dir.path("cache")).ok();
    let names = ["compiled/newer.cwasm", "compiled/older.cwasm"];
    create_cache_file(&dir, names[0], GIB, 1);
    create_cache_file(&dir, names[1], GIB, 2);
    inspect();
    assert_eq!(list_existing(&dir, &names), [names[0]]);

    fs::remove_file(dir.path("cache").join(names[0])).unwrap();
    let compiled = fs::read_dir(dir.path("cache/compiled")).unwrap().next().unwrap().unwrap().path();
    let last_use = SystemTime::now() - Duration::from_hours(DAY_HOURS);
    File::open(&compiled).unwrap().set_modified(last_use).unwrap();
    inspect();
    assert!(compiled.metadata().unwrap().modified().unwrap() > last_use + Duration::from_hours(1));
}
