//! Prepares a job for one case, with mocks in place of its sources, sinks and lookup services.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;

use super::cases::{Case, Content, Given, Message, read_bytes, read_text};
use super::mock_connectors::Collector;
use super::mock_service::MockService;
use super::timeline::{Action, Timeline};
use super::{compare, mock_connectors};
use crate::cli::job_file;
use crate::cli::job_file::JobArgs;
use crate::config::{Diagnostics, Document, Node, Setting, Value};
use crate::connectors::framing::Framer;
use crate::connectors::framing::settings::ReadSettings;
use crate::connectors::registry::{LOOKUP_SERVICES, find_connector, get_capabilities};
use crate::formats::registry::StreamFormat;
use crate::formats::{Format, parse_timestamp};
use crate::plan::Kind;
use crate::record::{Envelopes, Frame, RawBatch, SourceSplit};
use crate::runtime::CompiledJob;

/// The settings that say what a source's records mean, and not where they come from.
const SOURCE_FIELDS: [&str; 10] = [
    "key",
    "time",
    "schema",
    "format",
    "encoding",
    "separator",
    "decimal",
    "header_line",
    "columns",
    "max_record_bytes",
];
const SINK_FIELDS: [&str; 2] = ["inputs", "buffer"];
/// It becomes a Kafka source, since the plan must know that its messages have keys and times.
const KAFKA: [&str; 3] = ["type=kafka", "brokers=localhost:9092", "topics=[\"none\"]"];

pub struct TestRun {
    pub compiled_job: CompiledJob,
    pub observer: RunObserver,
    /// `None` for a case with no `steps`.
    pub timeline: Option<Timeline>,
}

/// Collects the outputs and the lookups of a job under test.
pub struct RunObserver {
    /// Each sink's name, its rows, and those that are expected.
    sinks: Vec<(String, Collector, String)>,
    lookups: Vec<(String, MockService)>,
}

impl TestRun {
    pub fn prepare(job: &JobArgs, case: &Case) -> anyhow::Result<Self> {
        let real = Document::read(&job.job, &[&job.assignments[..], &case.set].concat())?;
        let (mut document, mut diagnostics) = (real.clone(), Diagnostics::default());
        disconnect(&mut document.root);
        document.expand(&|name| std::env::var(name).ok(), &mut diagnostics);
        let mut compiled_job = job_file::check(document, diagnostics)?;
        check_names("source", case.inputs.keys(), compiled_job.sources.keys(), &compiled_job)?;
        check_names("sink", case.outputs.keys(), compiled_job.sinks.keys(), &compiled_job)?;
        check_names("lookup step", case.replies.keys(), compiled_job.lookups.keys(), &compiled_job)?;

        let timeline = match case.steps.is_empty() {
            true => install_inputs(&mut compiled_job, case, &real).map(|()| None)?,
            false => Some(install_timeline(&mut compiled_job, case, &real)?),
        };
        let mut sinks = Vec::new();
        for (&id, sink) in &mut compiled_job.sinks {
            let (name, collector) = (compiled_job.job.nodes[id].name.clone(), Collector::default());
            let expected = match case.outputs.get(&name) {
                None => String::new(),
                Some(Content::Text(text)) => text.clone(),
                Some(Content::Given(Given::File(path))) => read_text(&real.resolve(path))?,
                Some(Content::Given(Given::Messages(_))) => bail!("outputs.{name}: only a source takes `messages`"),
            };
            *sink = Arc::new(collector.clone());
            sinks.push((name, collector, expected));
        }
        let mut lookups = Vec::new();
        for (&id, lookup) in &mut compiled_job.lookups {
            let node = &compiled_job.plan.nodes[id];
            let replies = case.replies.get(&node.name).cloned().unwrap_or_default();
            let handles_timeouts = matches!(&node.kind, Kind::Lookup(step)
                if step.function.function.handles.iter().any(|fallback| fallback == "timeout"));
            lookups.push((node.name.clone(), MockService::install(lookup, replies, handles_timeouts)));
        }
        Ok(Self { compiled_job, observer: RunObserver { sinks, lookups }, timeline })
    }
}

fn install_inputs(compiled_job: &mut CompiledJob, case: &Case, document: &Document) -> anyhow::Result<()> {
    ensure!(case.start_time.is_none(), "`start_time` applies only to a case with `steps`");
    for (&id, source) in &mut compiled_job.sources {
        let node = &compiled_job.job.nodes[id];
        let label = format!("inputs.{}", node.name);
        let raw_batch = case.inputs.get(&node.name).map(|input| frame(input, &label, node, document));
        let raw_batch = Mutex::new(raw_batch.transpose().context(label)?.flatten());
        *source = Arc::new(mock_connectors::MockSource { properties: source.get_properties(), raw_batch });
    }
    Ok(())
}

fn install_timeline(compiled_job: &mut CompiledJob, case: &Case, document: &Document) -> anyhow::Result<Timeline> {
    ensure!(case.inputs.is_empty(), "a case has either `inputs` or `steps`; move each input into a step");
    let input_names = case.steps.iter().flat_map(|step| step.inputs.keys());
    check_names("source", input_names, compiled_job.sources.keys(), compiled_job)?;
    let (mut timeline, mut sources) = (Timeline::new(case.start_time.as_deref())?, HashMap::new());
    for (&id, source) in &mut compiled_job.sources {
        let (node, step_source) = (&compiled_job.job.nodes[id], timeline.add_source(source.get_properties()));
        *source = step_source.clone();
        sources.insert(&node.name, (node, step_source));
    }
    for (number, step) in (1..).zip(&case.steps) {
        timeline.actions.push(match (&step.inputs.iter().collect::<Vec<_>>()[..], step.advance_clock) {
            ([], Some(period)) => Action::AdvanceClock(period),
            (&[(name, input)], None) => {
                let ((node, source), label) = (&sources[name], format!("inputs.{name} in step {number}"));
                Action::Push(source.clone(), frame(input, &label, node, document).context(label)?.map(Box::new))
            }
            _ => bail!("step {number}: expected either the input of one source or `advance_clock`"),
        });
    }
    Ok(timeline)
}

