//! Plans a process step: which handler takes each of its inputs, and by which key.

use std::sync::Arc;

use super::bind::Binder;
use super::{Binding, Key, Role};
use crate::config::{Diagnostics, Short, tables};
use crate::index::{NodeId, PortId};

#[derive(Clone, Debug)]
pub struct Process {
    pub function: Arc<Binding>,
    /// The function's main input, and then its named inputs.
    pub inputs: Vec<ProcessInput>,
    /// For each of the node's inputs, an index into `inputs`. The ports of `eddy replay` are last.
    pub input_indices: Vec<usize>,
    pub controls: Vec<Control>,
    pub state: tables::State,
}

#[derive(Clone, Debug)]
pub struct ProcessInput {
    /// Its index among the function's handlers, or `None` for the main input.
    pub handler: Option<usize>,
    pub key: Option<Key>,
    /// The setting that `key` comes from, within the step's table.
    pub key_setting: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Control {
    pub port: PortId,
    /// Its index among the function's handlers.
    pub handler: usize,
    pub broadcast: bool,
}

impl Process {
    pub(super) fn new(
        id: NodeId,
        call: &tables::Call,
        step_key: &Option<tables::Key>,
        settings: &tables::Process,
        binder: &mut Binder,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let function = binder.bind(id, "", (&call.function, &call.config), Role::Process, diagnostics)?;
        let (section, compiled_step_key) =
            (&binder.job.nodes[id].section, binder.bind_input_key(id, step_key, diagnostics));
        let find_input = |(position, Short(input)): (usize, &Short<tables::ProcessInput>)| {
            let Some(name) = &input.handler else { return Some(0) };
            find_named_input(&function, name, &section.path(&format!("inputs.{position}.handler")), diagnostics)
        };
        let input_indices: Vec<_> = settings.inputs.iter().enumerate().map(find_input).collect();
        let mut input_indices: Vec<_> = input_indices.into_iter().collect::<Option<_>>()?;

        let mut inputs = Vec::new();
        for (index, handler) in function.function.list_inputs().enumerate() {
            let mut positions = (0..input_indices.len()).filter(|&position| input_indices[position] == index);
            let mut input = ProcessInput { handler, key: compiled_step_key.clone(), key_setting: "key".to_owned() };
            let Some(first) = positions.next() else {
                if !settings.inputs.is_empty() {
                    report_unwired_input(&function, handler, &section.path("inputs"), diagnostics);
                }
                inputs.push(input);
                continue;
            };
            // An error record names only its handler, so `eddy replay` could not choose between two keys.
            let get_key = |position: usize| settings.inputs[position].0.key.as_ref().or(step_key.as_ref());
            if let Some(position) = positions.clone().find(|&position| get_key(position) != get_key(first)) {
                diagnostics
                    .add(&section.path(&format!("inputs.{position}")), "two inputs of one handler have different keys")
                    .fix("give both the same `key`, or set the key on their sources");
            }
            if let Short(tables::ProcessInput { from, key: Some(key), .. }) = &settings.inputs[first] {
                let has_one_node = positions.next().is_none();
                let get_row_type =
                    |binder: &Binder| if has_one_node { binder.get_port_type(from) } else { binder.get_input_type(id) };
                input.key_setting = format!("inputs.{first}.key");
                input.key = binder.bind_key(id, &input.key_setting, key, &get_row_type, diagnostics);
            }
            inputs.push(input);
        }
        // Each named input has a replay port, and the node's own replay port is the main input's.
        input_indices.extend((1..inputs.len()).chain([0]));
        Some(Self { function, inputs, input_indices, controls: Vec::new(), state: settings.state })
    }

    /// The function's input that takes the node's input at `index`.
    pub fn get_input(&self, index: usize) -> &ProcessInput {
        &self.inputs[self.input_indices[index]]
    }
}

/// Returns an index into [`Process::inputs`].
fn find_named_input(binding: &Binding, name: &str, path: &str, diagnostics: &mut Diagnostics) -> Option<usize> {
    let handlers = &binding.function.controls;
    let input_names = || handlers.iter().filter(|handler| handler.is_input).map(|handler| handler.name.as_str());
    if let Some(position) = input_names().position(|input_name| input_name == name) {
        return Some(1 + position);
    }
    let diagnostic = diagnostics.add(path, format!("`{}` has no named input `{name}`", binding.name));
    if handlers.iter().any(|handler| handler.name == name) {
        diagnostic.fix("it is a control handler, so move this entry to `controls`");
    } else if name == "record" || input_names().next().is_none() {
        diagnostic.fix("remove `handler` to use its main input");
    } else {
        diagnostic.suggest(name, input_names());
    }
    None
}

fn report_unwired_input(binding: &Binding, handler: Option<usize>, path: &str, diagnostics: &mut Diagnostics) {
    match handler.map(|index| &binding.function.controls[index].name) {
        Some(name) => diagnostics
            .add(path, format!("no node feeds the input `{name}` of `{}`", binding.name))
            .fix(format!("add `{{ from = \"NODE\", handler = \"{name}\" }}`")),
        None => diagnostics
            .add(path, format!("no node feeds the main input of `{}`", binding.name))
            .fix("add a node with no `handler`"),
    }
}
