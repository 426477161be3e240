//! Tests of the `eddy` binary, with real plugins and real services. `tests/run` installs what they need.

mod harness;
mod services;

mod aggregates;
mod bigquery;
mod buffers;
mod checks;
mod cluster;
mod conformance;
mod crashes;
mod data_lake;
mod docs;
mod duckdb;
mod event_time;
mod expressions;
mod feedback;
mod files;
mod http_sink;
mod jobs_tested;
mod joins;
mod kafka;
mod lookups;
mod mqtt;
mod network_sources;
mod postgres_sink;
mod postgres_source;
mod reruns;
mod sandbox;
mod savepoints;
mod scaffold;
mod scripts;
mod server;
mod simulation;
mod state;
mod stored;
mod windows;
