//! Direct calls to librdkafka, where the `rdkafka` crate is slow or loses information: for each message it allocates,
//! reads the clock and looks up the topic. It also panics on a header name that is not UTF-8, and omits the partition
//! from errors.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use anyhow::Context;
use rdkafka::ClientContext;
use rdkafka::bindings::{self as sys, rd_kafka_vtype_t::*, rd_kafka_vu_s__bindgen_ty_1 as Argument};
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer};

use super::client::ErrorCollector;
use super::partition::Partition;
use crate::connectors::http::client::oauth2::AccessToken;

/// Disables OpenSSL's `atexit` handler, which would free tables that closing clients still use.
pub fn disable_openssl_atexit() {
    const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;
    unsafe extern "C" {
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
    }
    // SAFETY: it may be called at any time and on any thread, with no settings.
    unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, ptr::null()) };
}

/// # Safety
/// `text` is null, or a C string that lives for `'a`.
unsafe fn borrow_text<'a>(text: *const c_char) -> Cow<'a, str> {
    if text.is_null() { Cow::default() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

/// # Safety
/// `start` is null, or points to `len` bytes that live for `'a`.
unsafe fn borrow_bytes<'a>(start: *const c_void, len: usize) -> Option<&'a [u8]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
}

/// Delivers all queued logs and errors to the consumer's [`ErrorCollector`].
pub fn poll_events(consumer: &BaseConsumer<ErrorCollector>) {
    // SAFETY: the client is alive, and the handle is released before the client is dropped.
    let event_count = unsafe {
        let queue = sys::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        NonNull::new(queue).map_or(0, |_| {
            let event_count = sys::rd_kafka_queue_length(queue);
            sys::rd_kafka_queue_destroy(queue);
            event_count
        })
    };
    (0..event_count).for_each(|_| _ = consumer.poll(Duration::ZERO));
}

/// Sets the token and the SASL extensions of the client's later OAUTHBEARER logins.
pub fn set_oauth_token(
    client: &Client<impl ClientContext>,
    token: &AccessToken,
    extensions: &BTreeMap<String, String>,
) -> anyhow::Result<()> {
    // librdkafka rejects a token that has expired, which is for the broker to decide.
    let lifetime = token.expires_at.duration_since(Instant::now()).max(Duration::from_secs(60));
    let expiry_millis = jiff::Timestamp::now().as_millisecond() + lifetime.as_millis() as i64;
    let value = CString::new(&*token.value).ok().context("the access token contains a NUL byte")?;
    let extensions = extensions.iter().flat_map(|(name, value)| [CString::new(&**name), CString::new(&**value)]);
    let extensions: Vec<_> = extensions.collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    let mut error_text = [0; 256];
    // SAFETY: the client is alive, the call copies the strings, and the lengths are those of the arrays.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            expiry_millis,
            c"eddy".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            error_text.as_mut_ptr(),
            error_text.len(),
        )
    };
    // `error_text` may quote the token.
    anyhow::ensure!(
        code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
        "the access token is not valid for SASL"
    );
    Ok(())
}

/// A queue that receives the messages and the errors of some partitions.
pub struct ConsumerQueue<'a> {
    client: *mut sys::rd_kafka_t,
    queue: *mut sys::rd_kafka_queue_t,
    consumer: PhantomData<&'a ()>,
}

impl<'a> ConsumerQueue<'a> {
    pub fn new(consumer: &'a BaseConsumer<ErrorCollector>) -> Self {
        let client = consumer.client().native_ptr();
        // SAFETY: the client outlives `'a`, and so the queue.
        Self { client, queue: unsafe { sys::rd_kafka_queue_new(client) }, consumer: PhantomData }
    }

    /// Call it before the partition is assigned.
    pub fn add_partition(&self, partition: &Partition) -> anyhow::Result<()> {
        let topic = CString::new(&*partition.topic)?;
        // SAFETY: the client and both queues are alive. The forwarding outlasts the handle.
        unsafe {
            let partition_queue = sys::rd_kafka_queue_get_partition(self.client, topic.as_ptr(), partition.number);
            anyhow::ensure!(!partition_queue.is_null(), "{partition} has no queue");
            sys::rd_kafka_queue_forward(partition_queue, self.queue);
            sys::rd_kafka_queue_destroy(partition_queue);
        }
        Ok(())
    }

