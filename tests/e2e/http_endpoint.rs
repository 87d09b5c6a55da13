//! A client for the HTTP endpoint that the operator serves on its `--listen` address.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

pub struct HttpResponse {
    /// The status line, the headers and the body.
    pub text: String,
}

impl HttpResponse {
    pub fn get_status_code(&self) -> u16 {
        self.text.split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn get_body(&self) -> &str {
        let (_headers, body) = self.text.split_once("\r\n\r\n").unwrap();
        body
    }
}

/// Returns `ip_address` with a TCP port that is currently unused, as a value for `--listen`.
pub fn find_free_address(ip_address: &str) -> String {
    let listener = TcpListener::bind((ip_address, 0)).unwrap();
    listener.local_addr().unwrap().to_string()
}

pub fn fetch_response(address: &str, path: &str) -> HttpResponse {
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    HttpResponse { text }
}
