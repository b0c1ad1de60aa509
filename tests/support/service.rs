//! A small HTTP service on loopback, for policies to call.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct Service {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Service {
    /// Gives every request the same answer, until the tests end.
    pub fn answering(reply: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("the test service");
        let service = Self {
            url: format!("http://{}", listener.local_addr().expect("the test service")),
            requests: Arc::default(),
        };
        let (requests, reply) = (service.requests.clone(), reply.to_string());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                requests.lock().expect("the test service").push(request);
                let _ = write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{reply}", reply.len());
            }
        });
        service
    }

    /// Each with its head and its body.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().expect("the test service").clone()
    }
}

fn read_request(stream: &TcpStream) -> String {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request).is_ok_and(|length| length > "\r\n".len()) {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let _ = reader.take(length.unwrap_or_default()).read_to_string(&mut request);
    request
}
