//! Invokes the function on records and their responses, and collects each record's next action.

use std::sync::Arc;

use super::pending_records::{PendingInvocation, Results};
use super::status::{Fallbacks, RequestOutcome};
use crate::connectors::api::lookup::LookupRequest;
use crate::execution::error_record::Errors;
use crate::execution::function_input::{FunctionInput, InputBatch};
use crate::execution::function_output::Emitter;
use crate::execution::micro_batch::{MicroBatch, OperatorContext};
use crate::formats::{Converter, Format};
use crate::functions::api::{Actions, Functions, Outcome, Reply, Request};
use crate::index::PortId;
use crate::plan::{Binding, Node, Port};
use crate::record::{Batch, Column, MetadataArena, Ports};

/// A longer chain of requests is treated as an infinite loop.
const MAX_REQUESTS_PER_RECORD: u32 = 100;

pub enum NextAction {
    /// A request, and the function's memo.
    Request(Arc<LookupRequest>, Vec<u8>),
    Finish(Results),
}

/// Returns the id and the next action of each invocation.
pub fn invoke_function(
    node: &Node,
    binding: &Arc<Binding>,
    mut invocations: Vec<PendingInvocation>,
    functions: &mut dyn Functions,
    micro_batch: &MicroBatch,
) -> anyhow::Result<Vec<(u64, NextAction)>> {
    // The results are buffered before they are emitted, so they get their own arena, with one input per invocation.
    let (mut arena, mut ports) =
        (MetadataArena::default(), Ports::new(node.list_output_ports().max().map_or(0, PortId::index) + 1));
    let mut context = OperatorContext { functions, arena: &mut arena, now: micro_batch.now };
    context.arena.reserve(invocations.len());
    let mut actions: Vec<_> =
        invocations.iter().map(|invocation| (invocation.id, NextAction::Finish(Results::new()))).collect();
    let (mut starting, mut resuming, mut replies) = (Vec::new(), Vec::new(), Vec::with_capacity(invocations.len()));
    let (mut errors, mut decoder, input_format) =
        (Errors::default(), ResponseDecoder::new(binding), binding.function.input.format());
    for PendingInvocation { input, reply, .. } in &mut invocations {
        let row = input.record.row();
        let metadata = context.arena.add_row_as_input(&row);
        let (batches, reply) = match reply.take().map(|(outcome, memo)| decoder.read(outcome, memo)).transpose() {
            Ok(None) => (&mut starting, None),
            Ok(reply) => (&mut resuming, reply),
            Err(cause) => {
                let mut single_row = Batch::new(input.format.clone());
                single_row.push(metadata, row.value);
                errors.add_row(&single_row, (0, 0), None, cause);
                replies.push(None);
                continue;
            }
        };
        replies.push(reply);
        if !batches.last().is_some_and(|last: &Batch| {
            last.has_format(&input.format) && last.projection.is_some() == input.projection.is_some()
        }) {
            let projection = input.projection.as_ref().map(|_| (input_format.clone(), Column::default()));
            batches.push(Batch { projection, ..Batch::new(input.format.clone()) });
        }
        let batch = batches.last_mut().expect("there is a batch");
        batch.push(metadata, row.value);
        batch
            .projection
            .iter_mut()
            .zip(&input.projection)
            .for_each(|((_, projections), projection)| projections.push(projection));
    }

    let mut emitter = Emitter::new(binding, None);
    for (batches, is_resuming) in [(starting, false), (resuming, true)] {
        let input_batches = batches.into_iter().map(|batch| InputBatch::from_records(&Arc::new(batch)));
        let function_input = FunctionInput::gather(binding, input_batches, &mut errors);
        let replies: Vec<_> = function_input
            .get_row_metadata()
            .iter()
            .filter_map(|metadata| replies[metadata.input_index as usize].take())
            .collect();
        function_input.call(&mut errors, |rows| {
            let (input, row_metadata) = (
                function_input.create_records(rows.clone(), &context),
                &function_input.get_row_metadata()[rows.clone()],
            );
            let Actions { mut outputs, requests } =
                context.functions.look_up(binding, &input, is_resuming.then(|| &replies[rows.clone()]))?;
            function_input.merge_kept_fields(rows.start, &mut outputs)?;
            let mut failures = Vec::new();
            for Request { row, method, path, headers, body, arguments, memo } in requests {
                let (index, row_index) = (row_metadata[row as usize].input_index as usize, row as usize);
                if outputs.failures.binary_search_by_key(&row_index, |failure| failure.row).is_ok() {
                    continue;
                }
                let cause = if outputs.rows.binary_search(&row).is_ok() {
                    format!("{} gave both outputs and a request", binding.name)
                } else if invocations[index].requests >= MAX_REQUESTS_PER_RECORD {
                    format!("{} made more than {MAX_REQUESTS_PER_RECORD} requests for one record", binding.name)
                } else {
                    actions[index].1 =
                        NextAction::Request(Arc::new(LookupRequest { method, path, headers, body, arguments }), memo);
                    continue;
                };
                failures.push(crate::functions::api::Failure { row: row_index, cause });
            }
            outputs.failures.append(&mut failures);
            outputs.failures.sort_by_key(|failure| failure.row);
            Ok(emitter.add(outputs, row_metadata, &mut context)?)
        })?;
    }
    emitter.emit(node, &mut ports);
    errors.emit(node, &arena, &mut ports);
    for (port_index, port) in node.list_output_ports().enumerate() {
        for (metadata, value) in ports.get(port).iter().flat_map(|batch| batch.iter()) {
            if let NextAction::Finish(results) = &mut actions[metadata.input_index as usize].1 {
                results.push((port_index, arena.row(metadata, value).to_record()));
            }
        }
    }
    Ok(actions)
}

