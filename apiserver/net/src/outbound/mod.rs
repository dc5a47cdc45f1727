//! JSON over HTTP/1.1 to servers that an administrator names: webhooks and token issuers.
//!
//! Invariants:
//! - A call goes to the URL given and nowhere else: no redirect is followed, and no proxy is used.
//! - A call ends within its timeout, and holds at most `MAX_ANSWER_BYTES`.
//! - An error never quotes a body, since whoever chose the URL may read the error.
//!
//! `http` URLs work too. A caller that needs TLS checks the scheme.

mod kubeconfig;
mod trust;

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::pki_types::ServerName;
use serde_json::Value;

pub use kubeconfig::Kubeconfig;

const JSON: &str = "application/json, */*";
/// Room for a conversion webhook to answer with a long list.
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 32;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often a server may put off one call with `Retry-After`. Kubernetes' clients allow as many.
const MAX_RETRIES: usize = 10;

#[derive(Clone, Default)]
pub struct Settings {
    /// The authorities of the server's certificate, in PEM. Without them, the system's.
    pub authorities: Option<Vec<u8>>,
    /// A certificate chain to show and its key, in PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub token: Option<String>,
    /// Read for each call, since such files are rotated. It takes the place of `token`.
    pub token_file: Option<PathBuf>,
    /// A name and a password, sent if there is no token.
    pub basic: Option<(String, String)>,
    /// The name that the server must prove and is addressed by, in place of the URL's host.
    pub server_name: Option<String>,
    /// Take any certificate.
    pub insecure: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings or the URL are wrong, so that trying again cannot help.
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    Connection(String),
    #[error("no answer within {0:?}: context deadline exceeded")]
    Timeout(Duration),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the answer {0}")]
    Answer(String),
}

impl Error {
    /// Whether the same call may well work a moment later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Connection(_) | Self::Timeout(_) => true,
            Self::Status(code) => is_busy(*code),
            Self::Setup(_) | Self::Answer(_) => false,
        }
    }
}

/// Clones share one pool of connections.
#[derive(Clone)]
pub struct Client {
    pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    authorization: Option<HeaderValue>,
    token_file: Option<PathBuf>,
    server_name: Option<String>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut connector = HttpsConnectorBuilder::new().with_tls_config(trust::config(&settings)?).https_or_http();
        if let Some(name) = &settings.server_name {
            let name = ServerName::try_from(name.clone())
                .map_err(|_| Error::Setup(format!("{name:?} is neither a host name nor an IP address")))?;
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS_PER_HOST)
            .build(connector.enable_http1().wrap_connector(tcp));
        let authorization = match (&settings.token, &settings.basic) {
            (Some(token), _) => Some(credential("Bearer", token)?),
            (None, Some((name, password))) => {
                Some(credential("Basic", &BASE64_STANDARD.encode(format!("{name}:{password}")))?)
            }
            (None, None) => None,
        };
        Ok(Self { pool, authorization, token_file: settings.token_file, server_name: settings.server_name })
    }

    /// A client for the current context of a kubeconfig, and its server's URL.
    pub fn from_kubeconfig(path: &Path) -> Result<(Self, String), Error> {
        let (settings, url) = Kubeconfig::read(path)?.current()?;
        let client = Self::new(settings).map_err(|error| Error::Setup(format!("{}: {error}", path.display())))?;
        Ok((client, url))
    }

    /// An answer with no body is `null`. A server that is busy and sends `Retry-After` is asked again, within `timeout`.
    pub async fn post_json(&self, url: &str, body: &Value, timeout: Duration) -> Result<Value, Error> {
        parse(&self.call(self.request(Method::POST, url, JSON, body.to_string().into())?, timeout).await?)
    }

    pub async fn get_json(&self, url: &str, timeout: Duration) -> Result<Value, Error> {
        parse(&self.get(url, JSON, timeout).await?)
    }

    pub async fn get(&self, url: &str, accept: &str, timeout: Duration) -> Result<Bytes, Error> {
        self.call(self.request(Method::GET, url, accept, Bytes::new())?, timeout).await
    }

    fn request(&self, method: Method, url: &str, accept: &str, body: Bytes) -> Result<Request<Full<Bytes>>, Error> {
        let uri = parse_url(url)?;
        let mut request = Request::builder().header(header::ACCEPT, accept);
        request = request.header(header::USER_AGENT, concat!("keelson/", env!("CARGO_PKG_VERSION")));
        if method == Method::POST {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        if let Some(name) = self.server_name.as_ref().filter(|name| !name.contains(':')) {
            request = request.header(header::HOST, uri.port().map_or(name.clone(), |port| format!("{name}:{port}")));
        }
        if let Some(path) = &self.token_file {
            let token = std::fs::read_to_string(path);
            let token = token.map_err(|error| Error::Setup(format!("{}: {error}", path.display())))?;
            request = request.header(header::AUTHORIZATION, credential("Bearer", &token)?);
        } else if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        request
            .method(method)
            .uri(uri)
            .body(Full::new(body))
            .map_err(|error| Error::Setup(error.to_string()))
    }

    async fn call(&self, request: Request<Full<Bytes>>, timeout: Duration) -> Result<Bytes, Error> {
        let exchange = async {
            let _slot = keelson_listen::Slot::for_outbound_call().await;
            let answer = self.send_with_retries(request).await?;
            if !answer.status().is_success() {
                return Err(Error::Status(answer.status()));
            }
            match Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await {
                Ok(body) => Ok(body.to_bytes()),
                Err(error) if error.is::<LengthLimitError>() => {
                    Err(Error::Answer(format!("is longer than {MAX_ANSWER_BYTES} bytes")))
                }
                Err(error) => Err(broken(&*error)),
            }
        };
        tokio::time::timeout(timeout, exchange).await.map_err(|_| Error::Timeout(timeout))?
    }

    async fn send_with_retries(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        let mut retries = 0;
        loop {
            let answer = self.pool.request(request.clone()).await.map_err(|error| broken(&error))?;
            let Some(pause) = retry_after(&answer) else { return Ok(answer) };
            if retries == MAX_RETRIES {
                return Ok(answer);
            }
            drop(answer);
            retries += 1;
            tokio::time::sleep(pause).await;
        }
    }
}

