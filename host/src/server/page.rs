//! The web page's files, which are part of the binary.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use include_dir::{Dir, include_dir};

static PAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/server/page");

/// Files with other extensions are not served.
const CONTENT_TYPES: [(&str, &str); 5] = [
    (".html", "text/html; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".svg", "image/svg+xml"),
    (".txt", "text/plain; charset=utf-8"),
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for file in PAGE.files().chain(PAGE.dirs().flat_map(Dir::files)) {
        let path = format!("/{}", file.path().display());
        if let Some(&(_, content_type)) = CONTENT_TYPES.iter().find(|(extension, _)| path.ends_with(extension)) {
            let response = ([(CONTENT_TYPE, content_type)], file.contents());
            router = router.route(path.trim_end_matches("index.html"), get(response));
        }
    }
    router
}
