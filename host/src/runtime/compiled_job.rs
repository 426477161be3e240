//! A job that has passed every check: its plan, its plugins and its connectors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::checkpoint::parse_storage_url;
use crate::config;
use crate::config::{Describe, Diagnostics, Document, Job, Place, Section, Setting, ValidationErrors, Value};
use crate::connectors::api::capabilities::StandardStream;
use crate::connectors::api::context::ConfigContext;
use crate::connectors::api::lookup::Lookup;
use crate::connectors::api::sink::{Sink, SinkInput};
use crate::connectors::api::source::Source;
use crate::connectors::registry;
use crate::features::MissingFeature;
use crate::functions::wasm::{Plugin, PluginInstances};
use crate::index::NodeId;
use crate::metrics::counters::Stats;
use crate::plan::{Kind, Plan, SourceCapabilities};
use crate::state::context::StateContext;
use crate::state::memory::StateMemory;
use crate::state::spill::SpillContext;

#[derive(Clone)]
pub struct CompiledJob {
    pub document: Document,
    pub job: Job,
    pub plan: Plan,
    pub plugins: Vec<(String, Option<Arc<Plugin>>)>,
    pub sources: BTreeMap<NodeId, Arc<dyn Source>>,
    pub sinks: BTreeMap<NodeId, Arc<dyn Sink>>,
    pub lookups: BTreeMap<NodeId, Lookup>,
    /// Every local path and object storage URL that its connectors name, with the setting that names it.
    pub paths: Vec<(String, PathBuf)>,
    /// Set by `[state] memory`. The partitions of a cluster process share it.
    pub state_memory: Option<Arc<StateMemory>>,
}

impl CompiledJob {
    /// Finds every validation error in a job whose variables have been expanded, adding to those found on the way there.
    /// `load` gives the plugin for an entry of `[plugins]`.
    pub fn check(
        document: Document,
        mut diagnostics: Diagnostics,
        load: &dyn Fn(&Document, &str) -> anyhow::Result<Arc<Plugin>>,
    ) -> Result<Self, ValidationErrors> {
        let mut job = Job::read(&document, &mut diagnostics);
        check_features(&job, &mut diagnostics);
        let plugins: Vec<_> = (job.plugins.iter())
            .map(|(name, location)| {
                let report = |cause| _ = diagnostics.add(&format!("plugins.{name}"), format!("{cause:#}"));
                (name.clone(), load(&document, location).map_err(report).ok())
            })
            .collect();
        let mut connectors = Connectors::default();
        for (id, node) in job.nodes.iter_mut_enumerated() {
            connectors.add(id, node, &document, &mut diagnostics);
        }
        let Connectors { sources, sinks, lookups, mut paths } = connectors;
        job.state.spill_dir = job.state.spill_dir.map(|directory| document.resolve(&directory));
        paths.extend(job.state.spill_dir.clone().map(|directory| ("state.spill_dir".to_owned(), directory)));
        let state_memory = job.state.memory.map(|size| StateMemory::new(size.bytes()));
        check_clashes(&job, &sources, &sinks, &mut diagnostics);

        let get_capabilities = |id: NodeId| {
            let properties = sources.get(&id).map(|source| source.get_properties()).unwrap_or_default();
            SourceCapabilities { has_envelopes: properties.has_envelopes, is_opaque: properties.is_opaque }
        };
        let source_capabilities = job.nodes.indices().map(get_capabilities).collect();
        let manifests: Vec<_> =
            plugins.iter().map(|(_, plugin)| plugin.as_ref().map(|plugin| &plugin.manifest)).collect();
        let plan = Plan::new(&job, &manifests, &source_capabilities, &mut diagnostics);
        plan.iter().for_each(|plan| bind_sink_inputs(plan, &sources, &sinks, &mut diagnostics));
        let mut functions = PluginInstances::new(&plugins, job.limits);
        for binding in plan.as_ref().map_or_else(|bindings| bindings, |plan| &plan.bindings) {
            if let Err(cause) = functions.open(binding) {
                diagnostics.add(&binding.config_path, format!("`{}` will not start: {cause:#}", binding.name));
            }
        }
        match plan {
            Ok(plan) if diagnostics.is_empty() => {
                Ok(Self { document, job, plan, plugins, sources, sinks, lookups, paths, state_memory })
            }
            _ => Err(document.locate_errors(diagnostics)),
        }
    }

