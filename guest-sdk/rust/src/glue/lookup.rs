//! The lookup role. The handlers' `self` is the memo, which travels with each request.

use super::exports::lookup::{self as contract, Actions, Outcome};
use super::row::Batch;
use super::types::Records;
use super::{Fallible, Opened, Port, Row, Sink, wire};
use crate::{Data, Headers, Reply, Request, Value};

pub enum Event<'a> {
    Request,
    Reply(&'a contract::Reply),
    Timeout,
    Failure(&'a str),
}

pub trait Lookup: Sized + 'static {
    type Memo: Data + Default;

    fn event(&self, event: Event<'_>, row: Row<'_>, memo: &mut Self::Memo, sink: &mut Sink) -> Fallible;

    fn opened(self) -> Fallible<Opened> {
        Ok(Opened::Lookup(Box::new(move |input, replies| {
            let mut sink = Sink::for_input(input);
            let mut requests = Vec::with_capacity(input.values.len() - replies.len());
            for row in Batch::new(input).rows() {
                sink.handle(row, |sink| {
                    requests.extend(step(&self, row, replies.get(row.index), sink)?);
                    Ok(())
                });
            }
            Actions { outputs: sink.finish(), requests }
        })))
    }
}

/// With no replies it starts the rows, and otherwise it resumes them.
pub type Driver = dyn Fn(&Records, &[contract::Reply]) -> Actions;

fn step<L: Lookup>(
    function: &L,
    row: Row<'_>,
    reply: Option<&contract::Reply>,
    sink: &mut Sink,
) -> Fallible<Option<contract::Request>> {
    let mut memo = wire::decode_or_default(reply.map_or(&[], |reply| &reply.memo))?;
    let cause;
    let event = match reply {
        None => Event::Request,
        Some(reply) => match reply.outcome {
            Outcome::Found | Outcome::Missing => Event::Reply(reply),
            Outcome::TimedOut => Event::Timeout,
            Outcome::Failed => {
                cause = String::from_utf8_lossy(&reply.body);
                Event::Failure(&cause)
            }
        },
    };
    let handled = function.event(event, row, &mut memo, sink);
    let request = sink.take_request();
    handled?;
    let Some(Request { method, path, headers, body, arguments }) = request? else { return Ok(None) };
    let memo = wire::to_vec(&memo)?;
    Ok(Some(contract::Request { row: row.index as u32, method, path, headers, body, arguments, memo }))
}

/// The type of the parameter that takes a reply.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot take a reply",
    note = "use a record type T, Option<T> to take a missing answer too, or Reply<_> of either"
)]
pub trait Answer: Sized {
    fn port() -> Port;
    fn read(reply: &contract::Reply) -> Fallible<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Value> Answer for T {
    fn port() -> Port {
        T::port()
    }

    fn read(reply: &contract::Reply) -> Fallible<Self> {
        <Option<T> as Answer>::read(reply)?.ok_or_else(|| "the service has no entry for this record".to_owned())
    }
}

impl<T: Value> Answer for Option<T> {
    fn port() -> Port {
        T::port()
    }

    fn read(reply: &contract::Reply) -> Fallible<Self> {
        let found = (reply.outcome == Outcome::Found).then(|| T::decode(&reply.body));
        found.transpose().map_err(|cause| format!("cannot read the reply: {cause}"))
    }
}

impl<T: Answer> Answer for Reply<T> {
    fn port() -> Port {
        T::port()
    }

    fn read(reply: &contract::Reply) -> Fallible<Self> {
        let headers = reply.headers.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
        Ok(Self { status: reply.status, headers: Headers(headers), body: T::read(reply)? })
    }
}
