//! HTTP/2 connections to the server of a kubeconfig, as its user or as someone that it impersonates.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use keelson_net::outbound::Kubeconfig;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// An API server, with the credentials for it.
#[derive(Clone)]
pub struct Server {
    url: Uri,
    tls: TlsConnector,
    headers: HeaderMap,
}

/// One connection, which its clones share.
#[derive(Clone)]
pub struct Client {
    origin: String,
    connection: SendRequest<Full<Bytes>>,
    /// Sent with every request: the token, and whom to impersonate.
    headers: HeaderMap,
}

impl Server {
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        let (settings, url) = Kubeconfig::read(kubeconfig)?.current()?;

        // The TLS configuration is made from files, and a kubeconfig may hold its certificates inline.
        let folder = tempfile::tempdir()?;
        let (cert, key) = settings.identity.map(|identity| (identity.chain, identity.key)).unzip();
        let save = |name, pem: Option<Vec<u8>>| {
            let path = folder.path().join(name);
            pem.map(|pem| std::fs::write(&path, pem).map(|()| path)).transpose()
        };
        let ca = save("ca", settings.authorities)?;
        let cert = save("cert", cert)?;
        let key = save("key", key)?;
        let mut tls = keelson_api::tls::client_config(ca.as_deref(), cert.as_deref(), key.as_deref())?;
        Arc::make_mut(&mut tls).alpn_protocols = vec![b"h2".to_vec()];

        let mut headers = HeaderMap::new();
        if let Some(token) = settings.token {
            headers.insert("authorization", format!("Bearer {token}").parse()?);
        }
        Ok(Self { url: url.parse()?, tls: tls.into(), headers })
    }

    /// Opens a new connection.
    pub async fn connect(&self) -> Result<Client> {
        let host = self.url.host().context("the kubeconfig's server has no host")?;
        let socket = TcpStream::connect((host, self.url.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        let stream = self.tls.connect(host.to_owned().try_into()?, socket).await?;
        let (connection, driver) = Builder::new(TokioExecutor::new()).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Client {
            origin: self.url.to_string().trim_end_matches('/').into(),
            connection,
            headers: self.headers.clone(),
        })
    }
}

impl Client {
    /// A client on the same connection that impersonates this user.
    pub fn impersonating(&self, user: &str, groups: &[&str]) -> Result<Self> {
        let mut client = self.clone();
        client.headers.insert("impersonate-user", user.parse()?);
        for group in groups {
            client.headers.append("impersonate-group", group.parse()?);
        }
        Ok(client)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::POST, path, Some(object)).await
    }

    pub async fn update(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::PUT, path, Some(object)).await
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call(Method::PATCH, path, Some(patch)).await
    }

    /// Sends a GET, and returns as soon as the response's head has arrived.
    pub async fn get_streaming(&self, path: &str) -> Result<Response<Incoming>> {
        self.send(&Method::GET, path, None).await
    }

    /// Sends a GET, and reads the response to its end without keeping it. Returns its status and its size in bytes.
    pub async fn get_and_discard(&self, path: &str) -> Result<(StatusCode, usize)> {
        let (head, mut body) = self.get_streaming(path).await?.into_parts();
        let mut bytes = 0;
        while let Some(frame) = body.frame().await {
            bytes += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok((head.status, bytes))
    }

    /// Makes a call that must succeed, and parses its response.
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let (head, body) = self.send(&method, path, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{method} {path}: {} {:.300}", head.status, String::from_utf8_lossy(&body));
        Ok(serde_json::from_slice(&body)?)
    }

    async fn send(&self, method: &Method, path: &str, body: Option<&Value>) -> Result<Response<Incoming>> {
        let media_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = body.map(Value::to_string).unwrap_or_default();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.origin))
            .header("content-type", media_type)
            .body(Full::from(body))?;
        request.headers_mut().extend(self.headers.clone());
        Ok(self.connection.clone().send_request(request).await?)
    }
}
