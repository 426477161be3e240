//! The scheduling settings of a lookup step, which apply to every service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::{Period, Size};
use crate::connectors::api::context::ConfigContext;
use crate::io::retry::Retry;

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// The order of the output records.
    pub order: Order,
    /// The maximum number of requests in flight for the whole step, including those that wait for a retry.
    pub capacity: usize,
    /// How long a request may take, from its first attempt and with its retries.
    pub timeout: Period,
    /// The maximum number of attempts within the timeout. By default there is no limit.
    pub attempts: Option<u32>,
    /// The backoff between attempts.
    pub retry: Retry,
    /// The maximum number of attempts per second.
    pub rate: Option<f64>,
    /// Caches responses, and merges equal requests that are in flight.
    pub cache: Option<CacheSettings>,
    /// What a function that has a fallback does while every call fails.
    pub during_outage: DuringOutage,
    /// The step applies backpressure when it holds this many records, in any state.
    pub max_records: usize,
    /// The same limit for the bytes of its records, requests, responses and results.
    pub max_bytes: Size,
    /// How many pipelines divide `capacity` and `rate` between them: in a cluster, the process's partitions.
    #[serde(skip)]
    pub pipeline_count: Arc<AtomicUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Input order.
    Ordered,
    /// The order of the responses.
    Unordered,
    /// Input order within each key.
    KeyOrdered,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DuringOutage {
    /// Each record gets its fallback.
    Fallback,
    /// The step waits for the service, as it does for a function with no fallback.
    Wait,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub struct CacheSettings {
    /// How long a response is cached. With "0s", equal requests are only merged.
    pub ttl: Period,
    /// Above this size, the oldest responses are evicted.
    #[serde(default = "default_max_bytes")]
    pub max_bytes: Size,
}

fn default_max_bytes() -> Size {
    Size::mib(64)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            order: Order::Ordered,
            capacity: 100,
            timeout: Period::millis(10_000),
            attempts: None,
            retry: Retry::default(),
            rate: None,
            cache: None,
            during_outage: DuringOutage::Fallback,
            max_records: 50_000,
            max_bytes: default_max_bytes(),
            pipeline_count: Arc::new(1.into()),
        }
    }
}

impl Settings {
    /// This pipeline's share.
    pub fn get_local_capacity(&self) -> usize {
        self.capacity.div_ceil(self.pipeline_count.load(Relaxed).max(1))
    }

    /// This pipeline's share.
    pub fn get_local_rate(&self) -> Option<f64> {
        self.rate.map(|rate| rate / self.pipeline_count.load(Relaxed).max(1) as f64)
    }

    pub fn check(&self, config_context: &mut ConfigContext) {
        let rules = [
            ("capacity", (1..=50_000).contains(&self.capacity), "from 1 to 50000"),
            ("timeout", self.timeout >= Period::millis(1), "at least 1ms"),
            ("attempts", self.attempts != Some(0), "at least 1"),
            ("rate", self.rate.is_none_or(|rate| rate >= 1e-6), "more than 0"),
            // Distinguishing a failing record from an outage takes several records.
            ("max_records", self.max_records >= self.capacity.max(16), "at least 16, and at least `capacity`"),
            ("max_bytes", self.max_bytes.0 >= 64 << 10, "at least 64KiB"),
        ];
        for (field, _, rule) in rules.into_iter().filter(|(_, is_valid, _)| !is_valid) {
            config_context.add_error(field, format!("this must be {rule}"));
        }
    }
}
