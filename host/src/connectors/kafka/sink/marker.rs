//! The progress marker. It is the metadata of a consumer group's offset, which a transaction can write with its
//! messages and with no extra topic. Brokers allow 4 KB there, so a longer marker is paged over several groups.

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::connectors::api::sink::Rejection;
use crate::record::{Micros, pack};

const PAGE_BYTES: usize = 4000;
/// Ends each page but the last.
const CONTINUATION: &str = "...";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    /// Counts the runs that have written under this id. A run that finds a higher epoch has been fenced.
    pub epoch: u64,
    /// The number of the last written batch. `sealed_at` is that batch's.
    pub batch_number: u64,
    pub sealed_at: Micros,
    /// A batch that was sealed before this may have been written under a marker that has since expired.
    pub retained_since: Micros,
    /// The rejected rows that no checkpoint holds yet.
    pub rejected: Vec<Rejection>,
}

pub fn format_page_group(id: &str, page: usize) -> String {
    if page == 0 { id.to_owned() } else { format!("{id}.{page}") }
}

impl Marker {
    pub fn to_pages(&self) -> Result<Vec<String>> {
        let text = BASE64.encode(zstd::encode_all(&pack(self)[..], 1)?);
        let pages = text.as_bytes().chunks(PAGE_BYTES).enumerate().map(|(index, page)| {
            let is_last = (index + 1) * PAGE_BYTES >= text.len();
            format!("{}{}", String::from_utf8_lossy(page), if is_last { "" } else { CONTINUATION })
        });
        Ok(pages.collect())
    }

    /// Returns `None` if there is no marker. `read_page` returns an empty string for a missing page.
    pub fn from_pages<E: From<anyhow::Error>>(
        mut read_page: impl FnMut(usize) -> Result<String, E>,
    ) -> Result<Option<Self>, E> {
        let mut text = String::new();
        for index in 0.. {
            let page = read_page(index)?;
            text += page.trim_end_matches(CONTINUATION);
            if !page.ends_with(CONTINUATION) {
                break;
            }
        }
        let parse = || -> Result<Self> { Ok(postcard::from_bytes(&zstd::decode_all(&BASE64.decode(&text)?[..])?)?) };
        Ok((!text.is_empty()).then(parse).transpose().context("the progress marker in Kafka is unreadable")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marker_of_any_length_round_trips() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut max_page_count = 0;
        for count in (0..40).map(|step| step * step * 5) {
            let rejection =
                |_| Rejection { write_batch: random.u64(..9), row: random.usize(..99_999), cause: "bad".into() };
            let rejected = (0..count).map(rejection).collect();
            let marker = Marker { epoch: 1, batch_number: 9, sealed_at: 5, retained_since: -5, rejected };
            let pages = marker.to_pages().unwrap();
            assert!(pages.iter().all(|page| page.len() <= 4096));
            max_page_count = max_page_count.max(pages.len());
            assert_eq!(Marker::from_pages(|page| anyhow::Ok(pages[page].clone())).unwrap(), Some(marker));
        }
        assert!(max_page_count > 3);
        assert_eq!(Marker::from_pages(|_| anyhow::Ok(String::new())).unwrap(), None);
    }
}
