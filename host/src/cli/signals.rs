//! Receives SIGINT and SIGTERM.
//!
//! Tokio drops a signal that arrives after it has installed its handler and before it has a listener. Its handler always
//! calls the previous one, so a handler of our own counts the signals, and Tokio's streams only wake the receiver.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use tokio::signal::unix::{Signal, SignalKind, signal};

static SIGNAL_COUNT: AtomicUsize = AtomicUsize::new(0);
static LAST_SIGNAL: AtomicI32 = AtomicI32::new(0);

extern "C" fn record_signal(number: c_int) {
    LAST_SIGNAL.store(number, SeqCst);
    SIGNAL_COUNT.fetch_add(1, SeqCst);
}

pub(super) struct StopSignals {
    interrupts: Signal,
    terminations: Signal,
}

impl StopSignals {
    /// It must be called within a Tokio runtime.
    pub fn install() -> std::io::Result<Self> {
        static INSTALL_HANDLER: Once = Once::new();
        INSTALL_HANDLER.call_once(|| {
            for number in [libc::SIGINT, libc::SIGTERM] {
                // SAFETY: the handler only writes atomics, which is async-signal-safe.
                unsafe { libc::signal(number, record_signal as extern "C" fn(c_int) as libc::sighandler_t) };
            }
        });
        Ok(Self { interrupts: signal(SignalKind::interrupt())?, terminations: signal(SignalKind::terminate())? })
    }

    /// Waits until the process has received `signal_count` signals, and returns the exit status for the last one.
    pub async fn wait_for_signals(&mut self, signal_count: usize) -> i32 {
        while SIGNAL_COUNT.load(SeqCst) < signal_count {
            tokio::select! {
                _ = self.interrupts.recv() => {}
                _ = self.terminations.recv() => {}
            }
        }
        128 + LAST_SIGNAL.load(SeqCst)
    }
}
