//! A loopback HTTPS server that plays a webhook or a token issuer, and remembers what it was asked.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use keelson_api::tls::{provider, read_certificates, read_key};
use keelson_net::pki::Authority;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

/// One request that the mock has received.
#[derive(Clone, Debug)]
pub struct Call {
    /// The mock's own URL.
    pub origin: String,
    pub path: String,
    pub headers: HeaderMap,
    /// Null if the request had no JSON body.
    pub body: Value,
}

/// How the mock answers a call.
pub enum Reply {
    /// Status 200 with this body.
    Json(Value),
    /// This status with an empty body.
    Code(u16),
    /// The call hangs until the mock is dropped.
    Never,
}

impl From<Value> for Reply {
    fn from(body: Value) -> Self {
        Self::Json(body)
    }
}

/// The server, which stops when dropped. It runs on the test's runtime, so the test must not block while it waits for a
/// call.
pub struct Mock {
    /// `https://127.0.0.1:PORT`
    pub url: String,
    pub authority: Authority,
    calls: Arc<Mutex<Vec<Call>>>,
    folder: TempDir,
    _serving: JoinSet<()>,
}

impl Mock {
    /// Starts a server with a certificate for 127.0.0.1, which answers each call with what `respond` returns.
    pub async fn start<R: Into<Reply>>(respond: impl Fn(&Call) -> R + Send + Sync + 'static) -> Self {
        Self::start_for_hosts(&["127.0.0.1"], respond).await
    }

    /// With a certificate for `hosts`, such as a Service's `NAME.NAMESPACE.svc`.
    pub async fn start_for_hosts<R: Into<Reply>>(
        hosts: &[&str],
        respond: impl Fn(&Call) -> R + Send + Sync + 'static,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let authority = Authority::open(folder.path(), "ca", "mock").unwrap();
        let pair = authority.server("server", hosts).unwrap();
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let chain = read_certificates(&pair.cert_path).unwrap();
        let key = read_key(&pair.key_path).unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config.with_no_client_auth().with_single_cert(chain, key).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let calls = Arc::default();

        let handler = Handler {
            origin: url.clone(),
            calls: Arc::clone(&calls),
            respond: Box::new(move |call| respond(call).into()),
        };
        let mut serving = JoinSet::new();
        serving.spawn(serve(listener, acceptor, Arc::new(handler)));
        Self { url, authority, calls, folder, _serving: serving }
    }

    /// The mock's certificate authority, encoded for a `caBundle` field.
    pub fn ca_bundle(&self) -> String {
        BASE64_STANDARD.encode(self.authority.cert_pem())
    }

    /// Writes a kubeconfig that leads to the mock with the token `mock-token`, and returns its path.
    pub fn kubeconfig(&self) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "user": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": self.url, "certificate-authority-data": self.ca_bundle()}}],
            "users": [{"name": "mock", "user": {"token": "mock-token"}}],
        });
        let path = self.folder.path().join("kubeconfig");
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// The `clientConfig` of a webhook that the mock plays.
    pub fn client_config(&self) -> Value {
        json!({"url": self.url, "caBundle": self.ca_bundle()})
    }

    pub fn port(&self) -> u16 {
        let (_, port) = self.url.rsplit_once(':').unwrap();
        port.parse().unwrap()
    }

    /// The calls so far, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

/// What all connections to one mock share.
struct Handler {
    origin: String,
    calls: Arc<Mutex<Vec<Call>>>,
    respond: Box<dyn Fn(&Call) -> Reply + Send + Sync>,
}

impl Handler {
    async fn handle(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
        let origin = self.origin.clone();
        let path = head.uri.path().to_owned();
        let call = Call { origin, path, headers: head.headers, body: body.unwrap_or_default() };
        self.calls.lock().unwrap().push(call.clone());
        let (code, body) = match (self.respond)(&call) {
            Reply::Json(body) => (200, body.to_string()),
            Reply::Code(code) => (code, String::new()),
            Reply::Never => std::future::pending().await,
        };
        Ok(Response::builder()
            .status(code)
            .header("content-type", "application/json")
            .body(body.into())
            .unwrap())
    }
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor, handler: Arc<Handler>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let handshake = acceptor.accept(socket);
        let handler = Arc::clone(&handler);
        connections.spawn(async move {
            if let Ok(stream) = handshake.await {
                let service = service_fn(|request| handler.handle(request));
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
    }
}
