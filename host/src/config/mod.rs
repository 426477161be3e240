//! Job files: reading them, and finding the validation errors that need no plugin or connector.

mod deduplicate;
mod diagnostic;
mod document;
mod join;
mod key;
mod parse;
mod reader;
mod redaction;
mod section;
mod setting;
mod short;
pub mod tables;
mod units;
mod upstream;
mod variables;
mod window_aggregation;
mod window_length;

use std::path::Path;

use index_vec::IndexVec;

pub use self::deduplicate::Deduplicate;
pub use self::diagnostic::{Diagnostic, Diagnostics, ValidationErrors, nearest, suggest_name};
pub use self::document::Document;
pub use self::join::{Join, JoinInput, JoinKind};
pub use self::section::{Describe, Section};
pub use self::setting::{Place, Setting, Value};
pub use self::short::Short;
pub use self::units::{Count, Period, Size};
pub use self::window_aggregation::{TopPhase, WindowAggregation};
pub use self::window_length::WindowLength;
use crate::index::NodeId;

type ReadStep = fn(&mut Section, &mut Diagnostics) -> Option<Kind>;

/// Each `type` of step. Its reader takes all its structs before it returns, so that every validation error is reported.
const STEP_TYPES: &[(&str, ReadStep)] = &[
    ("convert", |section, errors| section.take(errors).map(Kind::Convert)),
    ("process", |section, errors| {
        let (call, key, process) = (section.take(errors), section.take(errors), section.take(errors));
        Some(Kind::Process(call?, key?, process?))
    }),
    ("lookup", |section, errors| {
        let (call, key) = (section.take(errors), section.take(errors));
        Some(Kind::Lookup(call?, key?))
    }),
    ("window", |section, errors| {
        let (aggregation, key, window) = (section.take(errors), section.take(errors), section.take(errors));
        Some(Kind::Window(aggregation?, key?, window?))
    }),
    ("deduplicate", |section, errors| {
        let (key, deduplicate) = (section.take(errors), section.take(errors));
        Some(Kind::Deduplicate(key?, deduplicate?))
    }),
    ("join", |section, errors| section.take(errors).map(Kind::Join)),
];
const MAX_NODES: usize = 2000;

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    /// Each plugin's name and where it is.
    pub plugins: Vec<(String, String)>,
    /// The names of those whose entries are invalid.
    pub misread_plugins: Vec<String>,
    /// Sources, steps, feedback and sinks, each in the order of the file.
    pub nodes: IndexVec<NodeId, Node>,
    node_ids: foldhash::HashMap<String, NodeId>,
    pub checkpoint: Option<tables::Checkpoint>,
    pub state: tables::JobState,
    pub cluster: Option<tables::Cluster>,
    pub limits: tables::Limits,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// "sources", "steps", "feedback" or "sinks".
    pub group: &'static str,
    /// Its `type`, or "feedback".
    pub type_name: String,
    pub inputs: Vec<String>,
    /// `None` if its table is invalid. Its name still resolves, so that no spurious errors follow.
    pub kind: Option<Kind>,
    /// Its table, from which a connector takes the remaining fields.
    pub section: Section,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Source(tables::Source),
    Convert(tables::Convert),
    Process(tables::Call, tables::Rekey, tables::Process),
    Lookup(tables::Call, tables::Rekey),
    Window(WindowAggregation, tables::Rekey, tables::Window),
    Deduplicate(tables::Rekey, Deduplicate),
    Join(Box<Join>),
    Feedback(tables::Feedback, tables::Queue),
    Sink(tables::Sink),
}

pub fn list_step_types() -> impl Iterator<Item = &'static str> {
    STEP_TYPES.iter().map(|(name, _)| *name)
}

impl Kind {
    /// Whether a connector takes the remaining fields of its table.
    fn has_connector(&self) -> bool {
        match self {
            Self::Source(_) | Self::Lookup(..) | Self::Sink(_) => true,
            Self::Convert(_) | Self::Process(..) | Self::Window(..) | Self::Feedback(..) => false,
            Self::Deduplicate(..) | Self::Join(..) => false,
        }
    }
}

