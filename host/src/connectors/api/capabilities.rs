//! What the engine must know about a type of connector. Nothing outside the registry compares connector names.

/// Properties of a connector type that do not depend on a node's settings. Those that do are in
/// [`SourceProperties`](super::source::SourceProperties) and on [`Sink`](super::sink::Sink).
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectorCapabilities {
    /// The stream of the process that it uses. A server rejects it, and only one source may read stdin.
    pub standard_stream: Option<StandardStream>,
    /// It takes the settings of a Kafka source, so a cluster can divide its input by partition.
    pub reads_kafka_partitions: bool,
    /// Its records have keys, times and headers, so `eddy test` gives it messages as it does a Kafka source.
    pub has_envelopes: bool,
}

impl ConnectorCapabilities {
    pub const NONE: Self = Self { standard_stream: None, reads_kafka_partitions: false, has_envelopes: false };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StandardStream {
    Stdin,
    Stdout,
}
