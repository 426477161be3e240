//! The `discard` sink: drops records on purpose, and counts them.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::api::context::{ConfigContext, ConnectorContext};
use super::api::sink::{Encoder, Protocol, Sink, SinkWriter, WriteBatch, WriteResult};
use crate::checkpoint::OperatorIdentity;
use crate::formats::{Format, Schema};
use crate::io::retry::ConnectorError;

struct Discard;

pub fn configure(_: &mut ConfigContext) -> Option<Arc<dyn Sink>> {
    Some(Arc::new(Discard))
}

impl Sink for Discard {
    fn identity(&self) -> OperatorIdentity {
        OperatorIdentity::new("discard")
    }

    fn protocol(&self) -> Protocol {
        Protocol::immediate()
    }

    fn can_roll_back(&self) -> bool {
        true
    }

    fn is_transient(&self) -> bool {
        true
    }

    fn open(&self, _: &[u8], _: &[Arc<Schema>], _: &ConnectorContext) -> anyhow::Result<Arc<dyn SinkWriter>> {
        Ok(Arc::new(Self))
    }
}

impl SinkWriter for Discard {
    fn encoder(&self, _: &Format) -> Encoder<'_> {
        Box::new(|_, _| Ok(()))
    }

    fn send<'a>(&'a self, _: &'a [Arc<WriteBatch>]) -> BoxFuture<'a, Result<WriteResult, ConnectorError>> {
        Box::pin(async { Ok(WriteResult::default()) })
    }
}
