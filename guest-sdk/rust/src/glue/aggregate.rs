//! The aggregate role.

use super::exports::aggregate::Folded;
use super::row::Batch;
use super::types::{Column, Failure, Outputs, Records};
use super::{Fallible, Opened, Row, Sink, wire};
use crate::Data;

pub trait Aggregate: Sized + 'static {
    type Accumulator: Data + Default;

    fn add(&self, accumulator: &mut Self::Accumulator, row: Row<'_>) -> Fallible;

    fn merge(&self, accumulator: &mut Self::Accumulator, later: Self::Accumulator) -> Fallible;

    fn finish(&self, accumulator: Self::Accumulator, row: Row<'_>, sink: &mut Sink) -> Fallible;

    fn opened(self) -> Fallible<Opened> {
        Ok(Opened::Aggregate(Box::new(self)))
    }
}

pub trait Driver {
    fn add_all(&self, input: &Records, slots: &[u32], accumulators: &Column) -> Folded;
    fn merge_all(&self, earlier: &Column, later: &Column) -> Folded;
    fn finish_all(&self, accumulators: &Records) -> Outputs;
}

impl<A: Aggregate> Driver for A {
    fn add_all(&self, input: &Records, slots: &[u32], cells: &Column) -> Folded {
        let mut accumulators: Vec<Option<A::Accumulator>> = (0..cells.len()).map(|_| None).collect();
        let mut failures = Vec::new();
        for (row, &slot) in Batch::new(input).rows().zip(slots) {
            let added = match &mut accumulators[slot as usize] {
                Some(accumulator) => self.add(accumulator, row),
                undecoded => wire::decode_or_default(cells.cell(slot as usize))
                    .and_then(|accumulator| self.add(undecoded.insert(accumulator), row)),
            };
            if let Err(message) = added {
                failures.push(Failure { row: row.index as u32, message });
            }
        }
        let mut out = Column::with_capacity(cells.len(), cells.data.len() + 16 * cells.len());
        for (slot, accumulator) in accumulators.iter().enumerate() {
            match accumulator {
                Some(accumulator) => accumulator
                    .write(&mut out.data)
                    .unwrap_or_else(|cause| panic!("cannot write the accumulator: {cause}")),
                None => out.data.extend_from_slice(cells.cell(slot)),
            }
            out.end_cell();
        }
        Folded { accumulators: out, failures }
    }

    fn merge_all(&self, earlier: &Column, later: &Column) -> Folded {
        let mut out = Column::with_capacity(earlier.len(), earlier.data.len().max(later.data.len()));
        let mut failures = Vec::new();
        for pair in 0..earlier.len() {
            let merged = out.push(|cell| {
                let mut accumulator = wire::decode_or_default(earlier.cell(pair))?;
                self.merge(&mut accumulator, wire::decode_or_default(later.cell(pair))?)?;
                accumulator.write(cell)
            });
            if let Err(message) = merged {
                out.end_cell();
                failures.push(Failure { row: pair as u32, message });
            }
        }
        Folded { accumulators: out, failures }
    }

    fn finish_all(&self, accumulators: &Records) -> Outputs {
        let mut sink = Sink::for_input(accumulators);
        for row in Batch::new(accumulators).rows() {
            sink.handle(row, |sink| self.finish(wire::decode_or_default(row.value()?)?, row, sink));
        }
        sink.finish()
    }
}
