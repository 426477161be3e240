//! One type for each kind of index, so that using one kind for another does not compile.

use index_vec::define_index_type;

define_index_type! {
    /// A node of a job, in the order of its tables.
    pub struct NodeId = u32;
    DISPLAY_FORMAT = "{}";
    DEFAULT = NodeId::from_raw_unchecked(0);
}

define_index_type! {
    /// An output port of a plan, or a port that a keyed stage adds after those.
    pub struct PortId = u32;
}

define_index_type! {
    /// A stage of a plan.
    pub struct StageIndex = u32;
}

define_index_type! {
    /// A step of a plan's schedule.
    pub struct StepIndex = u32;
}

define_index_type! {
    /// An operator of a keyed stage.
    pub struct OperatorIndex = u32;
}

define_index_type! {
    /// One of the keys that a shard is processing in the current micro-batch.
    pub struct KeyIndex = u32;
    DISABLE_MAX_INDEX_CHECK = true;
}

define_index_type! {
    /// An event of the current superstep.
    pub struct EventIndex = u32;
    DISABLE_MAX_INDEX_CHECK = true;
}

define_index_type! {
    /// A key or a list of headers in a metadata arena.
    pub struct CellIndex = u32;
    DISABLE_MAX_INDEX_CHECK = true;
}

define_index_type! {
    /// A collection of entries that is open in the current micro-batch.
    pub struct CollectionIndex = u32;
    DISABLE_MAX_INDEX_CHECK = true;
}
