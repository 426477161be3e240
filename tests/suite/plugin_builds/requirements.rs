//! A Python plugin's `requirements.txt`, with an index that is a local directory of wheels.

use std::process::Command;

use super::{format_python_plugin, run_step};
use crate::harness::Dir;

const WRITE_WHEELS: &str = r#"
import sysconfig, zipfile
native_tag = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
for name, version, tag, requirement in [
    ("models", 1, "py3-none-any", ""),
    ("models", 2, "py3-none-any", "Requires-Dist: core\n"),
    ("core", 1, native_tag, ""),
]:
    with zipfile.ZipFile(f"{name}-{version}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"VERSION = {version}")
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirement}")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
"#;

#[test]
fn old_major_version_and_missing_pure_wheel_are_explained() {
    let dir = Dir::new();
    let write_requirement =
        |requirement: &str| dir.write("p/requirements.txt", format!("--no-index\n--find-links ..\n{requirement}\n"));
    let write_plugin = |expression| dir.write("p/plugin.py", format_python_plugin("import models", expression));
    assert!(Command::new("python3").args(["-c", WRITE_WHEELS]).current_dir(dir.path("")).status().unwrap().success());

    write_requirement("models");
    write_plugin("models.VERSION");
    let first = run_step(&dir, "p", "5").ok().says("models resolved to 1 instead of 2").says("write `models<2`");
    assert!(first.stdout == "1\n" && first.stderr.contains("Installing"), "{}", first.stderr);

    // The package is then imported from the bytecode that the first build compiled.
    write_plugin("n + __import__('os').path.exists(models.__cached__)");
    dir.append("p/plugin.py", "import os\nassert os.path.exists(models.__cached__)\n");
    let edited = run_step(&dir, "p", "5").ok().says("models resolved to 1 instead of 2");
    assert!(edited.stdout == "5\n" && !edited.stderr.contains("Installing"), "{}", edited.stderr);

    write_plugin("models.VERSION");
    write_requirement("models<2");
    let pinned = run_step(&dir, "p", "5").ok();
    assert!(!pinned.stderr.contains("warning"), "{}", pinned.stderr);

    write_requirement("core");
    let failed = run_step(&dir, "p", "5").exits(2).says("needs native code from core,").says("requirement core");
    assert!(!failed.stderr.contains("from versions"), "{}", failed.stderr);
}
