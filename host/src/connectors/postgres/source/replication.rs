//! A connection in replication mode, which `tokio-postgres` cannot open.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio_postgres::Config;
use tokio_postgres::config::SslNegotiation;
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::offset::Lsn;
use crate::connectors::postgres::client::PostgresError;
use crate::connectors::postgres::endpoint::Endpoint;
use crate::io::tcp::ByteStream;
use crate::record::Micros;

/// 2000-01-01, from which the protocol counts microseconds.
pub const POSTGRES_EPOCH: Micros = 946_684_800_000_000;
const READ_BUFFER_BYTES: usize = 256 << 10;
/// The server allocates no larger message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
const COPY_BOTH_RESPONSE_TAG: u8 = b'W';

type Socket = Box<dyn ByteStream>;
type Result<T> = std::result::Result<T, PostgresError>;

pub struct ReplicationConnection {
    reader: MessageReader,
    writer: MessageWriter,
}

impl ReplicationConnection {
    pub async fn open(endpoint: &Endpoint, config: &Config, tls: Option<MakeRustlsConnect>) -> Result<Self> {
        let mut socket = endpoint.open_socket().await?;
        if let Some(mut tls) = tls {
            if config.get_ssl_negotiation() == SslNegotiation::Postgres {
                let mut request = BytesMut::new();
                frontend::ssl_request(&mut request);
                socket.write_all(&request).await?;
                if socket.read_u8().await? != b'S' {
                    return Err(PostgresError::Fatal("the server does not support TLS".to_owned()));
                }
            }
            let Ok(connector) = MakeTlsConnect::<Socket>::make_tls_connect(&mut tls, endpoint.get_host_name());
            socket = Box::new(connector.connect(socket).await?);
        }
        let (reader, writer) = tokio::io::split(socket);
        let mut connection =
            Self { reader: MessageReader { socket: reader, buffer: BytesMut::new() }, writer: MessageWriter(writer) };
        let parameters = [
            ("replication", Some("database")),
            ("client_encoding", Some("UTF8")),
            ("user", config.get_user()),
            ("database", config.get_dbname()),
            ("options", config.get_options()),
            ("application_name", config.get_application_name()),
        ];
        let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        connection.writer.send(|out| frontend::startup_message(parameters, out)).await?;
        connection.authenticate(config).await?;
        connection.read_result().await?;
        Ok(connection)
    }

    async fn authenticate(&mut self, config: &Config) -> Result<()> {
        let (user, password) = (config.get_user().unwrap_or_default(), config.get_password().unwrap_or_default());
        // Set until the server has proved that it knows the password.
        let mut scram = None;
        let reject_server = |error: io::Error| PostgresError::Fatal(format!("SCRAM authentication failed: {error}"));
        loop {
            match (self.reader.read_message().await?, &mut scram) {
                (Some(Message::AuthenticationOk), None) => return Ok(()),
                (Some(Message::AuthenticationCleartextPassword), None) => {
                    self.writer.send(|out| frontend::password_message(password, out)).await?;
                }
                (Some(Message::AuthenticationMd5Password(body)), None) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    self.writer.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (Some(Message::AuthenticationSasl(_)), None) => {
                    let message =
                        scram.insert(ScramSha256::new(password, sasl::ChannelBinding::unsupported())).message();
                    self.writer.send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, message, out)).await?;
                }
                (Some(Message::AuthenticationSaslContinue(body)), Some(exchange)) => {
                    exchange.update(body.data()).map_err(reject_server)?;
                    self.writer.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (Some(Message::AuthenticationSaslFinal(body)), Some(exchange)) => {
                    exchange.finish(body.data()).map_err(reject_server)?;
                    scram = None;
                }
                _ => {
                    return Err(PostgresError::Fatal("the server's authentication method is not supported".to_owned()));
                }
            }
        }
    }

    /// Runs SQL or a replication command. Returns the first `N` columns of its last row, with "" for null.
    pub async fn run_command<const N: usize>(&mut self, command: &str) -> Result<[String; N]> {
        self.writer.send(|out| frontend::query(command, out)).await?;
        let mut columns = self.read_result().await?.into_iter();
        Ok(std::array::from_fn(|_| columns.next().unwrap_or_default()))
    }

    async fn read_result(&mut self) -> Result<Vec<String>> {
        let mut columns = Vec::new();
        loop {
            match self.reader.read_message().await? {
                Some(Message::DataRow(row)) => {
                    let get_text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
                    columns = row.ranges().map(|range| Ok(range.map(get_text).unwrap_or_default())).collect()?;
                }
                Some(Message::ReadyForQuery(_)) | None => return Ok(columns),
                Some(_) => {}
            }
        }
    }

    /// Runs a `START_REPLICATION` command.
    pub async fn start_streaming(mut self, command: &str) -> Result<(MessageReader, MessageWriter)> {
        let [] = self.run_command(command).await?;
        Ok((self.reader, self.writer))
    }
}

