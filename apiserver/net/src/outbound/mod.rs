//! JSON over HTTP/1.1 to servers that an administrator names: webhooks, token issuers, and the cluster that
//! `keelctl doctor` examines.
//!
//! Invariants:
//! - A call goes to the URL given and nowhere else: no redirect is followed, and no proxy is used.
//! - A call ends within its timeout, and holds at most `MAX_ANSWER_BYTES`.
//! - An error never quotes a body, since whoever chose the URL may read the error.
//!
//! `http` URLs work too. A caller that needs TLS checks the scheme.

mod error;
mod kube_client;
mod kubeconfig;
mod settings;
mod tls;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use keelson_text::BYTE_ORDER_MARK;
use kube::client::middleware::AuthLayer;
use serde_json::Value;
use tower::{BoxError, Layer, ServiceExt};

use crate::files::ReadError;

pub use error::{AnswerError, Error, SetupError, with_root_cause};
pub use kube_client::KubeClient;
pub use kubeconfig::{Kubeconfig, KubeconfigError, KubeconfigProblem};
pub use settings::{BasicAuth, ClientCertificate, CredentialPlugin, Settings};

const ACCEPT_JSON: &str = "application/json, */*";
const USER_AGENT: &str = concat!("keelson/", env!("CARGO_PKG_VERSION"));
/// Large enough for a conversion webhook to answer with a long list.
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 32;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How many times one call is repeated after a `Retry-After`. Kubernetes' clients allow the same number.
const MAX_RETRIES: usize = 10;

/// An HTTP client with one set of authorities and credentials. Clones share one pool of connections.
#[derive(Clone)]
pub struct Client {
    pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The header for a fixed token or password.
    authorization: Option<HeaderValue>,
    token_file: Option<PathBuf>,
    /// Adds a credential plugin's token to a request, and runs the plugin again when the token expires.
    plugin_token: Option<Arc<AuthLayer>>,
    server_name: Option<String>,
}

impl Client {
    /// Checks the settings, and runs their credential plugin if they have one. It opens no connection.
    pub fn new(settings: Settings) -> Result<Self, SetupError> {
        let mut tls_config = tls::client_config(&settings)?;
        let plugin_token = match &settings.plugin {
            Some(CredentialPlugin(config)) => kube_client::log_in(config, &mut tls_config)?.map(Arc::new),
            None => None,
        };

        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        let connector = tls::connector(tcp, tls_config, settings.server_name.as_deref())?;
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS_PER_HOST)
            .build(connector);

