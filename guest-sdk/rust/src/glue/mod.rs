//! What the macros' output calls: the contract's batches, turned into one call for each row. Not a public API.
//!
//! Each role has a trait for one row, which `#[plugin]` implements, and a driver for a batch.

pub mod aggregate;
#[cfg(target_family = "wasm")]
mod allocator;
mod chain;
mod column;
mod component;
pub mod convert;
pub mod lookup;
mod manifest;
pub mod process;
mod row;
pub mod schema;
mod sink;
pub mod wire;

pub use component::{Component, Definition, Opened, Plugin};
pub use manifest::{Manifest, Outputs, Port};
pub use row::{Extra, FromRow, Row};
pub use sink::Sink;

pub use crate::collections::Collection;

#[allow(clippy::missing_safety_doc, reason = "generated")]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "chained-plugin",
        pub_export_macro: true,
        export_macro_name: "export_plugin",
        runtime_path: "::wit_bindgen::rt",
        additional_derives: [PartialEq],
    });
}

use bindings::eddy::plugin::types;
use bindings::exports::eddy::plugin as exports;

/// The error is one row's failure, as the user will read it.
pub type Fallible<T = ()> = Result<T, String>;

/// The alternate form gives the whole chain of an `anyhow` error.
#[cold]
pub fn message(error: impl std::fmt::Display) -> String {
    format!("{error:#}")
}
