//! A job's rates now, and over the last few minutes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::wire::{NodeRates, Sample};
use crate::plan::Kind;
use crate::runtime::{NodeReport, Pipeline, Report};

pub(super) const INTERVAL: Duration = Duration::from_secs(1);
const KEPT: Duration = Duration::from_secs(300);
/// The weight that earlier worker time keeps after each second.
const TIME_SHARE_DECAY: f64 = 0.95;

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<(Instant, Sample)>,
    last: Option<Reading>,
}

struct Reading {
    at: Instant,
    passes: u64,
    nodes: Vec<NodeReport>,
    rates: Vec<NodeRates>,
    /// For each node, with exponential decay.
    recent_busy_seconds: Vec<f64>,
    sample: Option<Sample>,
}

impl History {
    /// A new run counts from nothing.
    pub fn begin_run(&mut self) {
        self.last = Some(Reading {
            at: Instant::now(),
            passes: 0,
            nodes: Vec::new(),
            rates: Vec::new(),
            recent_busy_seconds: Vec::new(),
            sample: None,
        });
    }

    pub fn end_run(&mut self) {
        self.last = None;
    }

    pub fn sample(&mut self, pipeline: &Pipeline) {
        let Some(last) = self.last.as_mut().filter(|last| last.at.elapsed() > INTERVAL / 4) else { return };
        let (now, passes) = (Instant::now(), pipeline.count_completed_batches());
        let seconds = (now - std::mem::replace(&mut last.at, now)).as_secs_f64();
        // An idle job costs no more than this.
        if std::mem::replace(&mut last.passes, passes) == passes && last.sample.is_none() {
            return;
        }
        let nodes = Report::new(pipeline, seconds).nodes;
        last.recent_busy_seconds.resize(nodes.len(), 0.0);
        for (id, busy_seconds) in last.recent_busy_seconds.iter_mut().enumerate() {
            let increase = nodes[id].busy_seconds - last.nodes.get(id).map_or(0.0, |node| node.busy_seconds);
            *busy_seconds = (*busy_seconds * TIME_SHARE_DECAY + increase).max(0.0);
        }
        let total_busy_seconds = last.recent_busy_seconds.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let rates = |(id, node): (usize, &NodeReport)| {
            let rate = |read_metric: fn(&NodeReport) -> f64| {
                (read_metric(node) - last.nodes.get(id).map_or(0.0, read_metric)) / seconds
            };
            let was_full = last.rates.get(id).map_or(0.0, |rates| rates.backpressure);
            NodeRates {
                input: rate(|node| node.counts.input as f64),
                out: rate(|node| node.counts.out as f64),
                errors: rate(|node| node.counts.errors as f64),
                plugin_load: rate(|node| node.plugin_seconds),
                time_share: last.recent_busy_seconds[id] / total_busy_seconds,
                backpressure: if node.waiting == 0 { 0.0 } else { 0.6 * was_full + 0.4 * f64::from(node.is_full) },
            }
        };
        (last.rates, last.nodes) = (nodes.iter().enumerate().map(rates).collect(), nodes);
        let sum = |read_metric: fn(&Kind, &NodeRates) -> f64| {
            let nodes = pipeline.compiled_job.plan.nodes.iter().zip(&last.rates);
            nodes.map(|(node, rates)| read_metric(&node.kind, rates)).sum::<f64>() as f32
        };
        let sample = Sample {
            seconds_ago: 0,
            read: sum(|kind, rates| if let Kind::Source(_) = kind { rates.input } else { 0.0 }),
            delivered: sum(|kind, rates| if let Kind::Sink(_) = kind { rates.out } else { 0.0 }),
            controls: sum(|kind, rates| if let Kind::Feedback(_) = kind { rates.out } else { 0.0 }),
            errors: sum(|_, rates| rates.errors),
            plugin_load: sum(|_, rates| rates.plugin_load),
            waiting: last.nodes.iter().map(|node| node.waiting).sum::<u64>() as f32,
        };
        let is_busy = sample.waiting > 0.0 || sum(|_, rates| rates.input + rates.out + rates.plugin_load) > 0.0;
        last.sample = is_busy.then_some(sample);
        self.samples.extend(last.sample.map(|sample| (now, sample)));
        while self.samples.pop_front_if(|(at, _)| now - *at > KEPT).is_some() {}
    }

    pub fn records_per_second(&self) -> f64 {
        self.last.as_ref().and_then(|last| last.sample).map_or(0.0, |sample| sample.read.into())
    }

    pub fn rates(&self) -> Vec<NodeRates> {
        self.last.as_ref().map(|last| last.rates.clone()).unwrap_or_default()
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<Sample> {
        let recent = self.samples.iter().filter(|(at, _)| at.elapsed() < KEPT);
        recent.map(|&(at, sample)| Sample { seconds_ago: at.elapsed().as_secs() as u32, ..sample }).collect()
    }
}
