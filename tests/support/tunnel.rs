//! A proxy on loopback that speaks HTTP `CONNECT` and SOCKS5, and sends every connection to one server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

const SOCKS5: u8 = 5;

pub struct Tunnel {
    pub address: String,
    /// The head of each `CONNECT`, or `socks5`.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl Tunnel {
    /// It runs until the tests end.
    pub fn to(server: &str) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let tunnel = Self { address: listener.local_addr()?.to_string(), requests: Arc::default() };
        let (server, requests) = (server.trim_start_matches("https://").to_owned(), tunnel.requests.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, requests) = (server.clone(), requests.clone());
                thread::spawn(move || relay(&client, &server, &requests));
            }
        });
        Ok(tunnel)
    }
}

fn relay(mut client: &TcpStream, server: &str, requests: &Mutex<Vec<String>>) -> io::Result<u64> {
    let (mut reader, mut request) = (BufReader::new(client), String::new());
    if reader.fill_buf()?.first() == Some(&SOCKS5) {
        // One method is offered, and then an IPv4 address and a port are asked for.
        reader.read_exact(&mut [0; 3])?;
        client.write_all(&[SOCKS5, 0])?;
        reader.read_exact(&mut [0; 10])?;
        client.write_all(&[SOCKS5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        request += "socks5";
    } else {
        while reader.read_line(&mut request)? > "\r\n".len() {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    requests.lock().push(request);
    let mut server = TcpStream::connect(server)?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut back));
    io::copy(&mut reader, &mut server)
}
