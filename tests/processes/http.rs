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

use crate::harness::wait_for;

/// A client of one port on loopback, as one user.
#[derive(Clone)]
pub struct Http {
    port: u16,
    tls: Option<TlsConnector>,
}

/// A whole response, with its body parsed.
#[derive(Debug, PartialEq)]
pub struct JsonResponse {
    pub status: u16,
    pub body: Value,
}

/// A response whose body has yet to be read, whole or line by line.
pub struct StreamingResponse {
    pub status: u16,
    pub headers: ::http::HeaderMap,
    body: Incoming,
    /// What has arrived beyond the last line that `next_json` returned.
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

    /// Sends `body` as JSON, or no body if it is null. Returns `None` if the server cannot be reached.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &Value,
    ) -> Option<StreamingResponse> {
        let text = if body.is_null() { String::new() } else { body.to_string() };
        self.send_text(method, path, headers, text).await
    }

    /// Sends `body` as it is. Its content type is JSON unless `headers` name another.
    pub async fn send_text(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Option<StreamingResponse> {
        let mut request = ::http::Request::builder().method(method).uri(path).header("host", "localhost");
        if !headers.iter().any(|(name, _)| *name == "content-type") {
            request = request.header("content-type", "application/json");
        }
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.body(Full::from(body)).unwrap();

        let stream = TcpStream::connect(("127.0.0.1", self.port)).await.ok()?;
        match &self.tls {
            Some(tls) => exchange(tls.connect("localhost".try_into().unwrap(), stream).await.ok()?, request).await,
            None => exchange(stream, request).await,
        }
    }

    /// A GET whose body is left unread. Returns `None` if the server cannot be reached.
    pub async fn try_open(&self, path: &str) -> Option<StreamingResponse> {
        self.send("GET", path, &[], &Value::Null).await
    }

    /// A GET whose body is left unread, for a watch or for a body that is not JSON.
    pub async fn open(&self, path: &str) -> StreamingResponse {
        self.try_open(path).await.expect("the server answers")
    }

    /// A request that must be answered with JSON, whatever the status code.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> JsonResponse {
        self.send(method, path, &[], body).await.expect("the server answers").json().await
    }

    pub async fn get(&self, path: &str) -> JsonResponse {
        self.request("GET", path, &Value::Null).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> JsonResponse {
        self.request("POST", path, body).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> JsonResponse {
        self.request("PUT", path, body).await
    }

    pub async fn delete(&self, path: &str) -> JsonResponse {
        self.request("DELETE", path, &Value::Null).await
    }

    pub async fn merge_patch(&self, path: &str, patch: Value) -> JsonResponse {
        let headers = [("content-type", "application/merge-patch+json")];
        self.send("PATCH", path, &headers, &patch).await.expect("the server answers").json().await
    }

    /// A POST that must succeed. Returns the created object.
    pub async fn create(&self, collection: &str, object: Value) -> Value {
        let response = self.post(collection, &object).await;
        assert_eq!(response.status, 201, "{}", response.body);
        response.body
    }

    /// Repeats a GET until it is answered with `status`, and returns that response's JSON.
    pub async fn wait_for_status(&self, path: &str, status: u16) -> Value {
        self.poll(path, status).await.json().await.body
    }

    /// Repeats a GET until it succeeds, for a path such as `/readyz` whose body is not JSON.
    pub async fn wait_for_ok(&self, path: &str) {
        self.poll(path, 200).await;
    }

    async fn poll(&self, path: &str, status: u16) -> StreamingResponse {
        let probe = async || self.try_open(path).await.filter(|response| response.status == status);
        wait_for(&format!("{path} to answer {status}"), probe).await
    }

    /// The value of one series of `/metrics`. `name` includes the labels, if the series has any.
    pub async fn metric(&self, name: &str) -> f64 {
        let text = self.open("/metrics").await.text().await;
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
            .expect("the metric is there")
    }
}

/// Sends one request on a new connection, and returns once the response's head has arrived.
async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: ::http::Request<Full<Bytes>>,
) -> Option<StreamingResponse> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await.ok()?;
    let (head, body) = response.into_parts();
    Some(StreamingResponse { status: head.status.as_u16(), headers: head.headers, body, buffer: Vec::new() })
}

impl StreamingResponse {
    pub async fn text(self) -> String {
        String::from_utf8(self.body.collect().await.unwrap().to_bytes().into()).unwrap()
    }

    pub async fn json(self) -> JsonResponse {
        let status = self.status;
        JsonResponse { status, body: serde_json::from_str(&self.text().await).unwrap() }
    }

    /// The next line of a stream, such as a watch event. Returns `None` once the stream has ended.
    pub async fn next_json(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return Some(serde_json::from_slice(self.buffer.drain(..=end).as_slice()).unwrap());
            }
            self.buffer.extend(self.body.frame().await?.ok()?.into_data().unwrap_or_default());
        }
    }
}
