//! Sends a step's requests to a batch endpoint, and gives each the result that it would have had alone.
//!
//! A failure that one key may have caused splits the batch. A slow batch is hedged with a request for each key. Only the
//! step's `capacity` limits concurrency, so a slow key delays no other batch.

use std::borrow::Cow;
use std::sync::{Arc, Once};
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use futures_util::future::{BoxFuture, join_all};
use http::StatusCode;
use indexmap::IndexMap;
use tokio::task::JoinSet;

use super::batch_response::KeyResult;
use super::batch_settings::BatchEndpoint;
use super::{HttpBackend, classify_transport_error};
use crate::connectors::api::context::ConnectorContext;
use crate::connectors::api::lookup::batch_queue::{
    BatchBackend, BatchQueue, QueuedRequest, complete_requests, fail_requests, wait_until_all_cancelled,
};
use crate::connectors::api::lookup::{Backend, LookupError, LookupResponse, LookupResult, Service};
use crate::connectors::http::client::HttpService;
use crate::io::http_client::HttpResponse;

/// How many parts a failed batch is split into.
const SPLIT_COUNT: usize = 4;

#[derive(Clone)]
pub struct BatchService {
    pub node: String,
    pub service: HttpService,
    pub endpoint: Arc<BatchEndpoint>,
    pub timeout: Duration,
}

impl Service for BatchService {
    fn open(&self, context: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        let sender = Arc::new(BatchSender {
            node: self.node.clone(),
            backend: HttpBackend::open(&self.service, context)?,
            endpoint: self.endpoint.clone(),
            hedging_delay: self.timeout / 2,
            mismatch_warning: Once::new(),
        });
        Ok(BatchBackend::start(1, context, |queue| sender.clone().dispatch_batches(queue)))
    }
}

struct BatchSender {
    node: String,
    backend: HttpBackend,
    endpoint: Arc<BatchEndpoint>,
    hedging_delay: Duration,
    mismatch_warning: Once,
}

/// The failure of a whole batch.
enum BatchFailure {
    /// It applies to every key.
    Service(LookupError),
    /// One key may have caused it. If the batch has only one key, this is its result.
    AnyKey(LookupResult),
}

impl From<LookupError> for BatchFailure {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::Outage { .. }
            | LookupError::Fatal(_)
            | LookupError::Transient { retry_after: Some(_), .. }
            | LookupError::Unavailable { retry_after: Some(_), .. } => Self::Service(error),
            _ => Self::AnyKey(Err(error)),
        }
    }
}

impl BatchSender {
    async fn dispatch_batches(self: Arc<Self>, queue: Arc<BatchQueue>) {
        let (mut tasks, BatchEndpoint { max_keys, max_delay, .. }) = (JoinSet::new(), &*self.endpoint);
        loop {
            queue.wait_for_requests(*max_keys, *max_delay).await;
            // Only requests with equal headers can share a batch.
            let mut batch = queue.try_take_batch(*max_keys);
            let mut batches = IndexMap::<_, Vec<_>>::new();
            for queued in batch.extract_if(.., |queued| !queued.request.headers.is_empty()) {
                batches.entry(queued.request.headers.clone()).or_default().push(queued);
            }
            for batch in batches.into_values().chain([batch]).filter(|batch| !batch.is_empty()) {
                tasks.spawn(self.clone().send_requests(batch));
            }
            while tasks.try_join_next().is_some() {}
            tokio::task::consume_budget().await;
        }
    }

    async fn send_requests(self: Arc<Self>, mut batch: Vec<QueuedRequest>) {
        let BatchEndpoint { pattern, request: format, .. } = &*self.endpoint;
        let can_batch = |queued: &QueuedRequest| {
            pattern.extract_key(&queued.request).is_some_and(|key| format.can_encode_key(&key))
        };
        let unmatched: Vec<_> = batch.extract_if(.., |queued| !can_batch(queued)).collect();
        let keys: Vec<_> = batch.iter().filter_map(|queued| pattern.extract_key(&queued.request)).collect();
        let send_matched = async {
            let send_hedges = async {
                tokio::time::sleep(self.hedging_delay).await;
                self.send_in_parts(&batch, &keys, 1).await;
            };
            tokio::select! {
                biased;
                () = wait_until_all_cancelled(&batch) => {}
                () = self.send_batch(&batch, &keys) => {}
                () = send_hedges, if batch.len() > 1 => {}
            }
        };
        tokio::join!(send_matched, join_all(unmatched.iter().map(|queued| self.send_unmatched(queued))));
    }

