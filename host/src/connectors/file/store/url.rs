//! Validates the `path` of a file source or sink, which may be an object storage URL.

use std::path::{Path, PathBuf};

use crate::connectors::api::context::ConfigContext;
use crate::features::MissingFeature;
use crate::formats::framing::unsupported::get_url_scheme;

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];

pub fn is_url(path: &Path) -> bool {
    get_url_scheme(path).is_some()
}

/// Returns a local path in absolute form, or a URL as it is. No error quotes a URL, which may contain a secret.
pub fn resolve_path(config_context: &mut ConfigContext, path: &Path) -> Option<PathBuf> {
    let Some(scheme) = get_url_scheme(path) else { return Some(config_context.path("path", path)) };
    let location = &path.to_string_lossy()[scheme.len() + "://".len()..];
    let (bucket, key) = location.split_once('/').unwrap_or((location, ""));
    let is_bucket_character = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    let is_invalid_segment = |segment: &str| matches!(segment, "" | "." | "..") || segment.contains(char::is_control);
    let (problem, fix) = if !SCHEMES.contains(&scheme) {
        (format!("`{scheme}://` URLs are not supported"), "use a local path, or an s3://, gs:// or az:// URL")
    } else if !cfg!(feature = "object-store") {
        MissingFeature("object-store").add_diagnostic(&config_context.section.path("path"), config_context.diagnostics);
        return None;
    } else if bucket.is_empty() || !bucket.chars().all(is_bucket_character) || key.contains('?') {
        let problem = format!("expected {scheme}://BUCKET/KEY, with no credentials and no `?`");
        (problem, "set credentials and options in the environment")
    } else if key.split_terminator('/').any(is_invalid_segment) {
        ("the URL's key has a control character, or a segment that is empty, `.` or `..`".to_owned(), "remove it")
    } else {
        config_context.paths.push((config_context.section.path("path"), path.to_owned()));
        return Some(path.to_owned());
    };
    config_context.add_error("path", problem).fix(fix);
    None
}
