//! Distinguishes a missing topic from one that a broker has not yet learned of.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The default of librdkafka's `topic.metadata.propagation.max.ms`.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The topics that a node has seen, each with the time since which brokers have reported it as unknown.
#[derive(Default)]
pub struct KnownTopics(Mutex<HashMap<String, Option<Instant>>>);

impl KnownTopics {
    pub fn record_present(&self, topic: &str) {
        self.0.lock().insert(topic.to_owned(), None);
    }

    /// Returns whether the topic has been seen, and has been unknown for less than [`PROPAGATION_TIMEOUT`].
    pub fn record_unknown(&self, topic: &str) -> bool {
        let mut topics = self.0.lock();
        topics
            .get_mut(topic)
            .is_some_and(|since| since.get_or_insert_with(Instant::now).elapsed() < PROPAGATION_TIMEOUT)
    }
}
