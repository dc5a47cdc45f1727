//! Listening and dialling, over TCP or Unix sockets.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net as unix;
use std::path::Path;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use keelson_api::cork::Stream;
use keelson_listen::{Callers, Slot, TcpConnection, TcpListener};
use keelson_settings::{Address, Url};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use crate::Error;

/// A socket that is listening, but is not tied to a runtime yet.
pub(crate) struct Listener {
    /// The URL as the settings give it.
    pub requested_url: Url,
    /// The same URL, with the port that the system chose in place of port 0.
    pub bound_url: Url,
    socket: Socket<TcpListener, unix::UnixListener>,
}

enum Socket<T, U> {
    Tcp(T),
    Unix(U),
}

/// A connection that is not tied to a runtime, so that it can move to a lane.
pub(crate) struct Accepted {
    /// The caller's address, or `None` on a Unix socket.
    pub from: Option<IpAddr>,
    /// Whether the listener's URL asks for TLS.
    pub secure: bool,
    socket: Socket<std::net::TcpStream, unix::UnixStream>,
}

/// Listens on every URL, or fails at the first that cannot be used.
pub(crate) fn bind(urls: &[Url]) -> Result<Vec<Listener>, Error> {
    urls.iter()
        .map(|url| bind_url(url).map_err(|cause| Error::Listen { url: url.to_string(), cause }))
        .collect()
}

fn bind_url(url: &Url) -> io::Result<Listener> {
    let mut bound_url = url.clone();
    let socket = match &mut bound_url.address {
        Address::Tcp { host, port } => {
            let listener = bind_tcp(host, *port)?;
            *port = listener.address().port();
            Socket::Tcp(listener)
        }
        Address::Unix(path) => Socket::Unix(bind_unix(path)?),
    };
    Ok(Listener { requested_url: url.clone(), bound_url, socket })
}

/// A name stands for its IPv4 address if it has one, as it does for etcd.
fn bind_tcp(host: &str, port: u16) -> io::Result<TcpListener> {
    let address = (host, port)
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    TcpListener::bind(address)
}

/// Replaces a socket's file that nobody listens on any more. Only this user may connect to the new one.
fn bind_unix(path: &Path) -> io::Result<unix::UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    if is_socket && unix::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    let listener = unix::UnixListener::bind(path)?;
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

impl Listener {
    /// Gives each connection to `serve`, for as long as this future is polled. Returns only if the listener cannot be
    /// tied to the calling runtime.
    pub async fn run(self, callers: Callers, mut serve: impl FnMut(Accepted, Slot)) -> Error {
        let url = self.bound_url.to_string();
        let mut incoming = match self.incoming(callers) {
            Ok(incoming) => incoming,
            Err(cause) => return Error::Listen { url, cause },
        };
        loop {
            match incoming.next().await.expect("a listener's stream never ends") {
                Ok((accepted, slot)) => serve(accepted, slot),
                Err(error) => tracing::debug!(%url, %error, "cannot hand over a connection"),
            }
        }
    }

    /// The listener's connections, each detached from the runtime that accepted it.
    fn incoming(self, callers: Callers) -> io::Result<BoxStream<'static, io::Result<(Accepted, Slot)>>> {
        let secure = self.bound_url.secure;
        match self.socket {
            Socket::Tcp(listener) => {
                let detached = listener.incoming(callers)?.map(move |TcpConnection { stream, from, slot }| {
                    let socket = Socket::Tcp(stream.into_std()?);
                    Ok((Accepted { from: Some(from), secure, socket }, slot))
                });
                Ok(detached.boxed())
            }
            Socket::Unix(listener) => {
                let listener = UnixListener::from_std(listener)?;
                let incoming = keelson_listen::accept_all(callers, move |cx| listener.poll_accept(cx));
                let detached = incoming.map(move |((stream, _), slot)| {
                    let socket = Socket::Unix(stream.into_std()?);
                    Ok((Accepted { from: None, secure, socket }, slot))
                });
                Ok(detached.boxed())
            }
        }
    }
}

impl Accepted {
    /// Ties the connection to the calling runtime.
    pub fn into_stream(self) -> io::Result<Stream> {
        Ok(match self.socket {
            Socket::Tcp(stream) => Box::new(TcpStream::from_std(stream)?),
            Socket::Unix(stream) => Box::new(UnixStream::from_std(stream)?),
        })
    }
}

/// Connects without TLS, and with no time limit.
pub(crate) async fn dial(address: &Address) -> io::Result<Stream> {
    Ok(match address {
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        }
        Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
    })
}
