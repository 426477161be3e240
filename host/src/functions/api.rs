//! One trait for each role that a function can have. Steps call functions only through these, in batches of rows.
//! `wit/plugin.wit` defines what each call means.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::plan::{Binding, ChainedLoop};
use crate::record::{Column, Micros};

pub trait ConvertFunctions {
    fn convert(&mut self, binding: &Binding, input: &Records) -> Result<Outputs, Fault>;
}

pub trait TriggerFunctions {
    fn test(&mut self, binding: &Binding, input: &Records) -> Result<TriggerResults, Fault>;
}

pub trait ProcessFunctions {
    /// `entries` is `None` for a function with no collections.
    fn process(
        &mut self,
        binding: &Binding,
        events: &Events,
        entries: Option<&mut dyn EntryAccess>,
    ) -> Result<Changes, Fault>;

    /// Returns the changes, in which no row has failed, and the count of controls. `None` if the loop must run unchained.
    fn run_chain(
        &mut self,
        chain: &ChainedLoop,
        events: &Events,
        entries: Option<&mut dyn EntryAccess>,
    ) -> Result<Option<(Changes, usize)>, Fault>;

    /// Returns the new broadcast state.
    fn update_broadcast_state(
        &mut self,
        binding: &Binding,
        handler: usize,
        shared: &[u8],
        input: &Records,
    ) -> Result<Vec<u8>, Fault>;
}

/// The per-entry state of the keys of one call. Writes apply at once, and the caller rolls back those that it does not
/// commit. An error is a failure of the store, never of a row.
pub trait EntryAccess {
    fn get(&mut self, address: CollectionAddress, key: &[u8]) -> anyhow::Result<Option<Vec<u8>>>;
    /// Returns true if the entry is new.
    fn put(&mut self, address: CollectionAddress, key: &[u8], value: &[u8]) -> anyhow::Result<bool>;
    /// Returns true if the entry existed.
    fn remove(&mut self, address: CollectionAddress, key: &[u8]) -> anyhow::Result<bool>;
    /// `range` is not empty.
    fn scan(&mut self, address: CollectionAddress, range: ScanRange, visit: EntryVisitor) -> anyhow::Result<()>;
    fn count(&mut self, address: CollectionAddress) -> anyhow::Result<u64>;
    fn clear(&mut self, address: CollectionAddress) -> anyhow::Result<()>;
}

/// Receives an entry's key and value, and returns false to end the scan.
pub type EntryVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

/// A row of the call, which selects the key, and an index into the function's collections. Both are in range.
#[derive(Clone, Copy)]
pub struct CollectionAddress {
    pub row: usize,
    pub collection: usize,
}

/// The entries with `start <= key < end`.
#[derive(Clone, Copy, Default)]
pub struct ScanRange<'a> {
    pub start: &'a [u8],
    pub end: Option<&'a [u8]>,
    pub is_reverse: bool,
}

impl ScanRange<'_> {
    pub fn is_empty(&self) -> bool {
        self.end.is_some_and(|end| end <= self.start)
    }
}

pub trait LookupFunctions {
    /// Starts a lookup for each row or, with `replies`, resumes it.
    fn look_up(&mut self, binding: &Binding, input: &Records, replies: Option<&[Reply]>) -> Result<Actions, Fault>;
}

pub trait AggregateFunctions {
    /// Adds each row to the accumulator at its index in `slots`, and returns all the accumulators.
    fn add(
        &mut self,
        binding: &Binding,
        input: &Records,
        slots: &[u32],
        accumulators: &Column,
    ) -> Result<Column, Fault>;

    /// Returns an accumulator for each pair.
    fn merge(&mut self, binding: &Binding, earlier: &Column, later: &Column) -> Result<Column, Fault>;

    fn finish(&mut self, binding: &Binding, input: &Records) -> Result<Outputs, Fault>;
}

/// All of a job's functions, as one worker calls them.
pub trait Functions:
    ConvertFunctions + TriggerFunctions + ProcessFunctions + LookupFunctions + AggregateFunctions
{
}

impl<T> Functions for T where
    T: ConvertFunctions + TriggerFunctions + ProcessFunctions + LookupFunctions + AggregateFunctions
{
}

