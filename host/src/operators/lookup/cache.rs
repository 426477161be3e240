//! Recent responses, and the records that wait for an equal request in flight. It is not checkpointed.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::connectors::api::lookup::settings::CacheSettings;
use crate::connectors::api::lookup::{LookupRequest, LookupResponse};
use crate::formats::{put_bytes, put_varint};
use crate::record::Micros;

/// An encoded request. A short one is inline, so that a cache hit dereferences no pointer to compare it.
type CacheKey = SmallVec<[u8; 48]>;

pub struct Cache {
    settings: CacheSettings,
    slots: HashMap<CacheKey, Slot>,
    /// The cached requests, oldest first, each with its expiry time and size.
    expiry_queue: VecDeque<(CacheKey, Micros, usize)>,
    bytes: usize,
    key_buffer: Vec<u8>,
}

enum Slot {
    InFlight { merged_ids: Vec<u64> },
    Cached(Arc<LookupResponse>),
}

pub enum CacheLookup {
    Hit(Arc<LookupResponse>),
    /// The record now waits for an equal request.
    Merged,
    /// The record must send the request, and equal ones will wait for it.
    Miss(Arc<LookupRequest>),
}

impl Cache {
    pub fn new(settings: CacheSettings) -> Self {
        Self { settings, slots: HashMap::default(), expiry_queue: VecDeque::new(), bytes: 0, key_buffer: Vec::new() }
    }

    pub fn find(&mut self, id: u64, request: Arc<LookupRequest>, now: Micros) -> CacheLookup {
        self.evict(now);
        let key = encode_key(&request, &mut self.key_buffer);
        match self.slots.get_mut(key) {
            Some(Slot::Cached(response)) => CacheLookup::Hit(response.clone()),
            Some(Slot::InFlight { merged_ids }) => {
                merged_ids.push(id);
                CacheLookup::Merged
            }
            None => {
                self.slots.insert(CacheKey::from_slice(key), Slot::InFlight { merged_ids: Vec::new() });
                CacheLookup::Miss(request)
            }
        }
    }

    /// Completes a request, and returns the records that waited for it. Failures are not cached.
    pub fn complete(
        &mut self,
        request: Arc<LookupRequest>,
        response: Option<&Arc<LookupResponse>>,
        now: Micros,
    ) -> Vec<u64> {
        let key = encode_key(&request, &mut self.key_buffer);
        let slot = match response {
            Some(response) => {
                let bytes = 2 * (size_of::<(CacheKey, Slot)>() + key.len()) + response.size();
                self.bytes += bytes;
                self.expiry_queue.push_back((CacheKey::from_slice(key), now + self.settings.ttl.micros(), bytes));
                self.slots.insert(CacheKey::from_slice(key), Slot::Cached(response.clone()))
            }
            None => self.slots.remove(key),
        };
        self.evict(now);
        if let Some(Slot::InFlight { merged_ids }) = slot { merged_ids } else { Vec::new() }
    }

    fn evict(&mut self, now: Micros) {
        while let Some((key, _, bytes)) = self
            .expiry_queue
            .pop_front_if(|(_, expiry, _)| *expiry <= now || self.bytes > self.settings.max_bytes.bytes())
        {
            self.slots.remove(&key);
            self.bytes -= bytes;
        }
    }
}

/// Two requests have the same encoding only if they are equal.
fn encode_key<'a>(request: &LookupRequest, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    let LookupRequest { method, path, headers, body, arguments } = request;
    buffer.clear();
    [method.as_bytes(), path.as_bytes(), body].into_iter().for_each(|part| put_bytes(part, buffer));
    put_varint(headers.len() as u64, buffer);
    headers.iter().flat_map(|(name, value)| [name, value]).for_each(|text| put_bytes(text.as_bytes(), buffer));
    for argument in arguments {
        buffer.push(argument.is_some().into());
        put_bytes(argument.as_deref().unwrap_or_default(), buffer);
    }
    buffer
}
