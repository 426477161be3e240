//! Runs a feedback loop row by row, between a process function and a trigger and a convert function of the same plugin.

use super::convert::{ConvertDriver, TriggerDriver};
use super::{Fallible, Row, Sink, wire};

pub struct Chain<'a> {
    pub(super) trigger: Option<&'a dyn TriggerDriver>,
    pub(super) convert: Option<&'a dyn ConvertDriver>,
    pub(super) handler: u32,
    pub(super) max_controls: usize,
    /// The controls of the current row.
    pub(super) controls: Sink,
    pub(super) control_count: usize,
}

impl Chain<'_> {
    /// Feeds back the outputs of `row`, which are those in `sink` from `next_output` on, until no control is left.
    #[inline(always)]
    pub(super) fn feed_back(
        &mut self,
        row: Row<'_>,
        sink: &mut Sink,
        mut next_output: usize,
        mut apply_control: impl FnMut(Row<'_>, &mut Sink) -> Fallible,
    ) -> Fallible {
        let mut next_control = 0;
        loop {
            while next_output < sink.get_values().len() {
                self.add_controls(row.with_value(sink.get_values().cell(next_output)))?;
                next_output += 1;
            }
            let controls = self.controls.get_values();
            if controls.len() >= self.max_controls {
                return Err("the row reached `max-controls`".to_owned());
            }
            if next_control == controls.len() {
                self.control_count += next_control;
                self.controls.clear_values();
                return Ok(());
            }
            apply_control(row.with_value(controls.cell(next_control)), sink)?;
            next_control += 1;
        }
    }

    #[inline(always)]
    fn add_controls(&mut self, output: Row<'_>) -> Fallible {
        if !self.trigger.map_or(Ok(true), |trigger| trigger.test_row(output))? {
            return Ok(());
        }
        match self.convert {
            Some(convert) => convert.convert_row(output, &mut self.controls),
            None => self.controls.push(|out| output.value().map(|value| wire::append(value, out))),
        }
    }
}
