//! One member's address, and the connection to it.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tonic::transport::Channel;

use super::Options;
use super::greeted::Greeted;

/// What one unread stream may hold. The connection's window is far larger, so that such a stream blocks no other.
const STREAM_WINDOW_BYTES: u32 = 8 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

pub(super) struct Endpoint {
    pub(super) url: String,
    origin: Uri,
    dialer: Arc<Dialer>,
    /// Made at first use, because making one needs a runtime. It reconnects by itself.
    channel: OnceLock<Channel>,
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
        Ok(Self { url: url.to_owned(), origin, dialer: Arc::new(Dialer { socket, tls }), channel: OnceLock::new() })
    }

    pub(super) fn channel(&self, options: &Options) -> Channel {
        let connect = || {
            // The dialer does TLS, so tonic is told of a plain address and only the requests name the true one.
            let mut builder = Channel::from_static("http://localhost")
                .origin(self.origin.clone())
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .keep_alive_timeout(options.keep_alive_timeout);
            if let Some(interval) = options.keep_alive {
                builder = builder.http2_keep_alive_interval(interval);
            }
            let (dialer, timeout) = (self.dialer.clone(), options.dial_timeout);
            builder.connect_with_connector_lazy(tower::service_fn(move |_| {
                let dialer = dialer.clone();
                async move {
                    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, "connecting timed out");
                    tokio::time::timeout(timeout, dialer.dial()).await.map_err(timed_out)?.map(TokioIo::new)
                }
            }))
        };
        self.channel.get_or_init(connect).clone()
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
        Ok(Self { socket: Socket::Tcp(format!("{host}:{port}")), host: host.trim_matches(['[', ']']).into(), secure })
    }
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

struct Dialer {
    socket: Socket,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    async fn dial(&self) -> io::Result<Greeted<Box<dyn Io>>> {
        let stream: Box<dyn Io> = match &self.socket {
            Socket::Tcp(authority) => {
                let stream = TcpStream::connect(authority).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Socket::Unix(path) => Box::new(UnixStream::connect(path).await?),
        };
        let stream: Box<dyn Io> = match &self.tls {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), stream).await?),
            None => stream,
        };
        Greeted::new(stream).await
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
