//! Lookups in PostgreSQL. A batch is one statement, which runs the job's query for each set of parameters.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::types::{ToSql, Type};

use super::client::{PostgresClient, PostgresConnection, PostgresError, PostgresService, PostgresSettings};
use super::lookup_query::Query;
use super::lookup_types::{build_select_list, fetch_parameter_types};
use crate::config::Size;
use crate::connectors::api::context::{ConfigContext, ConnectorContext};
use crate::connectors::api::lookup::batch::{BatchError, BatchService, Batcher};
use crate::connectors::api::lookup::{Backend, LookupError, LookupRequest, LookupResponse, Service};
use crate::connectors::api::network::TlsSettings;
use crate::connectors::api::network::default_max_reply;
use crate::connectors::api::secret::SecretSetting;
use crate::io::retry::ConnectorError;
use crate::io::tcp::CONNECT_TIMEOUT;

#[derive(Deserialize, JsonSchema)]
pub struct QuerySettings {
    /// Such as "postgres://user@host:5432/database". TLS is used for any host except the local machine, unless the URL
    /// ends in `?sslmode=disable`.
    url: String,
    /// The password. It overrides one in the URL.
    password: Option<SecretSetting>,
    /// Certificate authorities to trust, and a client certificate.
    tls: Option<TlsSettings>,
    /// One `select`, with `$1`, `$2` and so on for the plugin's arguments.
    query: String,
    /// The shape of the response.
    #[serde(default)]
    rows: Rows,
    /// The maximum number of batches in flight.
    #[serde(default = "default_connections")]
    connections: u8,
    /// The maximum size of a response.
    #[serde(default = "default_max_reply")]
    max_reply: Size,
}

