//! Rows for a database's table. A record's fields go to columns by name, and are read as plugins' fields are.

#[cfg(all(test, feature = "kafka"))]
mod agreement_tests;
mod columns;
mod mapping;
mod type_check;
pub mod value;

pub use self::columns::{Columns, Kind, TableColumn};
pub use self::mapping::{Mapping, MappingSettings};