        let authorization = if let Some(token) = &settings.token {
            Some(authorization_header("Bearer", token)?)
        } else if let Some(BasicAuth { username, password }) = &settings.basic {
            let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
            Some(authorization_header("Basic", &encoded)?)
        } else {
            None
        };
        let Settings { token_file, server_name, .. } = settings;
        Ok(Self { pool, authorization, token_file, plugin_token, server_name })
    }

    /// Returns a client for the current context of a webhook's kubeconfig, and the URL of its server.
    pub fn from_kubeconfig(path: &Path) -> Result<(Self, String), KubeconfigError> {
        let (settings, url) = Kubeconfig::read(path)?.current()?;
        let client = Self::new(settings).map_err(|cause| KubeconfigError::new(path, cause))?;
        Ok((client, url))
    }

    /// Posts `body` and returns the answer, which is `null` if it has no body.
    ///
    /// As in every call, a busy server that sends `Retry-After` is asked again, within `timeout`.
    pub async fn post_json(&self, url: &str, body: &Value, timeout: Duration) -> Result<Value, Error> {
        let request = self.build_request(Method::POST, url, ACCEPT_JSON, body.to_string().into())?;
        parse_answer(&self.call(request, timeout).await?)
    }

    /// Fetches a JSON document, which is `null` if the answer has no body.
    pub async fn get_json(&self, url: &str, timeout: Duration) -> Result<Value, Error> {
        parse_answer(&self.get(url, ACCEPT_JSON, timeout).await?)
    }

    /// Fetches the body of a successful answer, sending `accept` as the `Accept` header.
    pub async fn get(&self, url: &str, accept: &str, timeout: Duration) -> Result<Bytes, Error> {
        let request = self.build_request(Method::GET, url, accept, Bytes::new())?;
        self.call(request, timeout).await
    }

    fn build_request(
        &self,
        method: Method,
        url: &str,
        accept: &str,
        body: Bytes,
    ) -> Result<Request<Full<Bytes>>, SetupError> {
        let uri = parse_url(url)?;
        let mut request = Request::builder().header(header::ACCEPT, accept).header(header::USER_AGENT, USER_AGENT);
        if method == Method::POST {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }

        // `server_name` replaces the URL's host in the `Host` header, unless it is an IPv6 address, which has colons.
        if let Some(name) = &self.server_name
            && !name.contains(':')
        {
            let host = match uri.port() {
                Some(port) => format!("{name}:{port}"),
                None => name.clone(),
            };
            request = request.header(header::HOST, host);
        }

        if let Some(path) = &self.token_file {
            let token = std::fs::read_to_string(path).map_err(|error| ReadError::new(path, error))?;
            request = request.header(header::AUTHORIZATION, authorization_header("Bearer", &token)?);
        } else if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        Ok(request.method(method).uri(uri).body(Full::new(body))?)
    }

    /// The future is boxed so that it is compiled once, and not again in each crate that awaits it.
    fn call(&self, request: Request<Full<Bytes>>, timeout: Duration) -> BoxFuture<'_, Result<Bytes, Error>> {
        let exchange = async {
            let _slot = keelson_listen::Slot::for_outbound_call().await;
            let answer = self.send_with_retries(request).await?;
            if !answer.status().is_success() {
                return Err(Error::Status(answer.status()));
            }
            match Limited::new(answer.into_body(), MAX_ANSWER_BYTES).collect().await {
                Ok(body) => Ok(body.to_bytes()),
                Err(error) if error.is::<LengthLimitError>() => Err(AnswerError::TooLong.into()),
                Err(error) => Err(Error::connection(&*error)),
            }
        };
        Box::pin(async move { tokio::time::timeout(timeout, exchange).await.map_err(|_| Error::Timeout(timeout))? })
    }

    async fn send_with_retries(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        let mut retries = 0;
        loop {
            let answer = self.send(request.clone()).await?;
            let Some(pause) = retry_after(&answer) else { return Ok(answer) };
            if retries == MAX_RETRIES {
                return Ok(answer);
            }
            drop(answer);
            retries += 1;
            tokio::time::sleep(pause).await;
        }
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        let Some(plugin_token) = &self.plugin_token else {
            return self.pool.request(request).await.map_err(|error| Error::connection(&error));
        };
        self.send_with_token(plugin_token, request).await.map_err(|error| Error::connection(&*error))
    }

    /// The future is boxed because the compiler cannot otherwise prove that its callers' futures are `Send`.
    fn send_with_token(
        &self,
        token: &AuthLayer,
        request: Request<Full<Bytes>>,
    ) -> BoxFuture<'static, Result<Response<Incoming>, BoxError>> {
        let service = token.layer(self.pool.clone().map_err(BoxError::from));
        Box::pin(service.oneshot(request))
    }
}

/// The pause that a busy server asks for. A date in place of seconds does not count as a request to retry.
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

fn parse_answer(body: &[u8]) -> Result<Value, Error> {
    if body.is_empty() {
        return Ok(Value::Null);
    }
    // The parser's error is dropped, because it would quote a character of the body.
    let document = keelson_model::text::from_json(body).map_err(|_| AnswerError::NotJson)?;
    Ok(document.value)
}

fn parse_url(url: &str) -> Result<Uri, SetupError> {
    match url.parse::<Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some() => Ok(uri),
        _ => Err(SetupError::Url),
    }
}

/// Builds an `Authorization` header. A secret from a file may have a byte order mark and a final line break.
fn authorization_header(scheme: &str, secret: &str) -> Result<HeaderValue, SetupError> {
    let secret = secret.trim_start_matches(BYTE_ORDER_MARK).trim();
    let mut header = HeaderValue::try_from(format!("{scheme} {secret}")).map_err(|_| SetupError::TokenCharacter)?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// The result of one call to a server that sends `answer`, which may be empty, and then waits.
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

    /// How many requests one call sends to a server that always gives this status line and these headers.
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
        let long_enough = Duration::from_secs(60);
        assert_eq!(outcome("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n[1]", long_enough).await, Ok(json!([1])));
        assert_eq!(outcome("HTTP/1.1 204 No Content\r\n\r\n", long_enough).await, Ok(Value::Null));
        for (answer, cause) in [
            ("HTTP/1.1 302 Found\r\nlocation: /private\r\ncontent-length: 7\r\n\r\nprivate", "302 Found"),
            ("HTTP/1.1 500 private\r\ncontent-length: 7\r\n\r\nprivate", "500 Internal"),
            ("HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nprivate", "not JSON"),
            ("private\r\n\r\n", "invalid HTTP"),
        ] {
            let error = outcome(answer, long_enough).await.unwrap_err();
            assert!(error.contains(cause) && !error.contains("private"), "{error}");
        }
        assert!(outcome("", Duration::from_millis(20)).await.unwrap_err().contains("no answer within"));
    }
}