    /// Waits up to `timeout` for one message, and takes up to `max_count` that are already queued.
    pub fn poll_batch(&self, max_count: usize, timeout: Duration) -> Vec<FetchedMessage<'_>> {
        let mut messages = Vec::<FetchedMessage>::with_capacity(max_count);
        let mut fill = |capacity: usize, timeout: Duration| {
            // SAFETY: `FetchedMessage` is a message pointer, the vector has the capacity, and the call initializes `count`
            // elements.
            unsafe {
                let spare = messages.spare_capacity_mut().as_mut_ptr().cast();
                let count =
                    sys::rd_kafka_consume_batch_queue(self.queue, timeout.as_millis() as c_int, spare, capacity);
                messages.set_len(messages.len() + count.max(0) as usize);
                count
            }
        };
        if max_count > 0 && fill(1, timeout) > 0 {
            fill(max_count - 1, Duration::ZERO);
        }
        messages
    }

    /// The partition's high watermark in the last fetch response.
    pub fn get_high_watermark(&self, partition: &Partition) -> Option<i64> {
        let (topic, mut low, mut high) = (CString::new(&*partition.topic).ok()?, -1, -1);
        // SAFETY: the client is alive, and the rest are locals.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(self.client, topic.as_ptr(), partition.number, &mut low, &mut high)
        };
        (high >= 0).then_some(high)
    }
}

impl Drop for ConsumerQueue<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the queue's only handle.
        unsafe { sys::rd_kafka_queue_destroy(self.queue) }
    }
}

/// A message header's name and value.
pub type Header<'a> = (Cow<'a, str>, &'a [u8]);

/// A message or a partition's error. Its buffers live until it is dropped.
#[repr(transparent)]
pub struct FetchedMessage<'a>(NonNull<sys::rd_kafka_message_t>, PhantomData<&'a ()>);

impl FetchedMessage<'_> {
    fn raw(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: it owns the message.
        unsafe { self.0.as_ref() }
    }

    pub fn error(&self) -> Option<(Code, Cow<'_, str>)> {
        let is_error = self.raw().err != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        // SAFETY: the text is static, or the message's.
        is_error.then(|| (self.raw().err.into(), unsafe { borrow_text(sys::rd_kafka_message_errstr(self.raw())) }))
    }

    pub fn partition(&self) -> Option<Partition> {
        // SAFETY: the message holds a reference to its topic.
        let topic =
            NonNull::new(self.raw().rkt).map(|topic| unsafe { borrow_text(sys::rd_kafka_topic_name(topic.as_ptr())) });
        Some(Partition { topic: topic?.into_owned(), number: self.raw().partition })
    }

    pub fn shares_partition(&self, other: &Self) -> bool {
        (self.raw().rkt, self.raw().partition) == (other.raw().rkt, other.raw().partition)
    }

    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    /// The epoch of the leader that appended the message, if the broker reports it.
    pub fn get_leader_epoch(&self) -> Option<i32> {
        // SAFETY: it owns the message.
        Some(unsafe { sys::rd_kafka_message_leader_epoch(self.raw()) }).filter(|&epoch| epoch >= 0)
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the bytes are the message's.
        unsafe { borrow_bytes(self.raw().key, self.raw().key_len) }
    }

    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the bytes are the message's.
        unsafe { borrow_bytes(self.raw().payload, self.raw().len) }
    }

    pub fn get_timestamp_millis(&self) -> Option<i64> {
        // SAFETY: the timestamp's type is optional.
        Some(unsafe { sys::rd_kafka_message_timestamp(self.raw(), ptr::null_mut()) }).filter(|&millis| millis != -1)
    }

    /// A null value reads as an empty one.
    pub fn headers(&self) -> Vec<Header<'_>> {
        let (mut native_headers, mut headers) = (ptr::null_mut(), Vec::new());
        // SAFETY: the list, its names and its values are the message's, and the index is in range.
        unsafe {
            sys::rd_kafka_message_headers(self.raw(), &mut native_headers);
            for index in 0..if native_headers.is_null() { 0 } else { sys::rd_kafka_header_cnt(native_headers) } {
                let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
                sys::rd_kafka_header_get_all(native_headers, index, &mut name, &mut value, &mut len);
                headers.push((borrow_text(name), borrow_bytes(value, len).unwrap_or_default()));
            }
        }
        headers
    }
}

