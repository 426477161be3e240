//! A schema registry, by Confluent's REST API.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, anyhow};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::connectors::api::context::ConnectorContext;
use crate::connectors::http::client::{HttpService, ServiceClient};
use crate::connectors::kafka::native::Header;
use crate::formats::schema_registry::{Reference, RegistrySchema, SchemaId, unframe};
use crate::io::retry::ConnectorError;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REFERENCES: usize = 256;
const MAX_CACHED_SCHEMAS: usize = 1000;
/// If this many messages have unknown schemas before any has a known one, the registry's URL is wrong.
const MAX_UNKNOWN_SCHEMAS: usize = 100;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const SCHEMA_ID_HEADER: &str = "__value_schema_id";
const GUID_PATH: &str = "/schemas/guids/";
const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A schema, or the reason that Eddy cannot compile it.
type Compiled = Result<RegistrySchema, String>;

pub struct Registry(ServiceClient);

pub struct Schema {
    pub id: u32,
    pub codec: RegistrySchema,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaResponse {
    /// Absent in the response to a request by id.
    id: Option<u32>,
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<SchemaReference>,
}

#[derive(Deserialize)]
struct SchemaReference {
    name: String,
    subject: String,
    version: i32,
}

fn build_versions_path(subject: &str) -> String {
    format!("/subjects/{}/versions", utf8_percent_encode(subject, PATH_SEGMENT))
}

impl Registry {
    pub fn open(service: &HttpService, context: &ConnectorContext) -> anyhow::Result<Self> {
        service.open(context).map(Self).context("cannot use the schema registry")
    }

    /// The subject's newest schema.
    pub async fn fetch_latest(&self, subject: &str) -> Result<Schema, ConnectorError> {
        let entry: Option<SchemaResponse> =
            self.send_request(&format!("{}/latest", build_versions_path(subject)), None).await?;
        let entry = entry.with_context(|| format!("the schema registry has no subject `{subject}`"))?;
        let id = entry.id.context("the schema registry gave a schema with no id")?;
        let codec = self.compile(SchemaId::Number(id), entry).await?.map_err(|cause| anyhow!(cause))?;
        Ok(Schema { id, codec })
    }

    /// Registers an Avro schema under `subject`. Registering it again returns the same id.
    pub async fn register(&self, subject: &str, text: &str) -> Result<Schema, ConnectorError> {
        #[derive(Deserialize)]
        struct Registered {
            id: u32,
        }
        let codec = RegistrySchema::parse(None, text, &[]).map_err(|cause| anyhow!("not an Avro schema: {cause}"))?;
        let response =
            self.send_request(&build_versions_path(subject), Some(serde_json::json!({ "schema": text }))).await?;
        let Registered { id } = response.with_context(|| format!("the schema registry has no subject `{subject}`"))?;
        Ok(Schema { id, codec })
    }

    /// Returns `None` if the registry has no schema `id`.
    async fn fetch_schema(&self, id: SchemaId) -> Result<Option<Compiled>, ConnectorError> {
        let path = match id {
            // Ids are signed in the registry's API.
            SchemaId::Number(number) if i32::try_from(number).is_err() => return Ok(None),
            SchemaId::Number(_) => format!("/schemas/ids/{id}"),
            SchemaId::Guid(_) => format!("{GUID_PATH}{id}"),
        };
        match self.send_request(&path, None).await? {
            Some(entry) => self.compile(id, entry).await.map(Some),
            None => Ok(None),
        }
    }

    /// Fetches the references of `root` depth first, and compiles it.
    async fn compile(&self, id: SchemaId, mut root: SchemaResponse) -> Result<Compiled, ConnectorError> {
        let mut references = Vec::<Reference>::new();
        let mut open = Vec::<(Reference, Vec<SchemaReference>)>::new();
        loop {
            let Some(link) = open.last_mut().map_or(&mut root.references, |(_, links)| links).pop() else {
                let Some((finished, _)) = open.pop() else { break };
                references.push(finished);
                continue;
            };
            if references.iter().chain(open.iter().map(|(known, _)| known)).any(|known| known.name == link.name) {
                continue;
            }
            if references.len() + open.len() == MAX_REFERENCES {
                return Ok(Err(format!("schema {id} refers to more than {MAX_REFERENCES} others")));
            }
            // A soft-deleted version may still be referenced.
            let path = format!("{}/{}?deleted=true", build_versions_path(&link.subject), link.version);
            let Some(entry) = self.send_request::<SchemaResponse>(&path, None).await? else {
                return Ok(Err(format!("schema {id} refers to {:?}, which is not in the registry", link.subject)));
            };
            open.push((Reference { name: link.name, text: entry.schema }, entry.references));
        }
        let parsed = RegistrySchema::parse(root.schema_type.as_deref(), &root.schema, &references);
        Ok(parsed.map_err(|cause| format!("cannot use schema {id} from the registry: {cause}")))
    }

