//! The Wasm artifact layout: an image manifest with a Wasm config and one `application/wasm` layer.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use serde::{Deserialize, Serialize};
use serde_json::json;
use wasmparser::{Parser, Payload};

use super::client::{Access, RepositoryClient, Request, resolve_location};
use super::{Digest, NetworkPolicy, OciReference};
use crate::functions::wasm::Sandbox;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// A registry reports a manifest of any other type as missing, which would hide the cause.
const ACCEPTED_MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
/// The layer's file name. `oras pull` skips a layer that has none.
const TITLE_ANNOTATION: &str = "org.opencontainers.image.title";
/// A fixed time gives the same plugin the same digest.
const CREATION_TIME: &str = "1970-01-01T00:00:00Z";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    media_type: String,
    pub digest: Digest,
    size: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
}

/// A manifest that matches its digest and describes a Wasm layer within the size limit.
pub(super) struct Manifest {
    pub digest: Digest,
    pub content: Vec<u8>,
    pub layer: Descriptor,
}

impl Manifest {
    pub fn parse(content: Vec<u8>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields {
            layers: Option<Vec<Descriptor>>,
        }
        // The parser's message may quote the response.
        let Fields { layers } = serde_json::from_slice(&content).ok().context("the manifest is malformed")?;
        let layers = layers.context("it is not a Wasm artifact: its manifest has no layers, as in an image index")?;
        let layer = match <[_; 1]>::try_from(layers) {
            Ok([layer]) => layer,
            Err(layers) => bail!("it is not a Wasm artifact: expected 1 layer, found {}", layers.len()),
        };
        // Earlier layouts use types that end in `+wasm`, and `oras push FILE` uses a generic type by default.
        let is_wasm = layer.media_type == LAYER_TYPE
            || layer.media_type.ends_with("+wasm")
            || layer.annotations.get(TITLE_ANNOTATION).is_some_and(|title| title.ends_with(".wasm"));
        let actual_type = layer.media_type.escape_debug().to_string();
        ensure!(is_wasm, "it is not a Wasm artifact: expected a layer of type {LAYER_TYPE}, found {actual_type:.100}");
        Sandbox::check_size(layer.size).with_context(|| format!("the layer has {} bytes", layer.size))?;
        Ok(Self { digest: Digest::compute(&content), content, layer })
    }

    pub fn fetch(client: &mut RepositoryClient, reference: &OciReference) -> Result<Self> {
        let mut request = create_manifest_request(client, reference)?;
        request.headers.insert(ACCEPT, HeaderValue::from_static(ACCEPTED_MANIFEST_TYPES));
        let response = client.send(request)?.context("the registry has no such repository, tag or digest")?;
        if let Some(expected) = &reference.digest {
            expected.verify(&response.body).context("the manifest is corrupt")?;
        }
        Self::parse(response.body)
    }

    pub fn fetch_layer(&self, client: &mut RepositoryClient) -> Result<Vec<u8>> {
        let request = client.create_request(Method::GET, &format!("blobs/{}", self.layer.digest))?;
        let response = client.send(Request { expected_bytes: Some(self.layer.size as usize), ..request })?;
        let wasm = response.context("the registry has the manifest, but not its layer")?.body;
        self.layer.digest.verify(&wasm).context("the layer is corrupt")?;
        ensure!(wasm.starts_with(b"\0asm"), "it is not a Wasm artifact: its layer lacks the WebAssembly magic bytes");
        Ok(wasm)
    }
}

/// Returns the manifest's digest and the verified Wasm.
pub fn pull_plugin(reference: &OciReference, policy: &NetworkPolicy) -> Result<(Digest, Vec<u8>)> {
    let client = &mut RepositoryClient::connect(reference, Access::Pull, policy)?;
    let manifest = Manifest::fetch(client, reference)?;
    let wasm = manifest.fetch_layer(client)?;
    Ok((manifest.digest, wasm))
}

/// Uploads `wasm` under the tag of `reference`, and returns the manifest's digest.
pub fn push_plugin(reference: &OciReference, wasm: Vec<u8>) -> Result<Digest> {
    let policy = NetworkPolicy::from_environment(None)?;
    let client = &mut RepositoryClient::connect(reference, Access::Push, &policy)?;
    let wasm = Bytes::from(wasm);
    let mut layer = push_blob(client, LAYER_TYPE, wasm.clone())?;
    let name = reference.repository.rsplit('/').next().unwrap_or_default();
    layer.annotations.insert(TITLE_ANNOTATION.to_owned(), format!("{name}.wasm"));
    let config = push_blob(client, CONFIG_TYPE, create_config(&wasm, &layer.digest)?.to_string().into())?;
    let manifest = json!({ "schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer] });
    let manifest = Bytes::from(manifest.to_string());
    let url = create_manifest_request(client, reference)?.url;
    client.put(url, create_content_type_header(MANIFEST_TYPE), manifest.clone())?;
    Ok(Digest::compute(&manifest))
}

fn create_manifest_request(client: &RepositoryClient, reference: &OciReference) -> Result<Request> {
    let version = reference.digest.as_ref().map(Digest::to_string).or_else(|| reference.tag.clone());
    client.create_request(Method::GET, &format!("manifests/{}", version.unwrap_or_default()))
}

fn create_content_type_header(media_type: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media_type))])
}

/// It uploads nothing if the repository has the blob.
fn push_blob(client: &mut RepositoryClient, media_type: &str, content: Bytes) -> Result<Descriptor> {
    let (digest, size) = (Digest::compute(&content), content.len() as u64);
    if client.send(client.create_request(Method::HEAD, &format!("blobs/{digest}"))?)?.is_none() {
        let request = client.create_request(Method::POST, "blobs/uploads/")?;
        let response = client.send(request.clone())?.context("the registry has no such repository")?;
        let mut url = resolve_location(&request.url, &response)?;
        url.query_pairs_mut().append_pair("digest", &digest.to_string());
        client.put(url, create_content_type_header("application/octet-stream"), content)?;
    }
    Ok(Descriptor { media_type: media_type.to_owned(), digest, size, annotations: BTreeMap::new() })
}

fn create_config(wasm: &[u8], layer_digest: &Digest) -> Result<serde_json::Value> {
    let mut config =
        json!({ "created": CREATION_TIME, "architecture": "wasm", "os": "wasip1", "layerDigests": [layer_digest] });
    if Parser::is_core_wasm(wasm) {
        return Ok(config);
    }
    let (mut imports, mut exports, mut depth) = (Vec::new(), Vec::new(), 0);
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                section.into_iter().try_for_each(|import| import.map(|import| imports.push(import.name.name)))?;
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                section.into_iter().try_for_each(|export| export.map(|export| exports.push(export.name.name)))?;
            }
            _ => {}
        }
    }
    config["os"] = "wasip2".into();
    config["component"] = json!({ "imports": imports, "exports": exports });
    Ok(config)
}
