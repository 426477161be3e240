//! The component's exports: finds the opened function behind a handle, and hands it the batch.

use std::cell::RefCell;
use std::marker::PhantomData;

use super::chain::Chain;
use super::convert::{ConvertDriver, TriggerDriver};
use super::exports::aggregate::Folded;
use super::exports::chain::{ChainedChanges, FeedbackLoop};
use super::exports::lookup::{Actions, Reply};
use super::exports::process::{Changes, Events, SharedChange};
use super::exports::trigger::Verdicts;
use super::types::{Column, Outputs, Records};
use super::{Fallible, Manifest, Sink, aggregate, exports, lookup, process};

/// One function of a plugin.
pub struct Definition {
    pub name: &'static str,
    pub describe: fn() -> Manifest,
    pub open: fn(config: &[u8]) -> Fallible<Opened>,
}

pub trait Plugin {
    const FUNCTIONS: &[Definition];
    /// The crate's directory, which is stripped from the paths in panic messages.
    const CRATE_DIRECTORY: &str;
}

pub enum Opened {
    Convert(Box<dyn ConvertDriver>),
    Trigger(Box<dyn TriggerDriver>),
    Process(Box<dyn process::Driver>),
    Lookup(Box<lookup::Driver>),
    Aggregate(Box<dyn aggregate::Driver>),
}

thread_local! {
    static OPENED: RefCell<Vec<Opened>> = const { RefCell::new(Vec::new()) };
}

/// The driver in `$entry`, an optional reference to an [`Opened`].
macro_rules! get_driver {
    ($role:ident, $entry:expr) => {
        match $entry {
            Some(Opened::$role(driver)) => driver,
            _ => panic!("no function of this role is open under that handle"),
        }
    };
}

macro_rules! call {
    ($role:ident($driver:ident) at $handle:ident => $call:expr) => {
        OPENED.with_borrow_mut(|opened| {
            let $driver = get_driver!($role, opened.get_mut($handle as usize));
            $call
        })
    };
}

pub struct Component<P>(PhantomData<P>);

impl<P: Plugin> exports::functions::Guest for Component<P> {
    fn describe() -> String {
        report_to_host(P::CRATE_DIRECTORY);
        let functions: Vec<_> = P::FUNCTIONS.iter().map(|function| (function.describe)().into_json()).collect();
        serde_json::json!({ "functions": functions }).to_string()
    }

    fn open(name: String, config: Vec<u8>) -> Result<u32, String> {
        report_to_host(P::CRATE_DIRECTORY);
        let function = P::FUNCTIONS.iter().find(|function| function.name == name);
        let function = (function.ok_or_else(|| format!("there is no function `{name}`"))?.open)(&config)?;
        Ok(OPENED.with_borrow_mut(|opened| {
            opened.push(function);
            opened.len() as u32 - 1
        }))
    }
}

impl<P> exports::convert::Guest for Component<P> {
    fn run(handle: u32, input: Records) -> Outputs {
        call!(Convert(driver) at handle => driver.convert_batch(&input))
    }
}

impl<P> exports::trigger::Guest for Component<P> {
    fn test(handle: u32, input: Records) -> Verdicts {
        call!(Trigger(driver) at handle => driver.test_batch(&input))
    }
}

impl<P> exports::process::Guest for Component<P> {
    fn run(handle: u32, input: Events) -> Changes {
        call!(Process(driver) at handle => driver.run(&input))
    }

    fn broadcast(handle: u32, handler: u32, shared: Vec<u8>, controls: Records) -> SharedChange {
        call!(Process(driver) at handle => driver.broadcast(handler, &shared, &controls))
    }

    fn set_shared(handle: u32, shared: Vec<u8>) {
        call!(Process(driver) at handle => driver.set_shared(&shared));
    }
}

impl<P> exports::chain::Guest for Component<P> {
    fn run(functions: FeedbackLoop, input: Events) -> Option<ChainedChanges> {
        OPENED.with_borrow(|opened| {
            let mut chain = Chain {
                trigger: functions.trigger.map(|handle| &**get_driver!(Trigger, opened.get(handle as usize))),
                convert: functions.convert.map(|handle| &**get_driver!(Convert, opened.get(handle as usize))),
                handler: functions.handler,
                max_controls: functions.max_controls as usize,
                controls: Sink::with_capacity(0, 0),
                control_count: 0,
            };
            let changes =
                get_driver!(Process, opened.get(functions.process as usize)).run_chained(&input, &mut chain)?;
            Some(ChainedChanges { changes, control_count: chain.control_count as u32 })
        })
    }
}

impl<P> exports::lookup::Guest for Component<P> {
    fn start(handle: u32, input: Records) -> Actions {
        call!(Lookup(driver) at handle => driver(&input, &[]))
    }

    fn resume(handle: u32, input: Records, replies: Vec<Reply>) -> Actions {
        call!(Lookup(driver) at handle => driver(&input, &replies))
    }
}

impl<P> exports::aggregate::Guest for Component<P> {
    fn add(handle: u32, input: Records, slots: Vec<u32>, accumulators: Column) -> Folded {
        call!(Aggregate(driver) at handle => driver.add_all(&input, &slots, &accumulators))
    }

    fn merge(handle: u32, earlier: Column, later: Column) -> Folded {
        call!(Aggregate(driver) at handle => driver.merge_all(&earlier, &later))
    }

    fn finish(handle: u32, accumulators: Records) -> Outputs {
        call!(Aggregate(driver) at handle => driver.finish_all(&accumulators))
    }
}

/// Sends logs and panic messages to the host. In a native test there is none, and both keep their usual routes.
fn report_to_host(directory: &'static str) {
    use super::bindings::eddy::plugin::host;

    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            let level = match record.level() {
                log::Level::Error => host::Level::Error,
                log::Level::Warn => host::Level::Warn,
                log::Level::Info => host::Level::Info,
                log::Level::Debug | log::Level::Trace => host::Level::Debug,
            };
            host::log(level, &record.args().to_string());
        }

        fn flush(&self) {}
    }

    if cfg!(target_family = "wasm") && log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
        std::panic::set_hook(Box::new(move |panic| {
            let place = panic.location().map_or_else(String::new, |location| {
                let file = location.file();
                let file = file.strip_prefix(directory).map_or(file, |file| file.trim_start_matches(['/', '\\']));
                format!(" at {file}:{}", location.line())
            });
            host::aborting(&format!("panicked{place}: {}", panic.payload_as_str().unwrap_or("no message")));
        }));
    }
}