impl Job {
    pub fn read(document: &Document, diagnostics: &mut Diagnostics) -> Self {
        let mut section = Section::new("", document.root.clone());
        let top: tables::Top = section.take(diagnostics).unwrap_or_default();
        section.finish(diagnostics);
        if top.version.is_some_and(|version| version != 1) {
            diagnostics.add("version", "this Eddy reads version 1 of the job format").fix("upgrade Eddy");
        }
        top.name.iter().for_each(|name| check_name("name", name, diagnostics));
        let stem = || Path::new(&document.file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let table = |name| document.root.child(name).map_or(&[][..], Setting::entries);

        let (mut plugins, mut misread_plugins) = (Vec::new(), Vec::new());
        for (name, setting) in table("plugins") {
            let path = format!("plugins.{name}");
            check_name(&path, name, diagnostics);
            match &setting.value {
                Value::Text(location) | Value::Bare(location) => plugins.push((name.clone(), location.clone())),
                _ => {
                    diagnostics.add(&path, "expected a path").fix(format!("write `{name} = \"path/to/plugin\"`"));
                    misread_plugins.push(name.clone());
                }
            }
        }

        let (mut nodes, mut node_ids) = (IndexVec::<NodeId, Node>::new(), foldhash::HashMap::<_, NodeId>::default());
        for group in ["sources", "steps", "feedback", "sinks"] {
            for (name, setting) in table(group) {
                let path = format!("{group}.{name}");
                if nodes.len() == MAX_NODES {
                    diagnostics.add(&path, format!("a job may have {MAX_NODES} nodes at most"));
                    break;
                }
                check_name(&path, name, diagnostics);
                if let Some(twin) = node_ids.get(name).map(|&id| &nodes[id]) {
                    diagnostics.add(&path, format!("{} has the same name", twin.section.path(""))).fix("rename one");
                } else if matches!(setting.value, Value::Table(_)) {
                    node_ids.insert(name.clone(), nodes.next_idx());
                    nodes.push(Node::read(group, name, Section::new(path, setting.clone()), diagnostics));
                } else {
                    diagnostics.add(&path, "expected a table").fix(format!("put its fields under `[{group}.NAME]`"));
                }
            }
        }
        for group in ["sources", "sinks"].into_iter().filter(|&group| table(group).is_empty()) {
            diagnostics.add(group, format!("the job has no {group}")).fix(format!("add a `[{group}.NAME]` table"));
        }
        let tables::Top { name, checkpoint, state, cluster, limits, .. } = top;
        Self {
            name: name.unwrap_or_else(stem),
            plugins,
            misread_plugins,
            nodes,
            node_ids,
            checkpoint,
            state,
            cluster,
            limits,
        }
    }

    pub fn find_node_id(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }
}

impl Node {
    /// The setting that names one of its `inputs`.
    pub fn format_input_path(&self, index: usize) -> String {
        match self.kind {
            Some(Kind::Join(..)) => ["left.input", "right.input"][index].to_owned(),
            _ => format!("inputs.{index}"),
        }
    }

    pub fn read(group: &'static str, name: &str, mut section: Section, diagnostics: &mut Diagnostics) -> Self {
        let type_name = match group {
            "feedback" => group.to_owned(),
            _ => section.take::<tables::Typed>(diagnostics).map(|typed| typed.kind).unwrap_or_default(),
        };
        let mut inputs = Vec::new();
        if matches!(group, "steps" | "sinks") && (group, &*type_name) != ("steps", "join") {
            if (group, &*type_name) != ("steps", "process") {
                inputs = section.take::<tables::Inputs>(diagnostics).map(|table| table.inputs).unwrap_or_default();
            }
            if section.get("inputs").is_some_and(|setting| setting.value == Value::List(Vec::new())) {
                diagnostics.add(&section.path("inputs"), "it reads nothing").fix("name a source or a step");
            }
        }
        let kind = match (group, STEP_TYPES.iter().find(|(name, _)| *name == type_name)) {
            ("sources", _) => section.take(diagnostics).map(Kind::Source),
            ("sinks", _) => section.take(diagnostics).map(Kind::Sink),
            ("feedback", _) => {
                let settings = section.take(diagnostics).zip(section.take(diagnostics));
                settings.map(|(feedback, queue)| Kind::Feedback(feedback, queue))
            }
            (_, Some((_, read_step))) => read_step(&mut section, diagnostics),
            (_, None) => {
                let diagnostic = diagnostics.add(&section.path("type"), format!("`{type_name}` is not a type of step"));
                diagnostic.suggest(&type_name, list_step_types());
                None
            }
        };
        match &kind {
            Some(Kind::Join(join)) => inputs = vec![join.left.input.clone(), join.right.input.clone()],
            Some(Kind::Process(_, _, process)) => {
                inputs.extend(process.inputs.iter().map(|input| input.0.from.clone()))
            }
            _ => {}
        }
        if kind.as_ref().is_some_and(|kind| !kind.has_connector()) {
            section.finish(diagnostics);
        }
        Self { name: name.to_owned(), group, type_name, inputs, kind, section }
    }
}

/// Names end up in paths, URLs and metrics, and a dot would be read as a port.
fn check_name(path: &str, name: &str, diagnostics: &mut Diagnostics) {
    let plain = |c: char| match c.is_ascii() {
        true => c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | ' '),
        // An accent may be a character of its own.
        false => !c.is_control() && !c.is_whitespace(),
    };
    if name.trim().is_empty() || name.len() > 100 || !name.chars().all(plain) {
        diagnostics.add(path, format!("`{name}` cannot be a name")).fix("use up to 100 letters, digits, `_` and `-`");
    }
}