/// The pause that a busy server asks for. A date in place of seconds is no request to retry.
fn retry_after(answer: &Response<Incoming>) -> Option<Duration> {
    if !is_busy(answer.status()) {
        return None;
    }
    let seconds: i64 = answer.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

fn is_busy(code: StatusCode) -> bool {
    code.is_server_error() || code == StatusCode::TOO_MANY_REQUESTS
}

fn parse(body: &[u8]) -> Result<Value, Error> {
    if body.is_empty() {
        return Ok(Value::Null);
    }
    // The cause would quote a character of the body.
    let document = keelson_model::text::from_json(body).map_err(|_| Error::Answer("is not JSON".to_owned()))?;
    Ok(document.value)
}

fn parse_url(url: &str) -> Result<Uri, Error> {
    let usable = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    url.parse()
        .ok()
        .filter(usable)
        .ok_or_else(|| Error::Setup("the address is not an http or https URL".into()))
}

fn credential(scheme: &str, secret: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("{scheme} {}", secret.trim_start_matches('\u{feff}').trim()))
        .map_err(|_| Error::Setup("the token has a character that cannot be sent in a header".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

/// The outer errors say only which step failed.
fn broken(error: &(dyn std::error::Error + 'static)) -> Error {
    let errors: Vec<_> = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    Error::Connection(errors[usize::from(errors.len() > 1)..].join(": "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Gives a server's answer to one call, which says nothing if `answer` is empty.
    async fn outcome(answer: &'static str, timeout: Duration) -> Result<Value, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            _ = socket.read(&mut [0; 4096]).await;
            _ = socket.write_all(answer.as_bytes()).await;
            _ = socket.read(&mut [0; 4096]).await;
        });
        Client::new(Settings::default())
            .unwrap()
            .get_json(&url, timeout)
            .await
            .map_err(|error| error.to_string())
    }

    /// How many calls a server gets that always gives this answer.
    async fn calls(answer: &'static str) -> usize {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let client = Client::new(Settings::default()).unwrap();
        let mut call = std::pin::pin!(client.get_json(&url, Duration::from_secs(60)));
        let mut calls = 0;
        let serve = async {
            loop {
                let (mut socket, _) = listener.accept().await.unwrap();
                _ = socket.read(&mut [0; 4096]).await;
                calls += 1;
                _ = socket.write_all(format!("HTTP/1.1 {answer}\r\nconnection: close\r\n\r\n").as_bytes()).await;
            }
        };
        tokio::select! {
            outcome = &mut call => assert!(matches!(outcome, Err(Error::Status(_))), "{outcome:?}"),
            () = serve => {}
        }
        calls
    }

    #[tokio::test]
    async fn a_busy_server_is_asked_again_only_if_it_says_when() {
        assert_eq!(calls("429 Busy\r\nretry-after: 0").await, 1 + MAX_RETRIES);
        assert_eq!(calls("503 Busy\r\nretry-after: 0").await, 1 + MAX_RETRIES);
        assert_eq!(calls("429 Busy").await, 1);
        assert_eq!(calls("503 Busy\r\nretry-after: Fri, 01 Jan 2021 00:00:00 GMT").await, 1);
        assert_eq!(calls("400 Bad\r\nretry-after: 0").await, 1);
    }

    #[tokio::test]
    async fn only_a_successful_json_answer_counts_and_no_error_quotes_it() {
        let patient = Duration::from_secs(60);
        assert_eq!(outcome("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n[1]", patient).await, Ok(json!([1])));
        assert_eq!(outcome("HTTP/1.1 204 No Content\r\n\r\n", patient).await, Ok(Value::Null));
        for (answer, cause) in [
            ("HTTP/1.1 302 Found\r\nlocation: /private\r\ncontent-length: 7\r\n\r\nprivate", "302 Found"),
            ("HTTP/1.1 500 private\r\ncontent-length: 7\r\n\r\nprivate", "500 Internal"),
            ("HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nprivate", "not JSON"),
            ("private\r\n\r\n", "invalid HTTP"),
        ] {
            let error = outcome(answer, patient).await.unwrap_err();
            assert!(error.contains(cause) && !error.contains("private"), "{error}");
        }
        assert!(outcome("", Duration::from_millis(20)).await.unwrap_err().contains("no answer within"));
    }
}
