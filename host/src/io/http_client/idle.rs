//! Closes a pool's idle connections, even if it gets no further request.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

/// Load balancers silently drop idle connections, commonly after a minute.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
const EVICTION_INTERVAL: Duration = Duration::from_secs(5);

/// The connections of a pool, which it shares with its eviction task.
pub struct SharedPoolState<T> {
    state: Arc<Mutex<T>>,
    evict_connections: fn(&mut T, Instant),
    eviction_start: Once,
}

impl<T: Default + Send + 'static> SharedPoolState<T> {
    pub fn new(evict_connections: fn(&mut T, Instant)) -> Self {
        Self { state: Arc::default(), evict_connections, eviction_start: Once::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.state.lock()
    }

    /// The first call spawns the eviction task on the current runtime. The task ends after the pool is dropped.
    pub fn start_eviction(&self) {
        self.eviction_start.call_once(|| {
            let (state, evict_connections) = (Arc::downgrade(&self.state), self.evict_connections);
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(EVICTION_INTERVAL).await;
                    let Some(state) = state.upgrade() else { return };
                    evict_connections(&mut state.lock(), Instant::now());
                }
            });
        });
    }
}
