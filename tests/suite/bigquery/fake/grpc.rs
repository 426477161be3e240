//! Just enough of gRPC, on bare HTTP/2, so that the fake sees the bytes and can break a connection.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::service::{Answer, Session, State};

const MAX_REQUEST_BYTES: usize = 10_000_000;

pub async fn serve(listener: tokio::net::TcpListener, tls: Option<rustls::ServerConfig>, state: Arc<Mutex<State>>) {
    let acceptor = tls.map(|mut config| {
        config.alpn_protocols = vec![b"h2".to_vec()];
        tokio_rustls::TlsAcceptor::from(Arc::new(config))
    });
    while let Ok((socket, _)) = listener.accept().await {
        let (acceptor, state) = (acceptor.clone(), state.clone());
        _ = socket.set_nodelay(true);
        tokio::spawn(async move {
            let Some(acceptor) = acceptor else { return connection(socket, state).await };
            if let Ok(socket) = acceptor.accept(socket).await {
                connection(socket, state).await;
            }
        });
    }
}

async fn connection(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, state: Arc<Mutex<State>>) {
    let cut = CancellationToken::new();
    let service = hyper::service::service_fn(|request| {
        let (frames, mut receiver) = mpsc::unbounded_channel();
        tokio::spawn(cut.clone().run_until_cancelled_owned(call(request, state.clone(), frames, cut.clone())));
        async move {
            // As on the real service, not even the headers come before the first answer.
            let mut first = receiver.recv().await;
            let frames = futures_util::stream::poll_fn(move |context| match first.take() {
                Some(frame) => Some(Ok::<_, Infallible>(frame)).into(),
                None => receiver.poll_recv(context).map(|frame| frame.map(Ok)),
            });
            Response::builder().header("content-type", "application/grpc").body(StreamBody::new(frames))
        }
    });
    let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    cut.run_until_cancelled(builder.serve_connection(TokioIo::new(socket), service)).await;
}

async fn call(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
    frames: mpsc::UnboundedSender<Frame<Bytes>>,
    cut: CancellationToken,
) {
    let (head, mut body) = request.into_parts();
    let (mut session, mut unread, idle) = (Session::new(head), BytesMut::new(), state.lock().idle.clone());
    let status = loop {
        let message = tokio::select! {
            message = next_message(&mut body, &mut unread) => message,
            () = idle.notified() => break Status::aborted("Closing the stream because it has been inactive"),
        };
        let answer = match message {
            Some(message) if message.len() >= MAX_REQUEST_BYTES => {
                break Status::invalid_argument("the request is too large");
            }
            Some(message) => state.lock().answer(&mut session, message),
            None => break Status::ok(""),
        };
        match answer {
            Answer::Message(message) => {
                let mut framed = vec![0];
                framed.put_u32(message.len() as u32);
                _ = frames.send(Frame::data([framed, message].concat().into()));
            }
            Answer::End(status) => break status,
            Answer::Cut => return cut.cancel(),
            Answer::Hang => std::future::pending().await,
        }
    };
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers).unwrap();
    _ = frames.send(Frame::trailers(trailers));
}

async fn next_message(body: &mut Incoming, unread: &mut BytesMut) -> Option<Bytes> {
    loop {
        if let Some(length) = unread.get(1..5).map(|mut length| length.get_u32() as usize)
            && unread.len() >= 5 + length
        {
            return Some(unread.split_to(5 + length).freeze().slice(5..));
        }
        unread.extend_from_slice(&body.frame().await?.ok()?.into_data().ok()?);
    }
}