impl RunObserver {
    /// All that went against the case, in a job that finished.
    pub fn describe_failures(&self, case: &Case) -> String {
        let diffs = self.sinks.iter().filter_map(|(name, collector, expected)| {
            let diff = compare::diff(expected, &collector.rows(), case)?;
            Some(format!("the sink `{name}` differs (- expected, + came):\n{diff}"))
        });
        self.unanswered() + &diffs.collect::<String>()
    }

    pub fn unanswered(&self) -> String {
        let requests = self.lookups.iter().flat_map(|(name, service)| {
            service.unanswered().into_iter().map(move |request| format!("replies.{name} has none for {request:?}\n"))
        });
        requests.collect()
    }
}

fn text_of<'a>(table: &'a Setting, field: &str) -> Option<&'a str> {
    match &table.child(field)?.value {
        Value::Text(text) | Value::Bare(text) => Some(text),
        _ => None,
    }
}

/// Replaces each connector's settings with ones that need no variable. They are checked, and never opened.
fn disconnect(root: &mut Setting) {
    root.replace(&["checkpoint"], None);
    for group in ["sources", "steps", "sinks"] {
        for (name, mut node) in root.child(group).map_or(Vec::new(), |nodes| nodes.entries().to_vec()) {
            let (is_kept, assignments): (fn(&str) -> bool, &[&str]) = match (group, text_of(&node, "type")) {
                ("sources", Some(type_name)) if get_capabilities(group, type_name).has_envelopes => {
                    (|field| ["key", "time", "schema"].contains(&field), &KAFKA)
                }
                ("sources", _) => (|field| SOURCE_FIELDS.contains(&field), &["type=file", "path=none"]),
                ("steps", Some("lookup")) => {
                    (|field| find_connector(LOOKUP_SERVICES, field).is_none(), &["http.url=http://localhost"])
                }
                ("steps", _) => continue,
                _ => (|field| SINK_FIELDS.contains(&field), &["type=discard"]),
            };
            if let Value::Table(fields) = &mut node.value {
                fields.retain(|(field, _)| is_kept(field));
            }
            assignments.iter().for_each(|assignment| _ = node.assign(assignment));
            root.replace(&[group, &name], Some(node));
        }
    }
}

fn check_names<'a>(
    kind: &str,
    mut given: impl Iterator<Item = &'a String>,
    nodes: impl Iterator<Item = &'a crate::index::NodeId>,
    compiled_job: &CompiledJob,
) -> anyhow::Result<()> {
    let known: Vec<_> = nodes.map(|&id| compiled_job.job.nodes[id].name.as_str()).collect();
    match given.find(|name| !known.contains(&name.as_str())) {
        Some(name) => bail!("the job has no {kind} `{name}`; it has {known:?}"),
        None => Ok(()),
    }
}

/// `label` names an inline `input` in errors. `document` is the job as written, with its real paths.
fn frame(input: &Content, label: &str, source: &Node, document: &Document) -> anyhow::Result<Option<RawBatch>> {
    let path = document.root.descend(["sources", &source.name]).and_then(|table| text_of(table, "path"));
    let mut default = StreamFormat::from_path(Path::new(path.unwrap_or_default().trim_end_matches('}')));
    let mut settings: ReadSettings = source.section.clone().take(&mut Diagnostics::default()).unwrap_or_default();
    let split =
        |name: String, unit: &str| Arc::new(SourceSplit { source: source.name.clone(), name, unit: unit.to_owned() });
    let (name, bytes) = match input {
        Content::Text(text) => {
            settings.encoding = None;
            (label.to_owned(), text.clone().into_bytes())
        }
        Content::Given(Given::File(path)) => {
            default = StreamFormat::from_path(path).or(default);
            (path.display().to_string(), read_bytes(&document.resolve(path))?)
        }
        Content::Given(Given::Messages(messages)) => {
            let format = if settings.is_opaque(StreamFormat::JSON_LINES) { Format::Text } else { Format::Json };
            return envelop(messages, split(label.to_owned(), "record"), format).map(Some);
        }
    };
    let mut framer =
        Framer::new(split(name, "line"), &settings, default.unwrap_or(StreamFormat::JSON_LINES)).with_lookahead();
    let mut rest = &bytes[..];
    while framer.fill(&mut rest)? {}
    framer.finish()
}

fn envelop(messages: &[Message], split: Arc<SourceSplit>, format: Format) -> anyhow::Result<RawBatch> {
    let (mut data, mut rows, mut envelopes) = (Vec::new(), Vec::new(), Envelopes::default());
    for (number, Message { key, value, time, headers }) in (1..).zip(messages) {
        let (start, text) = (data.len() as u32, value.as_deref().unwrap_or_default().trim_end_matches('\n'));
        ensure!(format == Format::Text || !text.contains('\n'), "message {number}: write its value on one line");
        data.extend(text.bytes());
        rows.push(Frame { span: start..data.len() as u32, number });
        envelopes.keys.push(key.as_bytes());
        envelopes.headers.push(&if headers.is_empty() { Vec::new() } else { postcard::to_stdvec(headers)? });
        let time = time.as_deref().map(parse_timestamp).transpose();
        envelopes.times.push(time.with_context(|| format!("message {number}"))?);
        envelopes.tombstones.push(value.is_none());
    }
    Ok(RawBatch { split, format, data, rows, faults: Vec::new(), envelopes: Some(envelopes) })
}
