//! HTTP/2 connections to the server of a kubeconfig, as its user or as someone that it impersonates.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use keelson_net::outbound::Kubeconfig;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

#[derive(Clone)]
pub struct Server {
    url: Uri,
    tls: TlsConnector,
    headers: HeaderMap,
}

#[derive(Clone)]
pub struct Client {
    origin: String,
    connection: SendRequest<Full<Bytes>>,
    headers: HeaderMap,
}

impl Server {
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        let (settings, url) = Kubeconfig::read(kubeconfig)?.current()?;
        let folder = tempfile::tempdir()?;
        let (cert, key) = settings.identity.unzip();
        let save = |name, pem: Option<Vec<u8>>| {
            let path = folder.path().join(name);
            pem.map(|pem| std::fs::write(&path, pem).map(|()| path)).transpose()
        };
        let [ca, cert, key] = [save("ca", settings.authorities)?, save("cert", cert)?, save("key", key)?];
        let mut tls = keelson_api::tls::client_config(ca.as_deref(), cert.as_deref(), key.as_deref())?;
        std::sync::Arc::make_mut(&mut tls).alpn_protocols = vec![b"h2".to_vec()];
        let mut headers = HeaderMap::new();
        if let Some(token) = settings.token {
            headers.insert("authorization", format!("Bearer {token}").parse()?);
        }
        Ok(Self { url: url.parse()?, tls: tls.into(), headers })
    }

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
    /// On the same connection.
    pub fn acting_as(&self, user: &str, groups: &[&str]) -> Result<Self> {
        let mut client = self.clone();
        client.headers.insert("impersonate-user", user.parse()?);
        for group in groups {
            client.headers.append("impersonate-group", group.parse()?);
        }
        Ok(client)
    }

    /// A PATCH is a merge patch, and a null body is none.
    pub async fn open(&self, method: &str, path: &str, body: &Value) -> Result<Response<Incoming>> {
        let media_type = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.origin))
            .header("content-type", media_type);
        let mut request = request.body(Full::from(if body.is_null() { String::new() } else { body.to_string() }))?;
        request.headers_mut().extend(self.headers.clone());
        Ok(self.connection.clone().send_request(request).await?)
    }

    /// A call that must succeed.
    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (head, body) = self.open(method, path, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{method} {path}: {} {:.300}", head.status, String::from_utf8_lossy(&body));
        Ok(serde_json::from_slice(&body)?)
    }

    /// Reads an answer to its end without keeping it. Gives its code and its size.
    pub async fn drain(&self, path: &str) -> Result<(u16, usize)> {
        let (head, mut body) = self.open("GET", path, &Value::Null).await?.into_parts();
        let mut bytes = 0;
        while let Some(frame) = body.frame().await {
            bytes += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok((head.status.as_u16(), bytes))
    }
}
