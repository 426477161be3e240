//! A write stream, and its pending appends.
//!
//! All of a send's batches are pipelined, and the responses arrive in order. A round ends when each has a response or
//! the call fails. The next round repeats those that were not acknowledged.

use std::sync::Arc;

use googleapis_tonic_google_cloud_bigquery_storage_v1::google::cloud::bigquery::storage::v1 as api;
use prost::Message;
use tokio::sync::mpsc;
use tonic::{Code, Status, Streaming};

use self::api::append_rows_request::MissingValueInterpretation;
use self::api::append_rows_response::Response;
use self::api::{AppendRowsResponse, RowError, TableSchema};
use super::client::{Client, is_transient};
use super::layout::Layout;
use super::messages::{AppendRowsRequest, ProtoData, ProtoSchema};
use super::upsert::{Epoch, set_sequence_number};
use crate::connectors::api::sink::WriteBatch;

/// A batch without its rejected rows.
pub struct Append {
    pub write_batch: Arc<WriteBatch>,
    /// The cause of each rejection, by row index.
    pub rejected_rows: std::collections::BTreeMap<usize, String>,
    /// The offset at which exactly these rows were last sent.
    sent_offset: Option<i64>,
    is_acknowledged: bool,
    /// Set if the rows are upserts and deletes.
    epoch: Option<Epoch>,
}

impl Append {
    pub fn new(write_batch: &Arc<WriteBatch>, epoch: Option<Epoch>) -> Self {
        Self {
            write_batch: write_batch.clone(),
            rejected_rows: Default::default(),
            sent_offset: None,
            is_acknowledged: false,
            epoch,
        }
    }

    pub fn is_pending(&self) -> bool {
        !self.is_acknowledged && self.count_rows() > 0
    }

    pub fn reset(&mut self) {
        (self.sent_offset, self.is_acknowledged) = (None, false);
    }

    fn count_rows(&self) -> i64 {
        (self.write_batch.rows.len() - self.rejected_rows.len()) as i64
    }

    fn iter_remaining_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.write_batch.rows.len()).filter(|row| !self.rejected_rows.contains_key(row))
    }

    fn encode_rows(&self) -> bytes::Bytes {
        if self.rejected_rows.is_empty() && self.epoch.is_none() {
            return self.write_batch.share_rows(0..self.write_batch.rows.len());
        }
        let mut rows = Vec::with_capacity(self.write_batch.rows.data().len());
        for row_index in self.iter_remaining_rows() {
            rows.extend_from_slice(self.write_batch.rows.get(row_index));
            if let Some(epoch) = self.epoch {
                set_sequence_number(epoch, self.write_batch.number, row_index, &mut rows);
            }
        }
        rows.into()
    }

    fn reject_rows(&mut self, errors: Vec<RowError>) -> Result<(), Status> {
        let remaining_rows: Vec<_> = self.iter_remaining_rows().collect();
        for RowError { index, message, .. } in errors {
            let row = usize::try_from(index).ok().and_then(|index| remaining_rows.get(index));
            let row = row.ok_or_else(|| {
                Status::data_loss(format!("the service rejected row {index} of {}", remaining_rows.len()))
            })?;
            self.rejected_rows.insert(*row, format!("BigQuery rejected the row: {message}"));
        }
        self.sent_offset = None;
        Ok(())
    }
}

struct Call {
    requests: mpsc::UnboundedSender<AppendRowsRequest>,
    responses: Streaming<AppendRowsResponse>,
    /// The layout in its first request's descriptor.
    layout: Arc<Layout>,
}

pub struct Stream {
    pub name: String,
    /// How many rows it has acknowledged. `None` for the default stream, which has no offsets.
    pub length: Option<i64>,
    /// The table's schema, if the service has reported a change.
    pub new_schema: Option<TableSchema>,
    call: Option<Call>,
}

impl Stream {
    pub fn new(name: String, length: Option<i64>) -> Self {
        Self { name, length, new_schema: None, call: None }
    }

    /// Sends the pending appends. On success, the first of them is acknowledged or has new rejected rows.
    pub async fn send_round(
        &mut self,
        client: &Client,
        layout: Arc<Layout>,
        appends: &mut [Append],
    ) -> Result<(), Status> {
        let mut pending: Vec<_> = appends.iter_mut().filter(|append| append.is_pending()).collect();
        let (mut requests, mut repeats, mut offset) = (Vec::new(), Vec::new(), self.length);
        for append in &mut pending {
            requests.push(self.build_request(append, offset));
            repeats.push(offset.is_some() && std::mem::replace(&mut append.sent_offset, offset) == offset);
            offset = offset.map(|offset| offset + append.count_rows());
        }
        // The call is dropped after any failure, so that a late response is not matched to another request.
        let mut call = self.send_requests(client, layout, requests).await?;
        let (mut has_gap, mut failure) = (false, None);
        for (append, is_repeat) in pending.into_iter().zip(repeats) {
            let response = client.run_with_timeout(call.responses.message()).await?;
            let response = response.ok_or_else(|| Status::unavailable("the service ended the call"))?;
            self.new_schema = response.updated_schema.or(self.new_schema.take());
            let error = match response.response {
                Some(Response::AppendResult(_)) => None,
                Some(Response::Error(error)) => {
                    Some(Status::with_details(Code::from(error.code), &error.message, error.encode_to_vec().into()))
                }
                None => Some(Status::internal("the response has neither a result nor an error")),
            };
            if !response.row_errors.is_empty() {
                append.reject_rows(response.row_errors)?;
            } else if has_gap {
                // Its offset assumed that the earlier appends succeeded.
                continue;
            } else if let Some(error) = error.filter(|error| !(is_repeat && error.code() == Code::AlreadyExists)) {
                if !is_transient(&error) {
                    return Err(error);
                }
                failure = Some(error);
            } else {
                append.is_acknowledged = true;
                self.length = self.length.map(|length| length + append.count_rows());
                continue;
            }
            has_gap = self.length.is_some();
        }
        failure.map_or(Ok(()), Err).map(|()| self.call = Some(call))
    }

    fn build_request(&self, append: &Append, offset: Option<i64>) -> AppendRowsRequest {
        AppendRowsRequest {
            write_stream: self.name.clone(),
            offset,
            proto_rows: Some(ProtoData { writer_schema: None, rows: append.encode_rows() }),
            trace_id: concat!("eddy:", env!("CARGO_PKG_VERSION")).to_owned(),
            default_missing_value_interpretation: MissingValueInterpretation::DefaultValue.into(),
        }
    }

    /// Sends the requests on the open call, or on a new one if there is none for this layout.
    async fn send_requests(
        &mut self,
        client: &Client,
        layout: Arc<Layout>,
        mut batch: Vec<AppendRowsRequest>,
    ) -> Result<Call, Status> {
        // If the call has ended, its response stream has the error.
        let send =
            |batch: Vec<_>, to: &mpsc::UnboundedSender<_>| batch.into_iter().for_each(|request| _ = to.send(request));
        if let Some(call) = self.call.take().filter(|call| Arc::ptr_eq(&call.layout, &layout)) {
            send(batch, &call.requests);
            return Ok(call);
        }
        if let Some(first) = batch.first_mut().and_then(|request| request.proto_rows.as_mut()) {
            first.writer_schema = Some(ProtoSchema { proto_descriptor: Some(layout.build_descriptor()) });
        }
        let (requests, receiver) = mpsc::unbounded_channel();
        send(batch, &requests);
        Ok(Call { responses: client.append_rows(&self.name, receiver).await?, requests, layout })
    }
}
