//! Maps PostgreSQL's types to the kinds of value that Eddy reads and writes.

use tokio_postgres::types::Type;

use crate::connectors::table::Kind;

pub fn get_column_kind(type_id: u32) -> Kind {
    match Type::from_oid(type_id).unwrap_or(Type::UNKNOWN) {
        Type::BOOL => Kind::Bool,
        Type::INT2 | Type::INT4 | Type::INT8 => Kind::Integer,
        Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC => Kind::Decimal,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR => Kind::Text,
        Type::BYTEA => Kind::Bytes,
        Type::TIMESTAMPTZ => Kind::Timestamp,
        Type::TIMESTAMP => Kind::DateTime,
        Type::DATE => Kind::Date,
        Type::JSON | Type::JSONB => Kind::Json,
        _ => Kind::Other,
    }
}
