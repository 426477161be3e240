//! The settings that describe a service's batch endpoint.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::batch_request::{KeyType, RequestFormat, RequestPattern, Template};
use super::batch_response::{ResponseFormat, ResultsType};
use crate::config::Period;
use crate::connectors::api::context::ConfigContext;
use crate::connectors::http::client::HttpService;

const BATCH_METHODS: [&str; 4] = ["GET", "POST", "PUT", "QUERY"];
const MAX_KEYS_LIMIT: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
pub struct BatchSettings {
    /// The plugin's requests to combine, such as "GET /users/{key}". With no `{key}`, a request's JSON body is its key.
    #[serde(rename = "match")]
    pattern: String,
    /// The method and path of the batch endpoint, such as "POST /users/batch" or "GET /users?ids={keys}".
    request: String,
    /// The JSON body, in which `{keys}` becomes an array. It defaults to "{keys}" if the path does not have the keys.
    body: Option<String>,
    /// What separates the keys in the path. "&id=" repeats a query parameter.
    #[serde(default = "get_default_separator")]
    separator: String,
    /// The JSON type of a `{key}` in the body.
    #[serde(default)]
    key_type: KeyType,
    /// The field of the response that has the results. By default it is the whole response.
    results: Option<String>,
    #[serde(default)]
    results_type: ResultsType,
    /// The field of a result that has its key. By default an array has one result for each key, in order.
    key_field: Option<String>,
    /// The field of a result that the function gets. By default it gets the whole result.
    value_field: Option<String>,
    /// The field of a result that has an HTTP status for its key.
    status_field: Option<String>,
    /// The field of a result that is set if its key has failed.
    error_field: Option<String>,
    /// The maximum number of keys in one request.
    #[serde(default = "get_default_max_keys")]
    max_keys: usize,
    /// How long a batch waits to reach `max_keys`. It counts towards `timeout`.
    #[serde(default = "get_default_max_delay")]
    max_delay: Period,
}

fn get_default_separator() -> String {
    ",".to_owned()
}

fn get_default_max_keys() -> usize {
    100
}

fn get_default_max_delay() -> Period {
    Period::millis(2)
}

/// Validated [`BatchSettings`].
pub struct BatchEndpoint {
    pub pattern: RequestPattern,
    pub request: RequestFormat,
    pub response: ResponseFormat,
    pub max_keys: usize,
    pub max_delay: Duration,
}

impl BatchSettings {
    pub fn check(
        self,
        service: &HttpService,
        timeout: Duration,
        config_context: &mut ConfigContext,
    ) -> Option<BatchEndpoint> {
        let (pattern, request) = (self.parse_pattern(service), self.parse_request(service));
        let has_path_key = self.pattern.contains("{key}");
        let is_object = self.results_type == ResultsType::Object;
        let rules = [
            ("max_keys", (1..=MAX_KEYS_LIMIT).contains(&self.max_keys), "this must be from 1 to 10000"),
            (
                "max_delay",
                self.max_delay.0 <= timeout / 4 || self.max_delay == get_default_max_delay(),
                "this must be at most a quarter of `timeout`",
            ),
            ("separator", !self.separator.is_empty(), "this must not be empty"),
            (
                "request",
                has_path_key || !self.request.contains("{keys}"),
                "`{keys}` in the path needs `{key}` in `match`",
            ),
            ("key_type", has_path_key || self.key_type == KeyType::String, "this needs `{key}` in `match`"),
            ("key_field", has_path_key || self.key_field.is_none(), "this needs `{key}` in `match`"),
            ("results_type", has_path_key || !is_object, "\"object\" needs `{key}` in `match`"),
            ("key_field", !is_object || self.key_field.is_none(), "this needs `results_type = \"array\"`"),
        ];
        let violations = rules.into_iter().filter(|(_, is_valid, _)| !is_valid);
        let mut errors: Vec<_> = violations.map(|(field, _, message)| (field, message.to_owned())).collect();
        let pattern = pattern.map_err(|message| errors.push(("match", message)));
        let request = request.map_err(|error| errors.push(error));
        for (field, message) in errors {
            config_context.add_error(&format!("batch.{field}"), message);
        }
        let Self { results, results_type, key_field, value_field, status_field, error_field, max_keys, .. } = self;
        let response = ResponseFormat { results, results_type, key_field, value_field, status_field, error_field };
        let (pattern, request) = (pattern.ok()?, request.ok()?);
        Some(BatchEndpoint { pattern, request, response, max_keys, max_delay: self.max_delay.0 })
    }

    fn parse_pattern(&self, service: &HttpService) -> Result<RequestPattern, String> {
        let (method, path) = split_request_line(&self.pattern);
        if method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_uppercase()) {
            return Err("expected a method and a path, such as \"GET /users/{key}\"".to_owned());
        }
        Ok(RequestPattern { method: method.to_owned(), path: parse_path(path, "{key}", service)? })
    }

    /// An error has the name of its field.
    fn parse_request(&self, service: &HttpService) -> Result<RequestFormat, (&'static str, String)> {
        let (method, path) = split_request_line(&self.request);
        if !BATCH_METHODS.contains(&method) {
            let message = format!("expected one of {} and a path, such as \"POST /batch\"", BATCH_METHODS.join(", "));
            return Err(("request", message));
        }
        let path = parse_path(path, "{keys}", service).map_err(|message| ("request", message))?;
        if service.validate_path(&format!("/?{}", self.separator)).is_err() {
            return Err(("separator", "this has a character that must be percent-encoded".to_owned()));
        }
        if method == "GET" && (!path.has_placeholder() || self.body.is_some()) {
            return Err(("request", "a GET needs `{keys}` in its path, and no `body`".to_owned()));
        }
        let body = self.body.as_deref().or((!path.has_placeholder()).then_some("{keys}"));
        let body = body.map(|body| parse_body(body, !path.has_placeholder())).transpose();
        Ok(RequestFormat {
            method: method.to_owned(),
            path,
            body: body.map_err(|message| ("body", message))?,
            decoded_separator: percent_decode_str(&self.separator).decode_utf8_lossy().into_owned(),
            separator: self.separator.clone(),
            key_type: self.key_type,
        })
    }
}

/// Returns the method and the path, which may be empty.
fn split_request_line(line: &str) -> (&str, &str) {
    line.split_once(' ').unwrap_or((line, ""))
}

fn parse_path(path: &str, placeholder: &str, service: &HttpService) -> Result<Template, String> {
    let example = path.replacen(placeholder, "key", 1);
    if example.contains(['{', '}']) {
        return Err(format!("the path may have `{placeholder}` once, and no other placeholder"));
    }
    service.validate_path(&example)?;
    Ok(Template::parse(path, placeholder))
}

fn parse_body(body: &str, needs_keys: bool) -> Result<Template, String> {
    if body.matches("{keys}").count() != usize::from(needs_keys) {
        return Err("`{keys}` must occur exactly once, in either the path of `request` or `body`".to_owned());
    }
    // The quotes of this array make the JSON invalid if the placeholder is inside a string.
    serde_json::from_str::<IgnoredAny>(&body.replace("{keys}", "[\"key\"]"))
        .map_err(|error| format!("this is not valid JSON with an array for `{{keys}}`: {error}"))?;
    Ok(Template::parse(body, "{keys}"))
}
