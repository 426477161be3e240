//! The parts of Google's messages that an append needs, with their field numbers. The generated types would copy
//! each row into a vector of its own, and cannot carry the `column_name` option.

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct AppendRowsRequest {
    #[prost(string, tag = "1")]
    pub write_stream: String,
    #[prost(message, optional, tag = "2")]
    pub offset: Option<i64>,
    #[prost(message, optional, tag = "4")]
    pub proto_rows: Option<ProtoData>,
    #[prost(string, tag = "6")]
    pub trace_id: String,
    #[prost(int32, tag = "8")]
    pub default_missing_value_interpretation: i32,
}

#[derive(Message)]
pub struct ProtoData {
    #[prost(message, optional, tag = "1")]
    pub writer_schema: Option<ProtoSchema>,
    /// An encoded `ProtoRows`.
    #[prost(bytes = "bytes", tag = "2")]
    pub rows: Bytes,
}

#[derive(Message)]
pub struct ProtoSchema {
    #[prost(message, optional, tag = "1")]
    pub proto_descriptor: Option<Descriptor>,
}

#[derive(Clone, Message)]
pub struct Descriptor {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub field: Vec<FieldDescriptor>,
    #[prost(message, repeated, tag = "3")]
    pub nested_type: Vec<Descriptor>,
}

#[derive(Clone, Message)]
pub struct FieldDescriptor {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "3")]
    pub number: i32,
    #[prost(int32, tag = "4")]
    pub label: i32,
    #[prost(int32, tag = "5")]
    pub r#type: i32,
    #[prost(string, optional, tag = "6")]
    pub type_name: Option<String>,
    #[prost(message, optional, tag = "8")]
    pub options: Option<FieldOptions>,
}

#[derive(Clone, Message)]
pub struct FieldOptions {
    /// From google/cloud/bigquery/storage/v1/annotations.proto.
    #[prost(string, tag = "454943157")]
    pub column_name: String,
}
