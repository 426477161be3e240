//! Calls one function a record at a time, and prints what it gives.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::entries::KeyEntries;
use crate::cli::print;
use crate::execution::kept_fields::merge_kept_fields;
use crate::formats::{Converter, Format, format_timestamp};
use crate::functions::api::{
    AggregateFunctions, ConvertFunctions, Events, Failure, Fault, LookupFunctions, Outcome, Outputs, ProcessFunctions,
    Records, Reply, Request, TriggerFunctions,
};
use crate::functions::wasm::PluginInstances;
use crate::plan::{Binding, Port, Role};
use crate::record::{Column, Micros};
use crate::runtime::create_system_clock;

pub(super) struct Input<'a> {
    pub key: Vec<u8>,
    pub time: Option<Micros>,
    /// In the host's format for its port.
    pub value: Vec<u8>,
    /// The record with all its fields. `None` for a control.
    pub record: Option<(&'a Format, &'a [u8])>,
}

pub(super) struct Trial {
    pub binding: Binding,
    pub failed: usize,
    guests: PluginInstances,
    /// Each key's state or accumulator.
    states: BTreeMap<Vec<u8>, Vec<u8>>,
    entries: BTreeMap<Vec<u8>, KeyEntries>,
    shared: Option<Arc<[u8]>>,
    /// The index of the handler that takes the records, if it is a named input.
    input_handler: Option<usize>,
    /// The handler's index, and the control.
    control: Option<(usize, Vec<u8>)>,
    reply: Option<Vec<u8>>,
    unprinted: String,
}

pub(super) fn convert(value: &[u8], from: &Format, to: &Port) -> Result<Vec<u8>> {
    let mut converted = Vec::new();
    Converter::new(from, &to.format()).convert(value, &mut converted)?;
    Ok(converted)
}

fn one(cell: &[u8]) -> Column {
    [cell].into_iter().collect()
}

fn passed(failures: &[Failure]) -> Result<()> {
    failures.first().map_or(Ok(()), |failure| Err(anyhow!("{}", failure.cause)))
}

fn explain(fault: Fault) -> anyhow::Error {
    match fault {
        Fault::Trap { cause, .. } => anyhow!(cause),
        Fault::RowsFailed(failures) => anyhow!(failures.into_iter().map(|failure| failure.cause).collect::<String>()),
        Fault::Fatal(error) => error,
    }
}

impl Trial {
    pub fn new(binding: Binding, guests: PluginInstances) -> Self {
        let (failed, states, entries, shared, control, reply, unprinted) = Default::default();
        Self { binding, failed, guests, states, entries, shared, input_handler: None, control, reply, unprinted }
    }

    pub fn set_input(&mut self, name: &str) -> Result<()> {
        let Binding { function, name: function_name, .. } = &self.binding;
        let index = function.controls.iter().position(|handler| handler.is_input && handler.name == name);
        self.input_handler = Some(index.with_context(|| format!("`{function_name}` has no named input `{name}`"))?);
        Ok(())
    }

    pub fn get_input_port(&self) -> &Port {
        self.binding.function.get_port(self.input_handler)
    }

    pub fn set_control(&mut self, control: &str, handler: Option<&str>) -> Result<()> {
        let handlers = &self.binding.function.controls;
        let names: Vec<_> =
            handlers.iter().filter(|handler| !handler.is_input).map(|handler| handler.name.as_str()).collect();
        ensure!(!names.is_empty(), "`{}` takes no controls", self.binding.name);
        let name = handler.or((names.len() == 1).then_some(names[0]));
        let index = handlers.iter().position(|handler| !handler.is_input && Some(&*handler.name) == name);
        let index = index.with_context(|| format!("give --handler as one of `{}`", names.join("`, `")))?;
        let value = convert(control.as_bytes(), &Format::Text, &handlers[index].port).context("bad --control")?;
        if handlers[index].broadcast {
            let records = self.records(&Input { key: Vec::new(), time: None, value, record: None });
            self.shared =
                Some(self.guests.update_broadcast_state(&self.binding, index, &[], &records).map_err(explain)?.into());
        } else {
            self.control = Some((index, value));
        }
        Ok(())
    }

    pub fn set_reply(&mut self, body: &str) -> Result<()> {
        let port = self.binding.function.reply.as_ref().context("--reply is for a lookup function")?;
        self.reply = Some(convert(body.as_bytes(), &Format::Text, port).context("bad --reply")?);
        Ok(())
    }

    pub fn record(&mut self, input: &Input) -> Result<()> {
        let records = self.records(input);
        match self.binding.function.role {
            Role::Convert => {
                let outputs = self.guests.convert(&self.binding, &records).map_err(explain)?;
                self.show(outputs, input.record)
            }
            Role::Trigger => {
                let verdicts = self.guests.test(&self.binding, &records).map_err(explain)?;
                passed(&verdicts.failures)?;
                self.unprinted += &format!("{}\n", !verdicts.fired.is_empty());
                Ok(())
            }
            Role::Process => {
                if let Some((index, value)) = self.control.clone().filter(|_| !self.states.contains_key(&input.key)) {
                    self.step(
                        Events::FIRST_CONTROL + index as u8,
                        &Input { key: input.key.clone(), value, record: None, ..*input },
                    )?;
                }
                self.step(self.input_handler.map_or(Events::RECORD, |index| Events::FIRST_CONTROL + index as u8), input)
            }
            Role::Lookup => self.look_up(&records, input),
            Role::Aggregate => {
                let after = self.guests.add(&self.binding, &records, &[0], &self.state(&input.key)).map_err(explain)?;
                self.states.insert(input.key.clone(), after.data().to_vec());
                Ok(())
            }
        }
    }

