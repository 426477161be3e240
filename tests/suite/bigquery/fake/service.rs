//! Streams, offsets and flushes.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use googleapis_tonic_google_cloud_bigquery_storage_v1::google::rpc;
use prost::Message;
use serde_json::Value;
use tonic::{Code, Status};

use super::api::append_rows_request::Rows;
use super::api::append_rows_response::{AppendResult, Response};
use super::api::{self, AppendRowsRequest, AppendRowsResponse, RowError, TableSchema, WriteStream, write_stream};
use super::rows::Reader;
use super::{Call, Fault};

const TABLE_PATH: &str = "projects/project/datasets/dataset/tables/table";

pub struct State {
    pub schema: TableSchema,
    pub streams: HashMap<String, Stream>,
    pub visible: Vec<Value>,
    pub visible_count: usize,
    pub only_counts: bool,
    pub calls: Vec<Call>,
    pub hung: usize,
    pub token: Option<String>,
    pub faults: Box<dyn FnMut(&Call) -> Fault + Send>,
    pub is_bad: Box<dyn Fn(&Value) -> bool + Send>,
    pub idle: Arc<tokio::sync::Notify>,
    wants_token: bool,
}

#[derive(Default)]
pub struct Stream {
    pub length: usize,
    pub flushed: usize,
    pub unflushed: Vec<Value>,
}

/// One call.
pub struct Session {
    head: http::request::Parts,
    /// What its first append said, and the schema that it was last told of.
    appending: Option<(String, Reader, TableSchema)>,
}

pub enum Answer {
    Message(Vec<u8>),
    End(Status),
    Cut,
    Hang,
}

type Effect<'a> = Box<dyn FnOnce(&mut State, Fault) -> Result<Vec<u8>, Status> + 'a>;

