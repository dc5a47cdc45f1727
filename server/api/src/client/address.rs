//! One member's address, and the connection to it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::uri::{Parts, PathAndQuery};
use http::{HeaderMap, Method, Request, Uri};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::Options;
use super::connection::{Call, Connection, KeepAlive};
use crate::cork::Stream;

/// One try at connecting, whose outcome is shared by all the calls that come meanwhile.
type Attempt = Shared<BoxFuture<'static, Result<Connection, String>>>;

pub(super) struct Endpoint {
    pub(super) url: String,
    origin: Uri,
    dialer: Arc<Dialer>,
    attempt: Mutex<Option<Arc<Attempt>>>,
}

impl Endpoint {
    pub(super) fn new(url: &str, options: &Options) -> Result<Self, String> {
        let Address { socket, host, secure } = Address::parse(url, options.tls.is_some())?;
        let authority = match &socket {
            Socket::Tcp(authority) => authority,
            Socket::Unix(_) => "localhost",
        };
        let scheme = if secure { "https" } else { "http" };
        let origin = format!("{scheme}://{authority}").parse::<Uri>().map_err(|error| error.to_string())?;
        let mut tls = None;
        if secure {
            let config = options.tls.clone().map_or_else(|| crate::tls::client_config(None, None, None), Ok);
            let mut config = Arc::unwrap_or_clone(config.map_err(|error| error.to_string())?);
            config.alpn_protocols = vec![b"h2".to_vec()];
            tls = Some((Arc::new(config).into(), ServerName::try_from(host).map_err(|error| error.to_string())?));
        }
        Ok(Self {
            url: url.to_owned(),
            origin,
            dialer: Arc::new(Dialer { socket, tls }),
            attempt: Mutex::default(),
        })
    }

    /// Begins a call, on a new connection if the last one has ended. After a failure nothing was sent.
    pub(super) async fn call(
        &self,
        path: &'static str,
        headers: impl Fn() -> HeaderMap,
        options: &Options,
    ) -> Result<Call, String> {
        let mut is_old = true;
        loop {
            let attempt = self.attempt.lock().get_or_insert_with(|| Arc::new(self.connect(options))).clone();
            is_old &= attempt.peek().is_some();
            let mut head = Request::new(());
            let mut uri = Parts::from(self.origin.clone());
            uri.path_and_query = Some(PathAndQuery::from_static(path));
            *head.uri_mut() = Uri::from_parts(uri).map_err(|error| error.to_string())?;
            (*head.method_mut(), *head.headers_mut()) = (Method::POST, headers());
            let cause = match Attempt::clone(&attempt).await {
                Ok(connection) => match connection.call(head).await {
                    Ok(call) => return Ok(call),
                    Err(error) => error.to_string(),
                },
                Err(cause) => cause,
            };
            self.attempt.lock().take_if(|current| Arc::ptr_eq(current, &attempt));
            if !std::mem::take(&mut is_old) {
                return Err(cause);
            }
        }
    }

    fn connect(&self, options: &Options) -> Attempt {
        let dialer = self.dialer.clone();
        let limit = options.dial_timeout;
        let keep_alive = KeepAlive { interval: options.keep_alive, timeout: options.keep_alive_timeout };
        let connect = async move { Connection::open(dialer.dial().await?, keep_alive).await };
        // A task, so that it comes to an end even if its callers have gone.
        let outcome = tokio::spawn(tokio::time::timeout(limit, connect)).map(|outcome| match outcome {
            Ok(Ok(connected)) => connected.map_err(|error| error.to_string()),
            _ => Err("connecting timed out".to_owned()),
        });
        outcome.boxed().shared()
    }
}

#[derive(Debug, PartialEq)]
enum Socket {
    Tcp(String),
    Unix(PathBuf),
}

#[derive(Debug, PartialEq)]
struct Address {
    socket: Socket,
    /// The name that the server's certificate must have.
    host: String,
    secure: bool,
}

impl Address {
    /// `have_tls` decides for the forms that leave it open: `host:port` and `unix:`.
    fn parse(url: &str, have_tls: bool) -> Result<Self, String> {
        if let Some((scheme @ ("unix" | "unixs"), path)) = url.split_once(':') {
            let path = path.strip_prefix("//").unwrap_or(path);
            // By etcd's convention a socket's file is named `host:port`.
            let host = path.rsplit('/').next().and_then(|name| name.split(':').next()).unwrap_or_default();
            if host.is_empty() {
                return Err("it names no socket".into());
            }
            let secure = scheme == "unixs" || have_tls;
            return Ok(Self { socket: Socket::Unix(path.into()), host: host.into(), secure });
        }
        let (secure, rest) = match url.split_once("://") {
            None => (have_tls, url),
            Some(("http", rest)) => (false, rest),
            Some(("https", rest)) => (true, rest),
            Some(_) => return Err("the scheme must be http, https, unix or unixs".into()),
        };
        let (host, port) = (rest.trim_end_matches('/').rsplit_once(':'))
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .ok_or("it must end in host:port")?;
        let host = if host.is_empty() { "localhost" } else { host };
        Ok(Self {
            socket: Socket::Tcp(format!("{host}:{port}")),
            host: host.trim_matches(['[', ']']).into(),
            secure,
        })
    }
}

struct Dialer {
    socket: Socket,
    tls: Option<(TlsConnector, ServerName<'static>)>,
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
        Ok(match &self.tls {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), stream).await?),
            None => stream,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_understood() {
        let tcp = |authority: &str| Socket::Tcp(authority.into());
        let unix = |path: &str| Socket::Unix(path.into());
        for (url, have_tls, socket, host, secure) in [
            ("a:1", false, tcp("a:1"), "a", false),
            ("a:1", true, tcp("a:1"), "a", true),
            (":1", false, tcp("localhost:1"), "localhost", false),
            ("http://a:1/", true, tcp("a:1"), "a", false),
            ("https://[::1]:1", false, tcp("[::1]:1"), "::1", true),
            ("unix://localhost:1", false, unix("localhost:1"), "localhost", false),
            ("unix:store.sock", true, unix("store.sock"), "store.sock", true),
            ("unixs:///run/a:1", false, unix("/run/a:1"), "a", true),
        ] {
            assert_eq!(Address::parse(url, have_tls), Ok(Address { socket, host: host.into(), secure }), "{url}");
        }
        for url in ["", "a", "a:b", "a:65536", "ftp://a:1", "unix://", "http://a:1/path"] {
            assert!(Address::parse(url, false).is_err(), "{url}");
        }
    }
}
