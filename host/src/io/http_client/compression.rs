//! The content codings of responses (RFC 9110, section 8.4.1).

use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderValue, RANGE};

use super::response::HttpResponse;

const MAX_CODING_COUNT: usize = 4;
/// RFC 9659 limits the window of the `zstd` coding to 8 MiB.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;

/// Sets `Accept-Encoding`, unless the request has it.
pub fn set_accept_encoding(headers: &mut HeaderMap) {
    // A byte range of a compressed body cannot be decompressed.
    let codings = match headers.contains_key(RANGE) {
        true => const { HeaderValue::from_static("identity") },
        false => const { HeaderValue::from_static("gzip, deflate, zstd") },
    };
    headers.entry(ACCEPT_ENCODING).or_insert(codings);
}

/// Decompresses `response.body` to at most `max_bytes`, and removes `Content-Encoding`.
pub fn decode_body(response: &mut HttpResponse, max_bytes: usize) {
    if response.body.is_empty() || !response.headers.contains_key(CONTENT_ENCODING) {
        return;
    }
    let values = response.headers.get_all(CONTENT_ENCODING).iter();
    let header = values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect::<Vec<_>>().join(",");
    response.headers.remove(CONTENT_ENCODING);
    match decode_all(std::mem::take(&mut response.body), &header.to_ascii_lowercase(), max_bytes) {
        Ok(Some(body)) => response.body = body,
        Ok(None) => response.is_too_large = true,
        Err(error) => {
            let header: String = header.escape_debug().take(60).collect();
            response.decoding_error =
                Some(format!("cannot decode the response with Content-Encoding `{header}`: {error}"));
        }
    }
}

/// Returns `None` if the result of any coding exceeds `max_bytes`.
fn decode_all(mut body: Vec<u8>, header: &str, max_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    let codings = header.rsplit(',').map(str::trim).filter(|coding| !matches!(*coding, "" | "identity"));
    for (index, coding) in codings.enumerate() {
        if index == MAX_CODING_COUNT {
            return Err(io::Error::other(format!("more than {MAX_CODING_COUNT} codings")));
        }
        let mut decoded = Vec::new();
        open_decoder(coding, &body)?.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut decoded)?;
        if decoded.len() > max_bytes {
            return Ok(None);
        }
        body = decoded;
    }
    Ok(Some(body))
}

fn open_decoder<'a>(coding: &str, body: &'a [u8]) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match coding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" if has_zlib_header(body) => Box::new(ZlibDecoder::new(body)),
        // Some servers omit the zlib wrapper.
        "deflate" => Box::new(DeflateDecoder::new(body)),
        "zstd" => {
            let mut decoder = zstd::Decoder::with_buffer(body)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Err(io::Error::other("expected gzip, deflate or zstd")),
    })
}

/// RFC 1950, section 2.2.
fn has_zlib_header(body: &[u8]) -> bool {
    body.first_chunk().is_some_and(|&header: &[u8; 2]| header[0] & 0x0f == 8 && u16::from_be_bytes(header) % 31 == 0)
}
