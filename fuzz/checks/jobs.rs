//! Any text as a job file: it is read, or its validation errors are reported.

use eddy_host::config::{Diagnostics, Document, Job, Setting};
use eddy_host::connectors::framing::settings::ReadSettings;

const JOB: &str = r#"
name = "seed"
version = 1
checkpoint = { interval = "1.5s", discard = ["old"] }
limits = { plugin_memory = "64 MiB", plugin_time = "${LIMIT:-2s}" }
plugins.p = "${HOME}/p"

[sources.in]
type = "file"
key = "id"
time = { field = "ts", format = "unix-ms", out_of_order = "2s" }
encoding = "utf-16le"
separator = ";"
max_record_bytes = 1_000

[steps.adjust]
type = "process"
inputs = ["in"]
function = "p.adjust"
config = { low = 4e1, names = ["a", "b"], since = 2024-05-31 }

[steps.stats]
type = "window"
inputs = ["adjust"]
function = "p.stats"
tumbling = "10s"

[feedback.band]
from = "adjust"
when = { function = "p.out_of_band", config = { high = 100.0 } }
convert = "p.to_control"
to = "adjust"

[sinks.out]
type = "stdout"
inputs = ["stats", "in.errors"]
"#;

/// A seed's first line is a `--set`.
pub fn seeds() -> Vec<Vec<u8>> {
    vec![format!("steps.adjust.config.low=[1, 2]\n{JOB}").into()]
}

/// True if it is TOML.
pub fn check(data: &[u8]) -> bool {
    let Some((assignment, text)) = str::from_utf8(data).ok().and_then(|text| text.split_once('\n')) else {
        return false;
    };
    let Ok(mut root) = Setting::parse(text) else { return false };
    _ = root.assign(assignment);
    let mut document = Document { file: "job.toml".into(), dir: "/jobs".into(), root };
    let mut diagnostics = Diagnostics::default();
    document.expand(&|name| (name == "HOME").then(|| "/home/${HOME}".to_owned()), &mut diagnostics);
    for mut node in Job::read(&document, &mut diagnostics).nodes.into_iter().filter(|node| node.group == "sources") {
        node.section.take::<ReadSettings>(&mut diagnostics);
    }
    assert!(diagnostics.is_empty() || document.locate_errors(diagnostics).to_string().contains("job.toml"));
    true
}