impl Drop for FetchedMessage<'_> {
    fn drop(&mut self) {
        // SAFETY: it owns the message.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

#[derive(Debug, PartialEq)]
pub struct OutgoingMessage<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// 0 for the time of sending.
    pub millis: i64,
    pub headers: Vec<(&'a str, &'a [u8])>,
}

/// Returns the partition that the Java client's default partitioner gives `key`.
pub fn compute_partition(key: &[u8], partition_count: i32) -> i32 {
    let (start, none) = (key.as_ptr().cast(), ptr::null_mut());
    // SAFETY: it reads only the key, and the count is not 0.
    unsafe { sys::rd_kafka_msg_partitioner_murmur2(ptr::null(), start, key.len(), partition_count.max(1), none, none) }
}

/// A producer's handle on a topic.
pub struct TopicProducer<'a> {
    client: *mut sys::rd_kafka_t,
    topic: NonNull<sys::rd_kafka_topic_t>,
    producer: PhantomData<&'a ()>,
}

impl<'a> TopicProducer<'a> {
    pub fn new(producer: &'a BaseProducer<ErrorCollector>, topic: &str) -> anyhow::Result<Self> {
        let (client, name) = (producer.client().native_ptr(), CString::new(topic)?);
        // SAFETY: the client outlives `'a`, and so the handle. With no settings it takes the client's.
        let handle = NonNull::new(unsafe { sys::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut()) });
        Ok(Self { client, topic: handle.with_context(|| format!("cannot open `{topic}`"))?, producer: PhantomData })
    }

    /// Queues a copy of `message`. A later failure is reported to the [`ErrorCollector`] with `message_id`.
    pub fn produce(&self, message: &OutgoingMessage, partition: Option<i32>, message_id: usize) -> Result<(), Code> {
        const ANY_PARTITION: i32 = -1;
        let memory = |bytes: Option<&[u8]>| {
            let (ptr, size) =
                bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()));
            Argument { mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr, size } }
        };
        // SAFETY: each argument has the type that its tag names. The call copies the key and the value, and takes
        // over the headers only if it succeeds.
        unsafe {
            let count = message.headers.len();
            let headers = if count == 0 { ptr::null_mut() } else { sys::rd_kafka_headers_new(count) };
            for (name, value) in &message.headers {
                let (name_len, value_len) = (name.len() as isize, value.len() as isize);
                sys::rd_kafka_header_add(headers, name.as_ptr().cast(), name_len, value.as_ptr().cast(), value_len);
            }
            let tagged = |vtype, u| sys::rd_kafka_vu_t { vtype, u };
            let arguments = [
                tagged(RD_KAFKA_VTYPE_RKT, Argument { rkt: self.topic.as_ptr() }),
                tagged(RD_KAFKA_VTYPE_PARTITION, Argument { i32_: partition.unwrap_or(ANY_PARTITION) }),
                tagged(RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: sys::RD_KAFKA_MSG_F_COPY }),
                tagged(RD_KAFKA_VTYPE_KEY, memory(message.key)),
                tagged(RD_KAFKA_VTYPE_VALUE, memory(message.value)),
                tagged(RD_KAFKA_VTYPE_TIMESTAMP, Argument { i64_: message.millis }),
                tagged(RD_KAFKA_VTYPE_OPAQUE, Argument { ptr: ptr::without_provenance_mut(message_id) }),
                tagged(RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
            ];
            let error = sys::rd_kafka_produceva(self.client, arguments.as_ptr(), arguments.len());
            if error.is_null() {
                return Ok(());
            }
            let code = sys::rd_kafka_error_code(error);
            sys::rd_kafka_error_destroy(error);
            if !headers.is_null() {
                sys::rd_kafka_headers_destroy(headers);
            }
            Err(code.into())
        }
    }

    /// Sends what is queued. Returns whether all of it has been delivered, or reported as failed.
    pub fn flush(&self, timeout: Duration) -> bool {
        // SAFETY: the client is alive.
        let code = unsafe { sys::rd_kafka_flush(self.client, timeout.as_millis() as c_int) };
        code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}

impl Drop for TopicProducer<'_> {
    fn drop(&mut self) {
        // SAFETY: it owns one reference to the topic.
        unsafe { sys::rd_kafka_topic_destroy(self.topic.as_ptr()) }
    }
}
