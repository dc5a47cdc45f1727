//! A small HTTP/1.1 client, with one connection for each request.

use std::path::Path;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

#[derive(Clone)]
pub struct Http {
    port: u16,
    tls: Option<TlsConnector>,
}

pub struct Answer {
    pub status: u16,
    pub headers: ::http::HeaderMap,
    body: Incoming,
    buffer: Vec<u8>,
}

impl Http {
    pub fn plain(port: u16) -> Self {
        Self { port, tls: None }
    }

    /// Trusts `pki/ca.crt`, and presents `pki/USER.crt` if there is a user.
    pub fn secure(port: u16, pki: &Path, user: Option<&str>) -> Self {
        let [cert, key] = ["crt", "key"].map(|end| user.map(|user| pki.join(format!("{user}.{end}"))));
        let config =
            keelson_api::tls::client_config(Some(&pki.join("ca.crt")), cert.as_deref(), key.as_deref()).unwrap();
        Self { port, tls: Some(config.into()) }
    }

    pub fn with_tls(port: u16, config: tokio_rustls::rustls::ClientConfig) -> Self {
        Self { port, tls: Some(std::sync::Arc::new(config).into()) }
    }

    /// `None` if the server cannot be reached. A null body is none.
    pub async fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &Value) -> Option<Answer> {
        self.send_text(method, path, headers, if body.is_null() { String::new() } else { body.to_string() })
            .await
    }

    pub async fn send_text(&self, method: &str, path: &str, headers: &[(&str, &str)], body: String) -> Option<Answer> {
        let mut request = ::http::Request::builder().method(method).uri(path).header("host", "localhost");
        let plain =
            Some(("content-type", "application/json")).filter(|_| headers.iter().all(|each| each.0 != "content-type"));
        for (name, value) in plain.iter().chain(headers) {
            request = request.header(*name, *value);
        }
        let request = request.body(Full::from(body)).unwrap();
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await.ok()?;
        match &self.tls {
            Some(tls) => exchange(tls.connect("localhost".try_into().unwrap(), stream).await.ok()?, request).await,
            None => exchange(stream, request).await,
        }
    }

    pub async fn open(&self, path: &str) -> Answer {
        self.send("GET", path, &[], &Value::Null).await.expect("the server answers")
    }

    pub async fn json(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let answer = self.send(method, path, &[], body).await.expect("the server answers");
        (answer.status, serde_json::from_str(&answer.text().await).unwrap())
    }

    pub async fn get(&self, path: &str) -> (u16, Value) {
        self.json("GET", path, &Value::Null).await
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let text = self.open("/metrics").await.text().await;
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .expect("the metric is there")
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: ::http::Request<Full<Bytes>>,
) -> Option<Answer> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await.ok()?;
    let (head, body) = response.into_parts();
    Some(Answer { status: head.status.as_u16(), headers: head.headers, body, buffer: Vec::new() })
}

impl Answer {
    pub async fn text(self) -> String {
        String::from_utf8(self.body.collect().await.unwrap().to_bytes().into()).unwrap()
    }

    /// The next line of a stream, as JSON.
    pub async fn line(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return Some(serde_json::from_slice(self.buffer.drain(..=end).as_slice()).unwrap());
            }
            self.buffer.extend(self.body.frame().await?.ok()?.into_data().unwrap_or_default());
        }
    }
}
