//! One member as the client sees it: how to reach that member, and the connection to it.

use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::uri::{InvalidUri, Parts, PathAndQuery};
use http::{HeaderMap, Method, Request, Uri};
use parking_lot::Mutex;
use rustls::pki_types::{InvalidDnsNameError, ServerName};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::Options;
use super::address::{Address, AddressError, Socket};
use super::connection::{Call, Connection, ConnectionError, KeepAlive};
use crate::cork::Stream;

/// One attempt to connect. All the calls that come while it runs share its outcome.
type Attempt = Shared<BoxFuture<'static, Result<Connection, Arc<ConnectionError>>>>;

/// Why a text among the client's endpoints cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum EndpointError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error(transparent)]
    Uri(#[from] InvalidUri),
    #[error(transparent)]
    ServerName(#[from] InvalidDnsNameError),
    #[error(transparent)]
    Tls(#[from] keelson_tls::Error),
}

/// A member, with at most one connection to it, which is opened when a call needs it.
pub(super) struct Endpoint {
    /// As the user wrote it, for error messages.
    pub url: String,
    /// The scheme and the authority of every request.
    origin: Uri,
    dialer: Arc<Dialer>,
    /// The latest attempt to connect, which holds the connection if it succeeded. A call that sees it fail removes it.
    attempt: Mutex<Option<Arc<Attempt>>>,
}

impl Endpoint {
    pub fn new(url: &str, options: &Options) -> Result<Self, EndpointError> {
        let Address { socket, host, secure } = Address::parse(url, options.tls.is_some())?;
        let scheme = if secure { "https" } else { "http" };
        let authority = match &socket {
            Socket::Tcp(authority) => authority,
            Socket::Unix(_) => "localhost",
        };
        let origin = format!("{scheme}://{authority}").parse()?;
        let tls = if secure { Some(Tls::new(host, options)?) } else { None };
        Ok(Self {
            url: url.to_owned(),
            origin,
            dialer: Arc::new(Dialer { socket, tls }),
            attempt: Mutex::default(),
        })
    }

    /// Starts a call, on a new connection if the last one has ended. After an error nothing was sent.
    pub async fn call(
        &self,
        path: &'static str,
        headers: impl Fn() -> HeaderMap,
        options: &Options,
    ) -> Result<Call, ConnectionError> {
        // A connection from before this call may have ended since, which says nothing about the member now. So its
        // failure earns one more try. The failure of a connection that this call waited for is final.
        let mut may_retry = true;
        loop {
            let attempt = self.attempt.lock().get_or_insert_with(|| Arc::new(self.connect(options))).clone();
            let is_from_before = attempt.peek().is_some();
            let head = self.request_head(path, headers());
            let result = match Attempt::clone(&attempt).await {
                Ok(connection) => connection.call(head).await,
                Err(error) => Err(ConnectionError::Connect(error)),
            };
            if result.is_ok() {
                return result;
            }

            // Another call may have replaced the failed attempt already.
            self.attempt.lock().take_if(|current| Arc::ptr_eq(current, &attempt));
            if !(may_retry && is_from_before) {
                return result;
            }
            may_retry = false;
        }
    }

    fn request_head(&self, path: &'static str, headers: HeaderMap) -> Request<()> {
        let mut uri = Parts::from(self.origin.clone());
        uri.path_and_query = Some(PathAndQuery::from_static(path));

        let mut head = Request::new(());
        *head.method_mut() = Method::POST;
        *head.uri_mut() = Uri::from_parts(uri).expect("the URI has a scheme, an authority and a path");
        *head.headers_mut() = headers;
        head
    }

    /// Connects in a task of its own, so that the attempt comes to an end even if all its callers have gone.
    fn connect(&self, options: &Options) -> Attempt {
        let dialer = self.dialer.clone();
        let keep_alive = KeepAlive { interval: options.keep_alive, timeout: options.keep_alive_timeout };
        let connect = async move { Connection::open(dialer.dial().await?, keep_alive).await };
        let task = tokio::spawn(tokio::time::timeout(options.dial_timeout, connect));
        let outcome = task.map(|finished| match finished {
            Ok(Ok(connected)) => connected.map_err(Arc::new),
            Ok(Err(_)) | Err(_) => Err(Arc::new(ConnectionError::ConnectTimeout)),
        });
        outcome.boxed().shared()
    }
}

/// Opens sockets to one member.
struct Dialer {
    socket: Socket,
    tls: Option<Tls>,
}

impl Dialer {
    async fn dial(&self) -> io::Result<Stream> {
        let stream: Stream = match &self.socket {
            Socket::Tcp(authority) => {
                let stream = TcpStream::connect(authority).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Socket::Unix(path) => Box::new(UnixStream::connect(path).await?),
        };
        match &self.tls {
            Some(tls) => Ok(Box::new(tls.connector.connect(tls.server_name.clone(), stream).await?)),
            None => Ok(stream),
        }
    }
}

/// What the TLS handshake with one member needs.
struct Tls {
    connector: TlsConnector,
    server_name: ServerName<'static>,
}

impl Tls {
    fn new(host: String, options: &Options) -> Result<Self, EndpointError> {
        let config = match &options.tls {
            Some(config) => config.clone(),
            None => keelson_tls::client_config(None, None, None)?,
        };
        let mut config = Arc::unwrap_or_clone(config);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { connector: Arc::new(config).into(), server_name: ServerName::try_from(host)? })
    }
}