    /// Returns `None` only for the registry's own not-found error codes. Any other 404 means a wrong URL.
    async fn send_request<T: DeserializeOwned>(
        &self,
        path: &str,
        post: Option<serde_json::Value>,
    ) -> Result<Option<T>, ConnectorError> {
        #[derive(Deserialize)]
        struct ErrorResponse {
            error_code: u32,
        }
        let (method, body) = post.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
        let headers = [("accept", MEDIA_TYPE), ("content-type", MEDIA_TYPE)];
        let request = self.0.build_request(method, path, headers, body.into()).map_err(|cause| anyhow!(cause))?;
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.0.send(request)).await;
        let reply =
            response.map_err(|_| ConnectorError::transient("the request to the schema registry timed out"))??;
        let describe_response = || format!("the schema registry at {}", self.0.describe_response(&reply));
        let code = || serde_json::from_slice(&reply.body).map(|ErrorResponse { error_code }| error_code);
        match reply.status.as_u16() {
            200 if reply.is_too_large => Err(anyhow!("a schema is larger than `registry.max_reply`").into()),
            200 => Ok(Some(serde_json::from_slice(&reply.body).with_context(describe_response)?)),
            404 if matches!(code(), Ok(40401..=40403)) => Ok(None),
            // A registry that predates GUIDs has no such route, and any binary value may start with the byte 1.
            404 if path.starts_with(GUID_PATH) => Ok(None),
            _ if reply.is_transient() => {
                Err(ConnectorError::transient_after(describe_response(), reply.get_retry_after()))
            }
            _ => Err(anyhow!(describe_response()).into()),
        }
    }
}

/// Removes the header with the schema id of a message's key. Returns the headers with which to decode that key.
pub fn take_key_schema_id<'a>(headers: &mut Vec<Header<'a>>) -> Vec<Header<'a>> {
    let id_headers = headers.extract_if(.., |(name, _)| name == "__key_schema_id");
    id_headers.map(|(_, content)| (SCHEMA_ID_HEADER.into(), content)).collect()
}

/// Decodes messages in the registry's wire format to JSON. It blocks while it fetches a schema.
pub struct Decoder {
    registry: Registry,
    io: tokio::runtime::Handle,
    schemas: HashMap<SchemaId, Compiled, foldhash::fast::RandomState>,
    unknown_count: usize,
}

impl Decoder {
    pub fn open(service: &HttpService, context: &ConnectorContext) -> anyhow::Result<Self> {
        Ok(Self {
            registry: Registry::open(service, context)?,
            io: context.io.clone(),
            schemas: HashMap::default(),
            unknown_count: 0,
        })
    }

    /// Appends `value` as JSON. The inner error belongs to the message, and `out` may then end in partial output.
    ///
    /// A schema id in `headers` takes precedence over a prefix. It is removed on success, because it does not describe
    /// the decoded value and a sink would forward it.
    pub fn decode(
        &mut self,
        value: &[u8],
        headers: &mut Vec<Header>,
        out: &mut Vec<u8>,
    ) -> Result<Result<(), String>, ConnectorError> {
        let id_header = headers.iter().rfind(|(name, _)| name == SCHEMA_ID_HEADER).map(|&(_, content)| content);
        let id_header = id_header.filter(|content| !content.is_empty());
        let (id, after_id) = match unframe(id_header.unwrap_or(value)) {
            Ok(parts) => parts,
            Err(_) if id_header.is_some() => {
                return Ok(Err(format!("the header {SCHEMA_ID_HEADER} is not a schema id")));
            }
            Err(cause) => return Ok(Err(cause.to_string())),
        };
        if !self.schemas.contains_key(&id) {
            // A missing schema is requested for each message, since it may be registered later.
            let Some(schema) = self.io.block_on(self.registry.fetch_schema(id))? else {
                self.unknown_count += 1;
                if self.schemas.is_empty() && self.unknown_count > MAX_UNKNOWN_SCHEMAS {
                    let problem =
                        format!("the schema registry knows none of the first {MAX_UNKNOWN_SCHEMAS} messages' schemas");
                    return Err(anyhow!("{problem}, such as {id}. Is `registry.url` right?").into());
                }
                return Ok(Err(format!("the schema registry has no schema {id}")));
            };
            if self.schemas.len() == MAX_CACHED_SCHEMAS {
                self.schemas.clear();
            }
            self.schemas.insert(id, schema);
        }
        let result = match (&self.schemas[&id], id_header) {
            (Err(cause), _) => return Ok(Err(cause.clone())),
            (Ok(schema), None) => schema.decode(after_id, out),
            (Ok(schema), Some(_)) => schema
                .decode_payload(after_id, value, out)
                .inspect(|()| headers.retain(|(name, _)| name != SCHEMA_ID_HEADER)),
        };
        Ok(result.map_err(|cause| cause.to_string()))
    }
}
