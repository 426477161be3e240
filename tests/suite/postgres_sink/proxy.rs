//! A proxy between Eddy and PostgreSQL, which stalls or resets a connection at a statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The statement never arrives, and the server is not told that the client has gone.
    HangBefore,
    /// The statement arrives, and its response is dropped.
    HangAfter,
    /// The statement is executed, and the connection is reset.
    CutAfter,
}

pub struct Proxy {
    pub port: u16,
    has_injected_fault: Arc<AtomicBool>,
    _runtime: tokio::runtime::Runtime,
}

impl Proxy {
    /// Injects `fault` once: at the statement that contains `text`, after `skipped` such statements have passed.
    pub fn start(server_port: u16, (text, skipped): (&'static str, usize), fault: Fault) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, has_injected_fault) = (listener.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let (seen, struck) = (Arc::new(std::sync::atomic::AtomicUsize::new(0)), has_injected_fault.clone());
        let relay = async move |mut client: TcpStream| -> std::io::Result<()> {
            let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
            [&client, &server].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
            let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
            let statement = loop {
                tokio::select! {
                    read = client.read(&mut up) => match &up[..read?] {
                        [] => return Ok(()),
                        sent if memchr::memmem::find(sent, text.as_bytes()).is_some()
                            && seen.fetch_add(1, SeqCst) == skipped => break sent,
                        sent => server.write_all(sent).await?,
                    },
                    read = server.read(&mut down) => match &down[..read?] {
                        [] => return Ok(()),
                        answer => client.write_all(answer).await?,
                    },
                }
            };
            if fault != Fault::HangBefore {
                server.write_all(statement).await?;
                server.read_u8().await?;
            }
            struck.store(true, SeqCst);
            if fault == Fault::CutAfter { Ok(()) } else { std::future::pending().await }
        };
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let relay = relay.clone();
                tokio::spawn(async move { relay(client).await });
            }
        });
        Self { port, has_injected_fault, _runtime: runtime }
    }

    pub fn has_injected_fault(&self) -> bool {
        self.has_injected_fault.load(SeqCst)
    }
}