    async fn send_unmatched(&self, queued: &QueuedRequest) {
        self.mismatch_warning.call_once(|| {
            tracing::warn!("{}: requests that do not match `batch.match` are sent individually", self.node);
        });
        let requests = std::slice::from_ref(queued);
        tokio::select! {
            result = self.backend.send_request(&queued.request) => complete_requests(requests, [result]),
            () = wait_until_all_cancelled(requests) => {}
        }
    }

    /// Boxed, because it is recursive.
    fn send_in_parts<'a>(
        &'a self,
        batch: &'a [QueuedRequest],
        keys: &'a [Cow<'a, str>],
        part_size: usize,
    ) -> BoxFuture<'a, ()> {
        let parts = batch.chunks(part_size).zip(keys.chunks(part_size));
        Box::pin(async move { _ = join_all(parts.map(|(batch, keys)| self.send_batch(batch, keys))).await })
    }

    /// Completes every request of `batch`, whose keys are `keys`.
    async fn send_batch(&self, batch: &[QueuedRequest], keys: &[Cow<'_, str>]) {
        match self.fetch_results(&batch[0].request.headers, keys).await {
            Ok(results) => complete_requests(batch, results),
            Err(BatchFailure::Service(error)) => fail_requests(batch, error),
            Err(BatchFailure::AnyKey(result)) if batch.len() == 1 => complete_requests(batch, [result]),
            Err(BatchFailure::AnyKey(_)) => self.send_in_parts(batch, keys, batch.len().div_ceil(SPLIT_COUNT)).await,
        }
    }

    /// Makes one HTTP request, and returns a result for each of `keys`.
    async fn fetch_results(
        &self,
        headers: &[(String, String)],
        keys: &[Cow<'_, str>],
    ) -> Result<Vec<LookupResult>, BatchFailure> {
        let (endpoint, client) = (&*self.endpoint, &self.backend.client);
        let has_path_key = endpoint.pattern.has_path_key();
        let (mut distinct_keys, mut key_indices) = (Vec::with_capacity(keys.len()), HashMap::with_capacity(keys.len()));
        let mut result_indices = Vec::with_capacity(keys.len());
        for key in keys {
            let next_index = distinct_keys.len();
            // A request with a body may have a side effect, so equal ones are not merged.
            let index =
                if has_path_key { *key_indices.entry(key.as_bytes()).or_insert(next_index) } else { next_index };
            distinct_keys.extend((index == next_index).then_some(&**key));
            result_indices.push(index);
        }

        let (path, body) =
            (endpoint.request.encode_path(&distinct_keys), endpoint.request.encode_body(&distinct_keys, !has_path_key));
        let mut headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        headers.retain(|(name, _)| !name.eq_ignore_ascii_case("content-type"));
        headers.extend((!body.is_empty()).then_some(("content-type", "application/json")));
        let request = client.build_request(&endpoint.request.method, &path, headers, body.into());
        let response = client.send(request.map_err(LookupError::Invalid)?).await.map_err(classify_transport_error)?;

        if !response.status.is_success() || response.is_too_large || response.decoding_error.is_some() {
            let is_unavailable = response.status == StatusCode::SERVICE_UNAVAILABLE;
            return Err(match self.backend.classify_response(response, &endpoint.request.method) {
                // Splitting would multiply the load on an overloaded service.
                Err(error) if is_unavailable => BatchFailure::Service(error),
                Err(error) => error.into(),
                Ok(missing) => BatchFailure::AnyKey(Ok(missing)),
            });
        }
        let results = endpoint.response.decode_results(&response.body, distinct_keys.len(), &key_indices);
        let results = results
            .map_err(|cause| LookupError::Rejected(format!("{cause}; {}", client.describe_response(&response))))?;
        Ok(result_indices.into_iter().map(|index| self.convert_result(results[index], &response)).collect())
    }

    fn convert_result(&self, result: KeyResult, batch_response: &HttpResponse) -> LookupResult {
        let create_response =
            |status: StatusCode, body| Ok(LookupResponse { status: status.as_u16(), headers: Vec::new(), body });
        match result {
            KeyResult::Found(status, json) => create_response(status, Some(json.to_vec())),
            KeyResult::Missing => create_response(StatusCode::NOT_FOUND, None),
            KeyResult::Malformed(cause) => Err(LookupError::Rejected(cause.to_owned())),
            KeyResult::Failed(status, json) => {
                let (headers, body) = (batch_response.headers.clone(), json.to_vec());
                let response = HttpResponse { status, headers, body, is_too_large: false, decoding_error: None };
                if status.is_success() {
                    let description = self.backend.client.describe_response(&response);
                    return Err(LookupError::Rejected(format!(
                        "the result has an error (batch.error_field); {description}"
                    )));
                }
                self.backend.classify_response(response, &self.endpoint.request.method)
            }
        }
    }
}
