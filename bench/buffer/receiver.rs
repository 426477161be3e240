//! Takes POSTs on loopback and counts their lines. It prints its URL, and then the count for each line on stdin.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

static ROWS: AtomicUsize = AtomicUsize::new(0);

fn serve(mut socket: &TcpStream) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut line, mut body) = (BufReader::new(socket), String::new(), Vec::new());
    while reader.read_line(&mut line)? > 0 {
        if let Some(length) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            body.resize(length.trim().parse().map_err(std::io::Error::other)?, 0);
        } else if line == "\r\n" {
            reader.read_exact(&mut body)?;
            // Sums of bytes become vector instructions.
            let count = |block: &[u8]| usize::from(block.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>());
            ROWS.fetch_add(body.chunks(128).map(count).sum(), SeqCst);
            socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
        }
        line.clear();
    }
    Ok(())
}

fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || serve(&socket));
        }
    });
    std::io::stdin().lines().for_each(|_| println!("{}", ROWS.load(SeqCst)));
    Ok(())
}