/// Converts a request's outcome to the function's reply, or to the cause of the record's error.
struct ResponseDecoder {
    converter: Converter,
    takes_bytes: bool,
    fallbacks: Fallbacks,
}

impl ResponseDecoder {
    fn new(binding: &Binding) -> Self {
        let format = binding.function.reply.as_ref().map_or(Format::Bytes, Port::format);
        let (converter, fallbacks) =
            (Converter::new(&Format::Bytes, &format), Fallbacks::from_function(&binding.function));
        Self { converter, takes_bytes: format == Format::Bytes, fallbacks }
    }

    fn read(&mut self, outcome: RequestOutcome, memo: Vec<u8>) -> Result<Reply, String> {
        let create_reply = |outcome, body| Reply { outcome, status: 0, headers: Vec::new(), body, memo };
        match outcome {
            RequestOutcome::Response(response) => {
                let mut body = Vec::with_capacity(response.body.as_ref().map_or(0, Vec::len));
                if let Some(raw_body) = &response.body {
                    let without_bom = raw_body.strip_prefix("\u{feff}".as_bytes()).filter(|_| !self.takes_bytes);
                    let converted = self.converter.convert(without_bom.unwrap_or(raw_body), &mut body);
                    converted.map_err(|cause| format!("cannot read the reply: {cause}"))?;
                }
                let outcome = if response.body.is_some() { Outcome::Found } else { Outcome::Missing };
                let status = response.status;
                let headers = Arc::try_unwrap(response).map_or_else(|shared| shared.headers.clone(), |own| own.headers);
                Ok(Reply { status, headers, ..create_reply(outcome, body) })
            }
            RequestOutcome::TimedOut(_) if self.fallbacks.timeout => Ok(create_reply(Outcome::TimedOut, Vec::new())),
            RequestOutcome::TimedOut(cause) | RequestOutcome::Failed(cause) if self.fallbacks.failure => {
                Ok(create_reply(Outcome::Failed, cause.into()))
            }
            RequestOutcome::TimedOut(cause) | RequestOutcome::Failed(cause) => Err(cause),
        }
    }
}