fn default_connections() -> u8 {
    4
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Rows {
    /// The response is the row, as an object. A second row is the record's error.
    #[default]
    One,
    /// The response is an array of the rows.
    All,
}

#[derive(Clone)]
pub struct QueryService {
    server: PostgresService,
    query: Query,
    rows: Rows,
    connections: usize,
    max_reply: Size,
    timeout: Duration,
}

#[derive(Deserialize, JsonSchema)]
struct ServiceField {
    /// Sends queries to PostgreSQL.
    postgres: Option<QuerySettings>,
}

pub fn configure(config_context: &mut ConfigContext, timeout: Duration) -> Option<Arc<dyn Service>> {
    let settings = config_context.take::<ServiceField>()?.postgres?;
    Some(Arc::new(settings.check(config_context, timeout)?))
}

impl QuerySettings {
    fn check(self, config_context: &mut ConfigContext, timeout: Duration) -> Option<QueryService> {
        let Self { url, password, tls, query, rows, connections, max_reply } = self;
        let query = Query::parse(&query).map_err(|problem| _ = config_context.add_error("postgres.query", problem));
        if connections == 0 {
            config_context.add_error("postgres.connections", "this must be at least 1");
        }
        let server = PostgresSettings { url, password, tls }.check(config_context, "postgres")?;
        Some(QueryService { server, query: query.ok()?, rows, connections: connections.into(), max_reply, timeout })
    }
}

impl Service for QueryService {
    fn open(&self, context: &ConnectorContext) -> anyhow::Result<Arc<dyn Backend>> {
        let postgres =
            Postgres { client: self.server.open(context)?, service: self.clone(), history: Mutex::default() };
        Ok(Batcher::start(postgres, self.connections, self.timeout, context))
    }
}

struct Postgres {
    service: QueryService,
    client: PostgresClient,
    history: Mutex<QueryHistory>,
}

/// The evidence for whether an [unattributed](PostgresFault::Unattributed) error is one request's or every request's.
#[derive(Default)]
struct QueryHistory {
    last_successful: Option<Arc<LookupRequest>>,
    /// The first requests that failed before any succeeded, each with its failure count.
    initial_failures: Vec<(Arc<LookupRequest>, usize)>,
}

/// Before any request has succeeded, the job stops when this many have failed and one of them has failed this often.
const MAX_INITIAL_FAILURES: usize = 3;

impl QueryHistory {
    /// Until a request succeeds, a failed one is retried, so that the requests after it can show that the query works.
    fn record_initial_failure(&mut self, request: &Arc<LookupRequest>, cause: &str) -> LookupError {
        let (failures, message) = (&mut self.initial_failures, format!("PostgreSQL answered: {cause}"));
        let is_full = failures.len() == MAX_INITIAL_FAILURES;
        match failures.iter_mut().find(|(failed, _)| Arc::ptr_eq(failed, request)) {
            Some((_, failure_count)) if *failure_count + 1 < MAX_INITIAL_FAILURES => *failure_count += 1,
            Some(_) if is_full => {
                return LookupError::Fatal(anyhow!("`postgres.query` fails for every request: {cause}"));
            }
            Some(_) => return LookupError::Rejected(message),
            None if is_full => {}
            None => failures.push((request.clone(), 1)),
        }
        LookupError::transient(message)
    }
}

impl Postgres {
    async fn run_query(
        &self,
        (connection, batch_sql): &(PostgresConnection, String),
        requests: &[Arc<LookupRequest>],
    ) -> Result<Vec<Result<LookupResponse, LookupError>>, tokio_postgres::Error> {
        let indices: Vec<_> = (0..requests.len() as i32).collect();
        let get_column = |index: usize| -> Vec<_> {
            requests.iter().map(|request| str::from_utf8(request.arguments[index].as_ref()?).ok()).collect()
        };
        let columns: Vec<_> = (0..self.service.query.count_parameters()).map(get_column).collect();
        let mut parameters: Vec<(&(dyn ToSql + Sync), _)> = vec![(&indices, Type::INT4_ARRAY)];
        parameters.extend(columns.iter().map(|column| (column as _, Type::TEXT_ARRAY)));
        let mut results = Vec::new();
        for row in connection.query_typed(batch_sql, &parameters).await? {
            results.push((row.try_get::<_, i32>(0)?, self.build_response(row.try_get(1)?, row.try_get(2)?)));
        }
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Repeats the query for a request that has succeeded, or else for none. If that fails too, `request` is not
    /// the cause of its error.
    async fn attribute_error(
        &self,
        connection: &(PostgresConnection, String),
        request: &Arc<LookupRequest>,
        cause: &str,
    ) -> Result<LookupError, BatchError> {
        let probe = self.history.lock().last_successful.clone();
        match self.run_query(connection, probe.as_slice()).await.map_err(PostgresError::from) {
            Ok(_) if probe.is_none() => Ok(self.history.lock().record_initial_failure(request, cause)),
            Ok(_) | Err(PostgresError::Data(_)) => Ok(LookupError::Rejected(format!("PostgreSQL answered: {cause}"))),
            Err(PostgresError::Unattributed(cause)) => Err(PostgresError::Fatal(cause).into()),
            Err(error) => Err(error.into()),
        }
    }

    /// Builds the statement for a batch. Its parameters are the requests' indices, then a text array for each parameter
    /// of the query. Each result row has an index, a row count, and the rows as JSON unless that exceeds `max_reply`.
    fn build_batch_sql(&self, types: &[String], select_list: &str) -> String {
        let QueryService { query, rows, max_reply, .. } = &self.service;
        let query = query.replace_parameters(|index| format!("(eddy_request.eddy_{index}::{})", types[index]));
        let arrays: String = (0..types.len()).map(|index| format!(", ${}::text[]", index + 2)).collect();
        let names: String = (0..types.len()).map(|index| format!(", eddy_{index}")).collect();
        // Each row takes at least two bytes, so no more than this many can fit.
        let limit = if *rows == Rows::One { 2 } else { max_reply.0 / 2 + 1 };
        format!(
            "select eddy_index, eddy_count, case when octet_length(eddy_json) <= {} then eddy_json end
             from unnest($1::int4[]{arrays}) as eddy_request(eddy_index{names}), lateral (
                 select count(*) as eddy_count, string_agg(row_to_json(eddy_row.*)::text, ',') as eddy_json
                 from (select {select_list} from ({query}\n) as eddy_all limit {limit}) as eddy_row
             ) as eddy_found",
            max_reply.0
        )
    }

    fn build_response(&self, count: i64, json: Option<&str>) -> Result<LookupResponse, LookupError> {
        let body = match (count, json, self.service.rows) {
            (0, ..) => None,
            (2.., _, Rows::One) => {
                return Err(LookupError::Rejected(
                    "the query found several rows; to take them, set `rows = \"all\"`".to_owned(),
                ));
            }
            (_, None, _) => {
                return Err(LookupError::Rejected(crate::connectors::api::lookup::describe_oversized_response(
                    self.service.max_reply,
                )));
            }
            (_, Some(row), Rows::One) => Some(row.into()),
            (_, Some(rows), Rows::All) => Some(format!("[{rows}]").into()),
        };
        Ok(LookupResponse { body, ..LookupResponse::default() })
    }
}

impl From<PostgresError> for BatchError {
    fn from(error: PostgresError) -> Self {
        match error {
            PostgresError::Data(cause) | PostgresError::Unattributed(cause) => {
                Self::Rejected(format!("PostgreSQL answered: {cause}"))
            }
            PostgresError::Transient(cause) => Self::Transient(format!("no reply from PostgreSQL: {cause}")),
            PostgresError::Fatal(cause) => Self::Fatal(format!("PostgreSQL rejects `postgres.query`: {cause}")),
        }
    }
}

impl BatchService for Postgres {
    /// With the SQL of a batch, which is sent as an unnamed statement so that it works through a transaction pooler.
    type Connection = (PostgresConnection, String);

    fn validate_request(&self, LookupRequest { method, arguments, .. }: &LookupRequest) -> Result<(), String> {
        let expected_count = self.service.query.count_parameters();
        if !method.is_empty() {
            Err("the request is for HTTP or Redis, and the step asks `postgres`".to_owned())
        } else if arguments.len() != expected_count {
            Err(format!("the query takes {expected_count} arguments, and the request has {}", arguments.len()))
        } else if arguments.iter().flatten().any(|text| text.contains(&0) || str::from_utf8(text).is_err()) {
            Err("an argument for PostgreSQL must be UTF-8 with no NUL".to_owned())
        } else {
            Ok(())
        }
    }

    async fn connect(&self) -> Result<Self::Connection, ConnectorError> {
        let connection = self.client.connect().await?;
        let preparing = async {
            let types = fetch_parameter_types(&connection, &self.service.query).await?;
            let select_list = build_select_list(&connection, &self.service.query, &types).await?;
            Ok::<_, tokio_postgres::Error>(self.build_batch_sql(&types, &select_list))
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, preparing).await.map(|result| result.map_err(PostgresError::from)) {
            Ok(Ok(batch_sql)) => Ok((connection, batch_sql)),
            Ok(Err(PostgresError::Transient(cause))) => Err(ConnectorError::transient(cause)),
            Ok(Err(PostgresError::Data(cause) | PostgresError::Unattributed(cause) | PostgresError::Fatal(cause))) => {
                Err(anyhow!("PostgreSQL rejects `postgres.query`: {cause}").into())
            }
            Err(_) => {
                Err(ConnectorError::transient(format!("PostgreSQL did not prepare the query in {CONNECT_TIMEOUT:?}")))
            }
        }
    }

    fn is_closed((connection, _): &Self::Connection) -> bool {
        connection.is_closed()
    }

    async fn send_batch(
        &self,
        connection: &mut Self::Connection,
        requests: &[Arc<LookupRequest>],
    ) -> Result<Vec<Result<LookupResponse, LookupError>>, BatchError> {
        match (self.run_query(connection, requests).await.map_err(PostgresError::from), requests) {
            (Ok(results), _) => {
                self.history.lock().last_successful = requests.last().cloned();
                Ok(results)
            }
            (Err(PostgresError::Unattributed(cause)), [request]) => {
                Ok(vec![Err(self.attribute_error(connection, request, &cause).await?)])
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    /// The server does not notice a closed connection until it has a result to send.
    async fn cancel_batch(&self, (connection, _): Self::Connection) {
        self.client.cancel(connection.cancel_token()).await;
    }
}