    /// Every kind of node: its table in a job, its `type`, and the types that read its fields.
    pub fn node_types() -> Vec<(&'static str, &'static str, Vec<Describe>)> {
        let names = (registry::SOURCES.iter().map(|source| ("sources", source.name)))
            .chain(config::list_step_types().map(|name| ("steps", name)))
            .chain([("feedback", "feedback")])
            .chain(registry::SINKS.iter().map(|sink| ("sinks", sink.name)));
        let describe = |(group, name): (&'static str, &'static str)| {
            let (mut root, diagnostics) = (Setting::table(Place::Flag), &mut Diagnostics::default());
            _ = root.assign(&format!("type={name}"));
            let mut node = config::Node::read(group, "", Section::new("", root.clone()), diagnostics);
            let document = Document { file: String::new(), dir: PathBuf::new(), root };
            Connectors::default().add(NodeId::new(0), &mut node, &document, diagnostics);
            (group, name, node.section.taken().to_vec())
        };
        names.map(describe).collect()
    }

    /// Where the job keeps its state unless told otherwise.
    pub fn state_dir(document: &Document, job: &Job) -> PathBuf {
        let chosen = job.checkpoint.as_ref().and_then(|checkpoint| checkpoint.dir.clone());
        let dir = chosen.unwrap_or_else(|| Path::new(".eddy").join(&job.name));
        if parse_storage_url(&dir).is_some() { dir } else { document.resolve(&dir) }
    }

    /// `state_dir` is the job's local state directory, if it has one. The context records no changes for checkpoints.
    pub fn create_state_context(&self, state_dir: Option<&Path>, stats: Arc<Stats>) -> StateContext {
        let memory = self.state_memory.clone().unwrap_or_else(StateMemory::get_default);
        let spill = SpillContext::new(memory, self.job.state.spill_dir.as_deref().or(state_dir));
        let max_change_bytes = spill.memory.get_max_change_bytes();
        StateContext { stats, hasher: Default::default(), spill, is_checkpointed: false, max_change_bytes }
    }

    /// Rejects a job whose checkpoints cannot be in object storage.
    pub fn check_remote_checkpoints(&self) -> anyhow::Result<()> {
        let Some((&id, _)) = self.sources.iter().find(|(_, source)| !source.get_properties().is_replayable) else {
            return Ok(());
        };
        anyhow::bail!(
            "`{}` cannot read its input again, so it needs a log on a local disk, which a bucket cannot hold",
            self.plan.nodes[id].name
        )
    }

    pub fn has_checkpoints(&self) -> bool {
        self.job.checkpoint.is_some()
            || !self.sinks.values().all(|sink| sink.is_transient())
            || self.sources.values().any(|source| source.get_properties().acknowledges_records)
    }

    /// A digest of all that decides the output, but for the inputs themselves.
    pub fn definition(&self) -> String {
        let mut digest = blake3::Hasher::new();
        for (name, plugin) in &self.plugins {
            digest.update(format!("{name}={};", plugin.as_ref().map_or("", |plugin| &plugin.digest)).as_bytes());
        }
        for (id, node) in self.job.nodes.iter_enumerated() {
            let is_connected =
                self.sources.contains_key(&id) || self.sinks.contains_key(&id) || self.lookups.contains_key(&id);
            let mut fields: Vec<_> = node.section.entries().iter().collect();
            fields.sort_by_key(|(name, _)| name);
            for (name, setting) in fields.into_iter().filter(|(name, _)| name != "if_exists") {
                // A connector's variables are addresses, which its identity covers, or secrets, which may rotate.
                let hides_variables =
                    is_connected && !["config", "key", "time", "schema", "inputs", "function"].contains(&name.as_str());
                digest.update(format!("{}.{name}={};", node.name, canonical(setting, hides_variables)).as_bytes());
            }
        }
        digest.finalize().to_hex().to_string()
    }
}

pub(super) fn canonical(setting: &Setting, hides_variables: bool) -> serde_json::Value {
    match &setting.value {
        Value::Bare(_) if hides_variables && setting.place != Place::Flag => serde_json::Value::Null,
        Value::Text(text) | Value::Bare(text) | Value::LongFloat(text) => text.as_str().into(),
        Value::Bool(flag) => flag.to_string().into(),
        Value::Integer(number) => number.to_string().into(),
        Value::Float(number) => number.to_string().into(),
        Value::List(items) => items.iter().map(|item| canonical(item, hides_variables)).collect(),
        Value::Table(entries) => {
            let sorted: BTreeMap<_, _> =
                entries.iter().map(|(name, item)| (name, canonical(item, hides_variables))).collect();
            sorted.into_iter().collect()
        }
        Value::Hole => serde_json::Value::Null,
    }
}

