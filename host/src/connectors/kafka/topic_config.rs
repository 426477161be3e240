//! Reads a topic's configuration.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};

use super::client::{ErrorCollector, REQUEST_TIMEOUT};
use super::error::classify_error;
use super::settings::Connection;
use crate::connectors::api::context::ConnectorContext;
use crate::io::retry::ConnectorError;

/// Returns the settings by name. The map is empty if the client is not authorized to describe the topic's configs.
pub fn fetch_topic_config(
    connection: &Connection,
    topic: &str,
    context: &ConnectorContext,
) -> Result<HashMap<String, String>, ConnectorError> {
    let admin = connection.create_client::<AdminClient<ErrorCollector>>(context, &[])?;
    let (topic, options) =
        (ResourceSpecifier::Topic(topic), AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)));
    let mut request = std::pin::pin!(admin.describe_configs([&topic], &options));
    let resources = loop {
        match request.as_mut().now_or_never() {
            Some(response) => {
                break response.map_err(|error| classify_error("read the topic's configuration", &error))?;
            }
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    let entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
    Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
}
