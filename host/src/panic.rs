//! Converts a panic to an error, so that the job fails with the cause and nothing waits for a dead thread or task.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `body`. A panic becomes an error that names `component` and has the panic message.
pub fn catch_panic<T>(component: &str, body: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(convert_panic(component, payload)))
}

/// Builds the error for a panic that was caught elsewhere, such as in an async task.
pub fn convert_panic(component: &str, payload: Box<dyn Any + Send>) -> anyhow::Error {
    let message = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    anyhow::anyhow!("{component} panicked, which is a bug in Eddy: {}", message.unwrap_or("no panic message"))
}