pub enum StreamMessage {
    /// A message of the output plugin.
    Data(Bytes),
    /// The server has sent all transactions that were committed before `lsn`.
    Keepalive { lsn: Lsn },
}

pub struct MessageReader {
    socket: ReadHalf<Socket>,
    buffer: BytesMut,
}

impl MessageReader {
    /// It is cancel safe.
    pub async fn read_stream_message(&mut self) -> Result<StreamMessage> {
        loop {
            let mut data = match self.read_message().await? {
                Some(Message::CopyData(body)) => body.into_bytes(),
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => continue,
                _ => return Err(PostgresError::Transient("the server ended the replication stream".to_owned())),
            };
            return match data.try_get_u8() {
                // Two LSNs and a time precede the data.
                Ok(b'w') if data.len() >= 24 => Ok(StreamMessage::Data(data.split_off(24))),
                Ok(b'k') if data.len() >= 8 => Ok(StreamMessage::Keepalive { lsn: Lsn(data.get_u64()) }),
                _ => Err(PostgresError::Fatal("invalid message in the replication stream".to_owned())),
            };
        }
    }

    /// Returns `None` for `CopyBothResponse`, which the parser does not know. It is cancel safe.
    async fn read_message(&mut self) -> Result<Option<Message>> {
        loop {
            if let Some(header) = Header::parse(&self.buffer)? {
                let length = header.len() as usize + 1;
                if length > MAX_MESSAGE_BYTES {
                    return Err(PostgresError::Fatal(format!("invalid message of {length} bytes from the server")));
                }
                if header.tag() == COPY_BOTH_RESPONSE_TAG && self.buffer.len() >= length {
                    self.buffer.advance(length);
                    return Ok(None);
                }
            }
            match Message::parse(&mut self.buffer)? {
                Some(Message::ErrorResponse(body)) => return Err(classify_error_response(&body)?),
                Some(message) => return Ok(Some(message)),
                None if self.buffer.capacity() - self.buffer.len() < READ_BUFFER_BYTES / 16 => {
                    self.buffer.reserve(READ_BUFFER_BYTES);
                }
                None => {}
            }
            if self.socket.read_buf(&mut self.buffer).await? == 0 {
                return Err(PostgresError::Transient("the server closed the replication connection".to_owned()));
            }
        }
    }
}

fn classify_error_response(body: &ErrorResponseBody) -> io::Result<PostgresError> {
    let find_field = |tag| {
        let field = body.fields().find(|field| Ok(field.type_() == tag))?;
        io::Result::Ok(field.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default())
    };
    let code = find_field(b'C')?;
    let error = PostgresError::classify_response(&code, &find_field(b'M')?, None);
    // The slot is in use, until the server notices that the connection of a killed job has closed.
    Ok(if code == "55006" { PostgresError::Transient(error.into_cause()) } else { error })
}

pub struct MessageWriter(WriteHalf<Socket>);

impl MessageWriter {
    /// Advances the slot to `lsn`, and requests a keepalive.
    pub async fn confirm_lsn(&mut self, lsn: Lsn) -> Result<()> {
        let mut update = vec![b'r'];
        // The positions that are written, flushed and applied.
        (0..3).for_each(|_| update.put_u64(lsn.0));
        update.put_i64(jiff::Timestamp::now().as_microsecond() - POSTGRES_EPOCH);
        update.put_u8(1);
        self.send(|out| frontend::CopyData::new(&update[..]).map(|message| message.write(out))).await
    }

    async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message)?;
        self.0.write_all(&message).await?;
        Ok(self.0.flush().await?)
    }
}
