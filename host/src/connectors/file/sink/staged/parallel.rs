//! Runs independent blocking tasks on temporary threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;

use crate::panic::convert_panic;

/// Returns the results in the order of `items`. The calling thread is one of the `thread_count`.
pub fn map_in_parallel<T: Sync, R: Send>(
    items: &[T],
    thread_count: usize,
    transform: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next_index, span) = (AtomicUsize::new(0), tracing::Span::current());
    let run_tasks = || {
        let (_entered, mut results) = (span.enter(), Vec::new());
        while let index = next_index.fetch_add(1, Relaxed)
            && let Some(item) = items.get(index)
        {
            results.push((index, transform(item).inspect_err(|_| next_index.store(items.len(), Relaxed))?));
        }
        anyhow::Ok(results)
    };
    let mut results = std::thread::scope(|scope| {
        // If a thread cannot start, the others run its tasks.
        let spawn = |_| std::thread::Builder::new().name("file-sink".into()).spawn_scoped(scope, run_tasks).ok();
        let threads: Vec<_> = (1..thread_count.min(items.len())).filter_map(spawn).collect();
        let mut results = run_tasks()?;
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|payload| Err(convert_panic("the file sink", payload)))?);
        }
        anyhow::Ok(results)
    })?;
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