impl Session {
    pub fn new(head: http::request::Parts) -> Self {
        Self { head, appending: None }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    fn check_route(&self, field: &str, value: &str) -> Result<(), Status> {
        let route = percent_encoding::percent_decode_str(self.header("x-goog-request-params").unwrap_or_default());
        require(route.decode_utf8_lossy() == format!("{field}={value}"), "x-goog-request-params is wrong")?;
        match value.split("/streams/").next() == Some(TABLE_PATH) {
            true => Ok(()),
            false => Err(Status::permission_denied(format!("Permission 'TABLES_UPDATE_DATA' denied on '{value}'"))),
        }
    }
}

pub fn require(holds: bool, otherwise: &str) -> Result<(), Status> {
    if holds { Ok(()) } else { Err(Status::invalid_argument(otherwise)) }
}

fn decode<T: Message + Default>(message: &Bytes) -> Result<T, Status> {
    T::decode(message.clone()).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn error_reply(code: Code, message: &str) -> AppendRowsResponse {
    let error = rpc::Status { code: code.into(), message: message.to_owned(), details: Vec::new() };
    AppendRowsResponse { response: Some(Response::Error(error)), ..AppendRowsResponse::default() }
}

fn create_schema_mismatch() -> rpc::Status {
    let code = api::storage_error::StorageErrorCode::SchemaMismatchExtraFields.into();
    let detail = prost_types::Any {
        type_url: "type.googleapis.com/google.cloud.bigquery.storage.v1.StorageError".to_owned(),
        value: api::StorageError { code, ..Default::default() }.encode_to_vec(),
    };
    let message = "Input schema has more fields than BigQuery schema".to_owned();
    rpc::Status { code: Code::InvalidArgument.into(), message, details: vec![detail] }
}

impl State {
    pub fn new(schema: TableSchema, wants_token: bool) -> Self {
        let (streams, visible, visible_count, only_counts, calls, hung, token, idle) = Default::default();
        let (faults, is_bad) = (Box::new(|_: &Call| Fault::None), Box::new(|_: &Value| false));
        Self {
            schema,
            streams,
            visible,
            visible_count,
            only_counts,
            calls,
            hung,
            token,
            faults,
            is_bad,
            idle,
            wants_token,
        }
    }

    pub fn answer(&mut self, session: &mut Session, message: Bytes) -> Answer {
        self.token = session.header("authorization").map(str::to_owned);
        if self.token.is_some() != self.wants_token {
            return Answer::End(Status::unauthenticated("a token is missing, or has been sent with no TLS"));
        }
        let (call, effect) = match self.read(session, message) {
            Ok(read) => read,
            Err(status) => return Answer::End(status),
        };
        let fault = (self.faults)(&call);
        self.calls.push(call);
        self.hung += usize::from(matches!(fault, Fault::HangBefore | Fault::HangAfter));
        let outcome = match fault {
            Fault::Fail(code) => Err(Status::new(code, "injected")),
            Fault::FailInReply(code) => Ok(error_reply(code, "injected").encode_to_vec()),
            Fault::SchemaMismatch => {
                let status = create_schema_mismatch();
                Err(Status::with_details(Code::InvalidArgument, &status.message, status.encode_to_vec().into()))
            }
            Fault::SchemaMismatchInReply => {
                let response = Some(Response::Error(create_schema_mismatch()));
                Ok(AppendRowsResponse { response, ..AppendRowsResponse::default() }.encode_to_vec())
            }
            Fault::HangBefore => return Answer::Hang,
            _ => effect(self, fault),
        };
        match fault {
            Fault::CutAfter => Answer::Cut,
            Fault::HangAfter => Answer::Hang,
            _ => outcome.map_or_else(Answer::End, Answer::Message),
        }
    }

    fn read<'a>(&self, session: &'a mut Session, message: Bytes) -> Result<(Call, Effect<'a>), Status> {
        let path = session.head.uri.path().to_owned();
        Ok(match path.strip_prefix("/google.cloud.bigquery.storage.v1.BigQueryWrite/") {
            Some("CreateWriteStream") => {
                let api::CreateWriteStreamRequest { parent, write_stream } = decode(&message)?;
                session.check_route("parent", &parent)?;
                require(write_stream.unwrap_or_default().r#type() == write_stream::Type::Buffered, "not BUFFERED")?;
                (Call::Create, Box::new(|state, _| Ok(state.create().encode_to_vec())))
            }
            Some("GetWriteStream") => {
                let request: api::GetWriteStreamRequest = decode(&message)?;
                session.check_route("name", &request.name)?;
                let table_schema = (request.view() == api::WriteStreamView::Full).then(|| self.schema.clone());
                let stream = WriteStream { name: request.name, table_schema, ..WriteStream::default() };
                (Call::Get, Box::new(move |_, _| Ok(stream.encode_to_vec())))
            }
            Some("FlushRows") => {
                let request: api::FlushRowsRequest = decode(&message)?;
                session.check_route("write_stream", &request.write_stream)?;
                (Call::Flush, Box::new(|state, fault| Ok(state.flush(request, fault)?.encode_to_vec())))
            }
            Some("AppendRows") => {
                let request: AppendRowsRequest = decode(&message)?;
                let Some(Rows::ProtoRows(data)) = request.rows else { return Err(Status::invalid_argument("no rows")) };
                if session.appending.is_none() {
                    session.check_route("write_stream", &request.write_stream)?;
                    let mut schema = self.schema.clone();
                    if request.write_stream.ends_with("/_default") {
                        let describe_text = |name| serde_json::json!({ "name": name, "type": "STRING" });
                        let pseudocolumns = ["_CHANGE_TYPE", "_CHANGE_SEQUENCE_NUMBER"].map(describe_text);
                        schema.fields.extend(super::rows::schema(&pseudocolumns.into()).fields);
                    }
                    let reader = Reader::new(data.writer_schema, &message, &schema)?;
                    session.appending = Some((request.write_stream.clone(), reader, self.schema.clone()));
                }
                let (stream, reader, known) = session.appending.as_mut().unwrap();
                require([&**stream, ""].contains(&&*request.write_stream), "a call is for one stream")?;
                let rows = data.rows.unwrap_or_default().serialized_rows;
                require(!rows.is_empty(), "Rows must be specified")?;
                let call = Call::Append { stream: stream.clone(), offset: request.offset, bytes: message.len() };
                let append = move |state: &mut State, fault| {
                    let mut reply = state.append(stream, request.offset, &rows, reader)?;
                    if fault == Fault::LongRowErrors {
                        reply.row_errors.iter_mut().for_each(|error| error.message = "x".repeat(1 << 20));
                    }
                    if *known != state.schema {
                        (*known, reply.updated_schema) = (state.schema.clone(), Some(state.schema.clone()));
                    }
                    Ok(reply.encode_to_vec())
                };
                (call, Box::new(append))
            }
            // FinalizeWriteStream above all: a finalized stream cannot be flushed again after a crash.
            _ => return Err(Status::unimplemented(path)),
        })
    }

    fn create(&mut self) -> WriteStream {
        let name = format!("{TABLE_PATH}/streams/s{:016x}", fastrand::u64(..));
        self.streams.insert(name.clone(), Stream::default());
        WriteStream { name, table_schema: Some(self.schema.clone()), ..WriteStream::default() }
    }

    fn stream(&mut self, name: &str) -> Result<&mut Stream, Status> {
        self.streams.get_mut(name).ok_or_else(|| Status::not_found("Requested entity was not found"))
    }

    fn append(
        &mut self,
        name: &str,
        offset: Option<i64>,
        encoded: &[Vec<u8>],
        reader: &Reader,
    ) -> Result<AppendRowsResponse, Status> {
        let is_default = name.ends_with("/_default");
        require(offset.is_none() == is_default, "offsets are for buffered streams, and all their appends")?;
        if let Some(offset) = offset {
            match offset.cmp(&(self.stream(name)?.length as i64)) {
                std::cmp::Ordering::Less => {
                    return Ok(error_reply(Code::AlreadyExists, "The offset is within the stream"));
                }
                std::cmp::Ordering::Greater => {
                    return Ok(error_reply(Code::OutOfRange, "The offset is beyond the stream"));
                }
                std::cmp::Ordering::Equal => {}
            }
        }
        let (mut rows, mut row_errors) = (Vec::new(), Vec::new());
        for (row, index) in encoded.iter().zip(0..).filter(|_| !self.only_counts) {
            match reader.read(row) {
                Ok(row) if (self.is_bad)(&row) => {
                    row_errors.push(RowError { index, code: 1, message: "a bad value".into() })
                }
                Ok(row) => rows.push(row),
                Err(message) => row_errors.push(RowError { index, code: 1, message }),
            }
        }
        if !row_errors.is_empty() {
            // Nothing promises that the list is whole.
            row_errors.truncate(20);
            return Ok(AppendRowsResponse { row_errors, ..error_reply(Code::InvalidArgument, "Errors found in rows") });
        }
        if is_default {
            self.visible_count += encoded.len();
            self.visible.append(&mut rows);
        } else {
            let stream = self.stream(name)?;
            stream.length += encoded.len();
            stream.unflushed.append(&mut rows);
        }
        let response = Some(Response::AppendResult(AppendResult { offset }));
        Ok(AppendRowsResponse { response, ..AppendRowsResponse::default() })
    }

    fn flush(&mut self, request: api::FlushRowsRequest, fault: Fault) -> Result<api::FlushRowsResponse, Status> {
        let stream = self.stream(&request.write_stream)?;
        let offset = request.offset.unwrap_or(-1) - i64::from(fault == Fault::PartialFlush);
        if fault == Fault::LoseRowBeforeFlush && stream.unflushed.pop().is_some() {
            stream.length -= 1;
        }
        if !(0..stream.length as i64).contains(&offset) {
            return Err(Status::out_of_range(format!("Offset {offset} is beyond the end of the stream")));
        }
        let count = (offset as usize + 1).saturating_sub(stream.flushed);
        if count == 0 && fault != Fault::AcceptRepeatedFlush {
            return Err(Status::already_exists("The offset is already flushed"));
        }
        stream.flushed += count;
        let mut rows: Vec<_> = stream.unflushed.drain(..count.min(stream.unflushed.len())).collect();
        self.visible_count += count;
        self.visible.append(&mut rows);
        Ok(api::FlushRowsResponse { offset })
    }
}
