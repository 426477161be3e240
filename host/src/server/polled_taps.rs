//! Taps that a client polls. A browser opens only six connections to a server, so a page cannot keep one for a stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::api_error::not_found;
use super::tap::TapReader;
use crate::metrics::tap::TapEvent;

/// A tap that is not polled for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PolledTaps(Mutex<HashMap<String, PolledTap>>);

struct PolledTap {
    reader: TapReader,
    polled_at: Instant,
}

impl PolledTaps {
    /// Returns the tap's id, which is random so that it is not valid after a restart. Call it on the IO runtime.
    pub fn add_tap(self: Arc<Self>, reader: TapReader) -> String {
        let id = format!("{:032x}", fastrand::u128(..));
        self.0.lock().insert(id.clone(), PolledTap { reader, polled_at: Instant::now() });
        let expiring_id = id.clone();
        tokio::spawn(async move {
            while self.0.lock().get(&expiring_id).is_some_and(|tap| tap.polled_at.elapsed() < IDLE_TIMEOUT) {
                tokio::time::sleep(EXPIRY_CHECK_INTERVAL).await;
            }
            self.remove_tap(&expiring_id);
        });
        id
    }

    pub fn take_events(&self, id: &str) -> anyhow::Result<Vec<TapEvent>> {
        let mut taps = self.0.lock();
        let samples = taps.get_mut(id).and_then(|tap| {
            tap.polled_at = Instant::now();
            tap.reader.take_samples()
        });
        let Some(samples) = samples else {
            taps.remove(id);
            return Err(not_found("the tap has expired, or its job or its node has been removed".to_owned()));
        };
        drop(taps);
        Ok(samples.into_iter().map(TapEvent::from).collect())
    }

    pub fn remove_tap(&self, id: &str) {
        self.0.lock().remove(id);
    }
}
