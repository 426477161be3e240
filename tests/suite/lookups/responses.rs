//! HTTP responses that have no content or are compressed.

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use serde_json::json;

use super::mock::{Act, Mock};
use super::{assert_causes, give, give_paths, got, job};

fn read_all(mut encoder: impl Read) -> Vec<u8> {
    let mut encoded = Vec::new();
    encoder.read_to_end(&mut encoded).unwrap();
    encoded
}

fn compress_gzip(body: &[u8]) -> Vec<u8> {
    read_all(GzEncoder::new(body, Compression::fast()))
}

#[test]
fn response_without_content_is_a_missing_answer() {
    let mock = Mock::new(|seen| Act::answer(seen.number() as u16, "").with("content-encoding", "gzip"));
    let dir = job("asker.strict", &mock.table(""));
    let requests = [("GET", "/204"), ("GET", "/205"), ("POST", "/200"), ("HEAD", "/204"), ("HEAD", "/200")];
    give(&dir, requests.map(|(method, path)| json!({ "method": method, "path": path })));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), ["missing", "missing", "missing", "missing", ""]);
}

#[test]
fn compressed_response_is_decoded_within_max_reply() {
    let mock = Mock::new(|seen| {
        let body = seen.path.as_bytes();
        let (coding, encoded) = match &*seen.path {
            "/gzip" => ("GZIP", compress_gzip(body)),
            "/zlib" => ("deflate", read_all(ZlibEncoder::new(body, Compression::fast()))),
            "/raw" => ("deflate", read_all(DeflateEncoder::new(body, Compression::fast()))),
            "/zstd" => ("zstd", zstd::encode_all(body, 1).unwrap()),
            "/both" => ("zstd, gzip", compress_gzip(&zstd::encode_all(body, 1).unwrap())),
            "/identity" => ("identity", body.to_vec()),
            "/large" => ("gzip", compress_gzip(&[b'a'; 10_001])),
            "/truncated" => ("gzip", compress_gzip(body)[..15].to_vec()),
            _ => ("br", body.to_vec()),
        };
        Act::answer_bytes(200, encoded).with("content-encoding", coding)
    });
    let dir = job("asker.strict", &mock.table(", max_reply = 10000"));
    let valid_paths = ["/gzip", "/zlib", "/raw", "/zstd", "/both", "/identity"];
    give_paths(&dir, valid_paths.into_iter().chain(["/large", "/truncated", "/brotli"]));
    dir.eddy("run job.toml").ok();
    assert_eq!(got(&dir), valid_paths);
    assert_causes(&dir, &["max_reply", "Content-Encoding `gzip`", "expected gzip, deflate or zstd"]);
    assert!(mock.seen().iter().all(|seen| seen.header("accept-encoding") == "gzip, deflate, zstd"));
}