/// Reports the top-level settings that need a missing Cargo feature. The registry reports connectors.
fn check_features(job: &Job, diagnostics: &mut Diagnostics) {
    if job.cluster.is_some() && !cfg!(feature = "cluster") {
        MissingFeature("cluster").add_diagnostic("cluster", diagnostics);
    }
    let state_dir = job.checkpoint.as_ref().and_then(|checkpoint| checkpoint.dir.as_deref());
    if state_dir.and_then(parse_storage_url).is_some() && !cfg!(feature = "object-store") {
        MissingFeature("object-store").add_diagnostic("checkpoint.dir", diagnostics);
    }
}

#[derive(Default)]
struct Connectors {
    sources: BTreeMap<NodeId, Arc<dyn Source>>,
    sinks: BTreeMap<NodeId, Arc<dyn Sink>>,
    lookups: BTreeMap<NodeId, Lookup>,
    paths: Vec<(String, PathBuf)>,
}

impl Connectors {
    fn add(&mut self, id: NodeId, node: &mut config::Node, document: &Document, diagnostics: &mut Diagnostics) {
        let context = &mut ConfigContext {
            node: &node.name,
            section: &mut node.section,
            document,
            diagnostics,
            paths: &mut self.paths,
        };
        match (node.group, node.type_name.as_str()) {
            ("sources", type_name) => {
                let source = registry::configure_node(registry::SOURCES, type_name, context);
                self.sources.extend(source.map(|source| (id, source)));
            }
            ("sinks", type_name) => {
                let sink = registry::configure_node(registry::SINKS, type_name, context);
                self.sinks.extend(sink.map(|sink| (id, sink)));
            }
            (_, "lookup") => {
                let lookup = registry::configure_lookup(registry::LOOKUP_SERVICES, context);
                self.lookups.extend(lookup.map(|lookup| (id, lookup)));
            }
            _ => {}
        }
    }
}

fn bind_sink_inputs(
    plan: &Plan,
    sources: &BTreeMap<NodeId, Arc<dyn Source>>,
    sinks: &BTreeMap<NodeId, Arc<dyn Sink>>,
    diagnostics: &mut Diagnostics,
) {
    let may_be_typed = sources.values().any(|source| source.may_emit_typed_rows());
    for (&id, connector) in sinks {
        if let Kind::Sink(sink) = &plan.nodes[id].kind {
            let input = SinkInput { fields: &sink.input_fields, may_be_typed };
            connector.bind_input(&input, &plan.nodes[id].path, diagnostics);
        }
    }
}

fn check_clashes(
    job: &Job,
    sources: &BTreeMap<NodeId, Arc<dyn Source>>,
    sinks: &BTreeMap<NodeId, Arc<dyn Sink>>,
    diagnostics: &mut Diagnostics,
) {
    let real = |path: &Path| {
        let in_canonical_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        path.canonicalize().ok().or_else(in_canonical_parent).unwrap_or_else(|| path.to_owned())
    };
    let mut written = BTreeMap::new();
    for (&id, file) in sinks.iter().filter_map(|(id, sink)| Some((id, sink.file()?))) {
        let path = job.nodes[id].section.path("path");
        if let Some(other) = written.insert(real(file), id) {
            let problem = format!("`{}` writes the same file", job.nodes[other].name);
            diagnostics.add(&path, problem).fix("give one sink both inputs");
        }
        if let Some((&reader, _)) =
            sources.iter().find(|(_, source)| source.reads_path(file) || source.reads_path(&real(file)))
        {
            diagnostics
                .add(&path, format!("`{}` would read this output", job.nodes[reader].name))
                .fix("write it elsewhere");
        }
    }
    let reads_stdin =
        |node: &&config::Node| registry::get_node_capabilities(node).standard_stream == Some(StandardStream::Stdin);
    for extra in job.nodes.iter().filter(reads_stdin).skip(1) {
        diagnostics
            .add(&extra.section.path("type"), "only one source can read stdin")
            .fix("let both consumers read that one");
    }
}
