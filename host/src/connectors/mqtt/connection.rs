//! The packets of one connection, with its keep-alive. The library encodes and decodes them. Its event loop is not
//! used, because it disconnects at an oversized message, which a persistent session would then redeliver forever.

use std::io;
use std::time::Duration;

use anyhow::anyhow;
use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use rumqttc::mqttbytes::Error as CodecError;
use rumqttc::{FixedHeader, Packet, PacketType, Publish};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use crate::config::{Period, Size};
use crate::io::retry::ConnectorError;
use crate::io::tcp::ByteStream;
use crate::io::tls::Tls;

/// The longest topic with its length, and a packet identifier.
const MAX_VARIABLE_HEADER_BYTES: usize = 2 + u16::MAX as usize + 2;
const READ_BYTES: usize = 64 << 10;
/// [`Connection::receive`] stops reading once it has buffered this many bytes.
const MAX_READ_AHEAD_BYTES: usize = 256 << 10;
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Connection {
    stream: Box<dyn ByteStream>,
    /// The broker's host and port.
    address: String,
    keep_alive: Duration,
    max_message: Size,
    read_buffer: BytesMut,
    write_buffer: BytesMut,
    /// The bytes of the last packet that are discarded, because its payload exceeds `max_message`.
    discarded_bytes: usize,
    /// The part of `discarded_bytes` that has not arrived yet.
    bytes_to_skip: usize,
    last_write_time: Instant,
}

impl Connection {
    pub fn new(stream: Box<dyn ByteStream>, address: String, keep_alive: Duration, max_message: Size) -> Self {
        Self {
            stream,
            address,
            keep_alive,
            max_message,
            read_buffer: BytesMut::new(),
            write_buffer: BytesMut::new(),
            discarded_bytes: 0,
            bytes_to_skip: 0,
            last_write_time: Instant::now(),
        }
    }

    pub fn queue_packet(&mut self, packet: &Packet) -> anyhow::Result<()> {
        let result = packet.write(&mut self.write_buffer, usize::MAX);
        result.map(drop).map_err(|cause| anyhow!("cannot encode a {:?} packet: {cause}", packet.packet_type()))
    }

    /// Writes the queued packets.
    pub async fn flush(&mut self) -> Result<(), ConnectorError> {
        if self.write_buffer.is_empty() {
            return Ok(());
        }
        while !self.write_buffer.is_empty() {
            let result = timeout(self.keep_alive, self.stream.write_buf(&mut self.write_buffer)).await;
            self.check_transfer(result.ok())?;
        }
        let result = timeout(self.keep_alive, self.stream.flush()).await;
        self.check_transfer(result.ok().map(|result| result.map(|()| 1)))?;
        self.last_write_time = Instant::now();
        Ok(())
    }

    /// The time from which [`Self::ping_if_due`] sends a ping.
    fn get_ping_time(&self) -> Instant {
        self.last_write_time + self.keep_alive / 2
    }

    /// Returns whether it sent a ping.
    pub async fn ping_if_due(&mut self) -> Result<bool, ConnectorError> {
        let is_due = Instant::now() >= self.get_ping_time();
        if is_due {
            self.queue_packet(&Packet::PingReq)?;
            self.flush().await?;
        }
        Ok(is_due)
    }

    /// Waits up to `keep_alive` for data, and buffers all that has arrived. It is safe to cancel.
    pub async fn receive(&mut self) -> Result<(), ConnectorError> {
        self.read_buffer.reserve(READ_BYTES);
        let result = timeout(self.keep_alive, self.stream.read_buf(&mut self.read_buffer)).await;
        self.check_transfer(result.ok())?;
        // The next call reports an error or the end of the stream.
        while self.read_buffer.len() < MAX_READ_AHEAD_BYTES
            && matches!(self.stream.read_buf(&mut self.read_buffer).now_or_never(), Some(Ok(1..)))
        {}
        Ok(())
    }

    /// Like [`Self::receive`] for a connection that may be idle. It times out only if a ping gets no response.
    pub async fn receive_with_pings(&mut self) -> Result<(), ConnectorError> {
        while !self.ping_if_due().await? {
            if let Ok(result) = timeout_at(self.get_ping_time(), self.receive()).await {
                return result;
            }
        }
        self.receive().await
    }

