//! The reading end of a tap. It outlasts restarts and updates, and ends when its job or its node is gone.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::Stream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::api_error::{invalid, not_found};
use super::job::Job;
use crate::metrics::tap::{TapEvent, TapSample};
use crate::runtime::TapRequest;

const MAX_RATE: u32 = 1000;

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct TapOptions {
    /// The node whose records are sampled.
    node: String,
    /// Follow this key: its records in and out, its controls and its state.
    key: Option<String>,
    /// The most events in a second, up to 1,000. By default 10, or 200 with `key`.
    rate: Option<u32>,
}

pub(super) struct TapReader {
    samples: mpsc::Receiver<TapSample>,
    _permit: OwnedSemaphorePermit,
}

impl TapReader {
    /// Blocks, to read a followed key's state from the last checkpoint.
    pub fn open(job: &Arc<Job>, options: TapOptions, permit: OwnedSemaphorePermit) -> anyhow::Result<Self> {
        let rate = options.rate.unwrap_or(if options.key.is_some() { 200 } else { 10 });
        if !(1..=MAX_RATE).contains(&rate) {
            return Err(invalid(format!("a tap's rate is from 1 to {MAX_RATE} a second")));
        }
        let names: Vec<_> = job.saved().current.graph.nodes.iter().map(|node| node.name.clone()).collect();
        if !names.contains(&options.node) {
            let (job, node, names) = (&job.name, &options.node, names.join(", "));
            return Err(not_found(format!("`{job}` has no node `{node}`; its nodes are: {names}")));
        }
        let (reader, samples) = mpsc::channel(rate as usize + 1);
        if let Some(key) = &options.key {
            // It fails for a node with no state.
            for fields in job.read_saved_key(&options.node, key).unwrap_or_default() {
                _ = reader.try_send(TapSample::State { key: key.clone().into(), fields });
            }
        }
        job.tap(TapRequest { node: options.node, key: options.key.map(String::into_bytes), per_second: rate, reader });
        Ok(Self { samples, _permit: permit })
    }

    /// Takes the samples so far. `None` once the tap has ended and has no more.
    pub fn take_samples(&mut self) -> Option<Vec<TapSample>> {
        let is_closed = self.samples.is_closed();
        let samples: Vec<_> = (0..self.samples.len()).map_while(|_| self.samples.try_recv().ok()).collect();
        (!is_closed || !samples.is_empty()).then_some(samples)
    }

    pub fn into_lines(self) -> impl Stream<Item = Result<String, Infallible>> {
        futures_util::stream::unfold(self, |mut reader| async {
            let line = serde_json::to_string(&TapEvent::from(reader.samples.recv().await?)).ok()? + "\n";
            Some((Ok(line), reader))
        })
    }
}