    /// Gives an aggregate's results.
    pub fn finish(&mut self) -> Result<()> {
        let is_aggregate = self.binding.function.role == Role::Aggregate;
        for (key, state) in std::mem::take(&mut self.states).into_iter().filter(|_| is_aggregate) {
            let extra = vec![("key", one(&key)), ("window", one(&[]))];
            let outputs = self.guests.finish(&self.binding, &Records { values: Cow::Owned(one(&state)), extra });
            let result = outputs.map_err(explain).and_then(|outputs| self.show(outputs, None));
            self.report(format_args!("the key {:?}", String::from_utf8_lossy(&key)), result)?;
        }
        Ok(())
    }

    /// Prints what a record gave, or why it failed.
    pub fn report(&mut self, position: impl Display, result: Result<()>) -> Result<()> {
        if let Err(cause) = result {
            tracing::error!("{position}: {cause:#}");
            self.failed += 1;
        }
        print(std::mem::take(&mut self.unprinted))
    }

    fn records(&self, input: &Input) -> Records<'static> {
        let time = |time: Option<Micros>| time.map_or(Vec::new(), |time| time.to_le_bytes().into());
        let all = [
            ("key", input.key.clone()),
            ("time", time(input.time)),
            ("now", time(Some(create_system_clock()()))),
            ("headers", Vec::new()),
            ("tombstone", Vec::new()),
        ];
        let read = all.into_iter().filter(|(name, _)| self.binding.function.reads(name));
        Records { values: Cow::Owned(one(&input.value)), extra: read.map(|(name, cell)| (name, one(&cell))).collect() }
    }

    fn state(&self, key: &[u8]) -> Column {
        one(self.states.get(key).map_or(&[], Vec::as_slice))
    }

    fn step(&mut self, kind: u8, input: &Input) -> Result<()> {
        let (records, states, shared) = (self.records(input), &self.state(&input.key), self.shared.as_ref());
        let events = Events { records, kinds: &[kind | Events::REPORT], slots: &[0], states, shared };
        let entries = self.entries.entry(input.key.clone()).or_default();
        let result = self.guests.process(&self.binding, &events, Some(entries));
        entries.end_record(result.as_ref().is_ok_and(|changes| changes.outputs.failures.is_empty()));
        let changes = result.map_err(explain)?;
        self.show(changes.outputs, input.record)?;
        self.states.insert(input.key.clone(), changes.states.iter().last().unwrap_or(states.data()).to_vec());
        for timer in changes.timers {
            tracing::info!(
                "{} a timer for {}",
                if timer.cancel { "cancels" } else { "sets" },
                format_timestamp(timer.time)
            );
        }
        Ok(())
    }

    fn look_up(&mut self, records: &Records, input: &Input) -> Result<()> {
        let mut actions = self.guests.look_up(&self.binding, records, None).map_err(explain)?;
        if let Some((request, body)) = actions.requests.first().zip(self.reply.clone()) {
            tracing::info!("asks {}", describe(request));
            let reply =
                Reply { outcome: Outcome::Found, status: 200, headers: Vec::new(), body, memo: request.memo.clone() };
            actions = self.guests.look_up(&self.binding, records, Some(&[reply])).map_err(explain)?;
        }
        self.show(actions.outputs, input.record)?;
        self.unprinted.extend(actions.requests.iter().map(|request| describe(request) + "\n"));
        Ok(())
    }

    fn show(&mut self, mut outputs: Outputs, record: Option<(&Format, &[u8])>) -> Result<()> {
        let function = &self.binding.function;
        merge_kept_fields(function, &mut outputs, |_| record).map_err(explain)?;
        passed(&outputs.failures)?;
        for (index, value) in outputs.values.iter().enumerate() {
            let port = outputs.ports.as_ref().map_or(0, |ports| ports[index].into());
            let (output, format) = (&function.outputs[port], function.get_output_format(port));
            let mut line = if output.name.is_empty() { Vec::new() } else { format!("{}: ", output.name).into_bytes() };
            if outputs.tombstones.as_ref().is_some_and(|cells| !cells.get(index).is_empty()) {
                line.extend(b"null");
            } else if let Err(cause) = Converter::new(&format, &Format::Bytes).convert(value, &mut line) {
                bail!("its output cannot be printed: {cause}");
            }
            self.unprinted.extend([&*String::from_utf8_lossy(&line), "\n"]);
        }
        Ok(())
    }
}

fn describe(request: &Request) -> String {
    let (words, body) = (format_request(&request.method, &request.path, &request.arguments), &request.body);
    if body.is_empty() { words } else { format!("{words} {}", String::from_utf8_lossy(body)) }
}

/// A lookup's request as users read and write it: its words, joined by spaces.
pub fn format_request(method: &str, path: &str, arguments: &[Option<Vec<u8>>]) -> String {
    let arguments = arguments.iter().map(|argument| String::from_utf8_lossy(argument.as_deref().unwrap_or(b"NULL")));
    let words = [method, path].into_iter().filter(|word| !word.is_empty()).map(Into::into);
    words.chain(arguments).collect::<Vec<_>>().join(" ")
}