    /// Waits for the next packet.
    pub async fn read_packet(&mut self) -> Result<Packet, ConnectorError> {
        loop {
            if let Some(packet) = self.take_packet()? {
                return Ok(packet);
            }
            self.receive().await?;
        }
    }

    /// Returns the next buffered packet, if it is complete. A payload far over `max_message` is truncated.
    pub fn take_packet(&mut self) -> anyhow::Result<Option<Packet>> {
        let skipped_bytes = self.bytes_to_skip.min(self.read_buffer.len());
        self.read_buffer.advance(skipped_bytes);
        (self.bytes_to_skip, self.discarded_bytes) = (self.bytes_to_skip - skipped_bytes, 0);
        let result = match Packet::read(&mut self.read_buffer, self.max_message.bytes() + MAX_VARIABLE_HEADER_BYTES) {
            Ok(packet) => Ok(Some(packet)),
            Err(CodecError::InsufficientBytes(_)) => Ok(None),
            Err(CodecError::PayloadSizeLimitExceeded(length)) => self.take_oversized_publish(length),
            Err(cause) => Err(cause),
        };
        result.map_err(|cause| anyhow!("{} sent an invalid MQTT packet: {cause}", self.address))
    }

    /// The size of the payload of `publish`, which is the last packet taken, before any truncation.
    pub fn get_payload_size(&self, publish: &Publish) -> Size {
        Size((publish.payload.len() + self.discarded_bytes) as u64)
    }

    fn take_oversized_publish(&mut self, remaining_length: usize) -> Result<Option<Packet>, CodecError> {
        let length_bytes = 1 + self.read_buffer[1..].iter().take_while(|&&byte| byte >= 0x80).count();
        let header = FixedHeader::new(self.read_buffer[0], length_bytes, remaining_length);
        if header.packet_type()? != PacketType::Publish {
            return Err(CodecError::PayloadSizeLimitExceeded(remaining_length));
        }
        let kept_bytes = 1 + length_bytes + MAX_VARIABLE_HEADER_BYTES;
        if self.read_buffer.len() < kept_bytes {
            return Ok(None);
        }
        self.discarded_bytes = header.frame_length() - kept_bytes;
        self.bytes_to_skip = self.discarded_bytes;
        Ok(Some(Packet::Publish(Publish::read(header, self.read_buffer.split_to(kept_bytes).freeze())?)))
    }

    /// Returns the error for a packet that the protocol does not allow at this point.
    pub fn reject_packet(&self, packet: &Packet) -> ConnectorError {
        anyhow!("{} sent an unexpected {:?} packet", self.address, packet.packet_type()).into()
    }

    /// Reads until the broker closes the connection. Closing a socket with unread data resets the connection, and the
    /// broker could then miss the last acknowledgements.
    pub async fn disconnect(mut self) {
        let exchange = async {
            self.queue_packet(&Packet::Disconnect).ok()?;
            self.flush().await.ok()?;
            self.stream.shutdown().await.ok()?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.ok()
        };
        _ = timeout(DISCONNECT_TIMEOUT, exchange).await;
    }

    /// `result` is the byte count of a read or a write, or `None` if it timed out.
    fn check_transfer(&self, result: Option<io::Result<usize>>) -> Result<(), ConnectorError> {
        let Self { address, keep_alive, .. } = self;
        Err(ConnectorError::transient(match result {
            Some(Ok(1..)) => return Ok(()),
            Some(Ok(0)) => format!("the broker {address} closed the connection"),
            // With TLS 1.3, the rejection of a client certificate arrives after the handshake.
            Some(Err(cause)) if Tls::is_rejection(&cause) => {
                return Err(anyhow!("cannot connect to {address}: {cause}").into());
            }
            Some(Err(cause)) => format!("the connection to the broker {address} failed: {cause}"),
            None => format!("the broker {address} did not respond in {} (keep_alive)", Period(*keep_alive)),
        }))
    }
}