/// Rows for a call. Values are in the host's format for their port.
pub struct Records<'a> {
    pub values: Cow<'a, Column>,
    pub extra: Vec<(&'static str, Column)>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub row: usize,
    pub cause: String,
}

/// What a call emitted. The columns are of one length, `rows` is ascending and in range, and every port exists.
#[derive(Debug)]
pub struct Outputs {
    /// In the host's format for each row's port.
    pub values: Column,
    pub rows: Vec<u32>,
    /// `None` if all go to the first port.
    pub ports: Option<Vec<u8>>,
    pub keys: Option<Column>,
    pub times: Option<Column>,
    pub headers: Option<Column>,
    pub tombstones: Option<Column>,
    /// Ascending, one at most for each row. The outputs of these rows are to be dropped.
    pub failures: Vec<Failure>,
}

impl Outputs {
    /// The port of the output at `index`, or `None` for a tombstone.
    pub fn get_value_port(&self, index: usize) -> Option<usize> {
        let is_tombstone = self.tombstones.as_ref().is_some_and(|cells| !cells.get(index).is_empty());
        (!is_tombstone).then(|| self.ports.as_ref().map_or(0, |ports| ports[index] as usize))
    }

    /// Restores the invariant of `failures` after some were appended. A row keeps its first failure.
    pub fn sort_failures(&mut self) {
        self.failures.sort_by_key(|failure| failure.row);
        self.failures.dedup_by_key(|failure| failure.row);
    }
}

/// Why a call gave no usable result.
#[derive(Debug)]
pub enum Fault {
    /// It trapped or broke the contract, and its instance is gone.
    Trap { cause: String, was_fresh: bool, timed_out: bool },
    /// These rows failed, and may have partly modified state that other rows of the call share.
    RowsFailed(Vec<Failure>),
    /// No row caused it. The job stops.
    Fatal(anyhow::Error),
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Fatal(error)
    }
}

pub struct TriggerResults {
    /// Strictly ascending.
    pub fired: Vec<u32>,
    pub failures: Vec<Failure>,
}

pub struct Events<'a> {
    pub records: Records<'a>,
    pub kinds: &'a [u8],
    pub slots: &'a [u32],
    pub states: &'a Column,
    pub shared: Option<&'a Arc<[u8]>>,
}

impl Events<'_> {
    pub const RECORD: u8 = 0;
    pub const FIRST_CONTROL: u8 = 3;
    pub const REPORT: u8 = 0x80;
}

/// The discriminants are those of the event kinds in `wit/plugin.wit`, and are stored in checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
#[repr(u8)]
pub enum TimerKind {
    EventTime = 1,
    ProcessingTime = 2,
}

impl From<TimerKind> for u8 {
    fn from(kind: TimerKind) -> Self {
        kind as u8
    }
}

impl TryFrom<u8> for TimerKind {
    type Error = &'static str;

    fn try_from(kind: u8) -> Result<Self, Self::Error> {
        [Self::EventTime, Self::ProcessingTime]
            .into_iter()
            .find(|&known| known as u8 == kind)
            .ok_or("unknown timer kind")
    }
}

pub struct Changes {
    pub outputs: Outputs,
    pub states: Column,
    pub state_rows: Vec<u32>,
    pub timers: Vec<Timer>,
}

pub struct Reply {
    pub outcome: Outcome,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    /// When found, in the host's format for the function's `reply` port.
    pub body: Vec<u8>,
    pub memo: Vec<u8>,
}

pub struct Actions {
    pub outputs: Outputs,
    /// One at most for each row, ascending.
    pub requests: Vec<Request>,
}

/// Sets or cancels a timer for the key of `row`.
#[derive(Clone, Copy)]
pub struct Timer {
    pub row: u32,
    pub kind: TimerKind,
    pub time: Micros,
    pub cancel: bool,
}

pub struct Request {
    pub row: u32,
    /// The HTTP method or the Redis command. Empty for SQL.
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The Redis command's arguments, or the statement's parameters.
    pub arguments: Vec<Option<Vec<u8>>>,
    /// Comes back in the reply.
    pub memo: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Found,
    Missing,
    TimedOut,
    Failed,
}
