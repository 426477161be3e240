//! The two stateless roles: convert and trigger.

use std::fmt::Display;

use super::exports::trigger::Verdicts;
use super::row::Batch;
use super::types::{Failure, Outputs, Records};
use super::{Fallible, Opened, Row, Sink};

pub trait Convert: Sized + 'static {
    fn record(&self, row: Row<'_>, sink: &mut Sink) -> Fallible;

    fn opened(self) -> Fallible<Opened> {
        Ok(Opened::Convert(Box::new(self)))
    }
}

pub trait Trigger: Sized + 'static {
    fn record(&self, row: Row<'_>) -> Fallible<bool>;

    fn opened(self) -> Fallible<Opened> {
        Ok(Opened::Trigger(Box::new(self)))
    }
}

pub trait ConvertDriver {
    fn convert_batch(&self, input: &Records) -> Outputs;
    fn convert_row(&self, row: Row<'_>, sink: &mut Sink) -> Fallible;
}

impl<C: Convert> ConvertDriver for C {
    fn convert_batch(&self, input: &Records) -> Outputs {
        let mut sink = Sink::for_input(input);
        for row in Batch::new(input).rows() {
            sink.handle(row, |sink| self.record(row, sink));
        }
        sink.finish()
    }

    fn convert_row(&self, row: Row<'_>, sink: &mut Sink) -> Fallible {
        self.record(row, sink)
    }
}

pub trait TriggerDriver {
    fn test_batch(&self, input: &Records) -> Verdicts;
    fn test_row(&self, row: Row<'_>) -> Fallible<bool>;
}

impl<T: Trigger> TriggerDriver for T {
    fn test_batch(&self, input: &Records) -> Verdicts {
        let mut verdicts = Verdicts { fired: Vec::new(), failures: Vec::new() };
        for row in Batch::new(input).rows() {
            match self.record(row) {
                Ok(false) => {}
                Ok(true) => verdicts.fired.push(row.index as u32),
                Err(message) => verdicts.failures.push(Failure { row: row.index as u32, message }),
            }
        }
        verdicts
    }

    fn test_row(&self, row: Row<'_>) -> Fallible<bool> {
        self.record(row)
    }
}

/// What a handler that emits nothing returns: `T`, or a `Result` of it.
#[diagnostic::on_unimplemented(message = "this function must return `{T}` or `Result<{T}>`, not `{Self}`")]
pub trait Outcome<T> {
    fn outcome(self) -> Fallible<T>;
}

macro_rules! outcome {
    ($($type:ty),*) => {$(
        impl Outcome<$type> for $type {
            #[inline(always)]
            fn outcome(self) -> Fallible<$type> {
                Ok(self)
            }
        }

        impl<E: Display> Outcome<$type> for Result<$type, E> {
            #[inline(always)]
            fn outcome(self) -> Fallible<$type> {
                self.map_err(super::message)
            }
        }
    )*};
}

outcome!(bool, ());
