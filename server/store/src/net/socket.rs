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
use keelson_settings::{Place, Url};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use crate::Error;

/// Bound, but tied to no runtime yet.
pub(crate) struct Listener {
    pub asked: Url,
    /// With the port that the system chose, if it was asked to.
    pub bound: Url,
    socket: Socket<TcpListener, unix::UnixListener>,
}

enum Socket<T, U> {
    Tcp(T),
    Unix(U),
}

/// A connection that may still move to another runtime.
pub(crate) struct Accepted {
    pub from: Option<IpAddr>,
    socket: Socket<std::net::TcpStream, unix::UnixStream>,
}

pub(crate) fn bind(urls: &[Url]) -> Result<Vec<Listener>, Error> {
    let bind = |url: &Url| {
        let mut bound = url.clone();
        let socket = match &mut bound.place {
            Place::Tcp { host, port } => {
                let listener = bind_tcp(host, *port)?;
                *port = listener.address().port();
                Socket::Tcp(listener)
            }
            Place::Unix(path) => Socket::Unix(bind_unix(path)?),
        };
        Ok(Listener { asked: url.clone(), bound, socket })
    };
    urls.iter()
        .map(|url| bind(url).map_err(|cause| Error::Listen { url: url.to_string(), cause }))
        .collect()
}

/// A name stands for its IPv4 address if it has one, as it does for etcd.
fn bind_tcp(host: &str, port: u16) -> io::Result<TcpListener> {
    let address = (host, port)
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    TcpListener::bind(address)
}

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
    /// Gives each connection to `serve`, for as long as this future is polled.
    pub async fn run(self, callers: Callers, mut serve: impl FnMut(Accepted, Slot)) -> Error {
        let mut incoming = match self.socket.incoming(callers) {
            Ok(incoming) => incoming,
            Err(cause) => return Error::Listen { url: self.bound.to_string(), cause },
        };
        loop {
            match incoming.next().await.expect("a listener's stream never ends") {
                Ok((accepted, slot)) => serve(accepted, slot),
                Err(error) => tracing::debug!(url = %self.bound, %error, "cannot hand over a connection"),
            }
        }
    }
}

impl Socket<TcpListener, unix::UnixListener> {
    fn incoming(self, callers: Callers) -> io::Result<BoxStream<'static, io::Result<(Accepted, Slot)>>> {
        match self {
            Self::Tcp(listener) => {
                let detach = |TcpConnection { stream, from, slot }| {
                    Ok((Accepted { from: Some(from), socket: Socket::Tcp(stream.into_std()?) }, slot))
                };
                Ok(listener.incoming(callers)?.map(detach).boxed())
            }
            Self::Unix(listener) => {
                let listener = UnixListener::from_std(listener)?;
                let incoming = keelson_listen::accept_all(callers, move |cx| listener.poll_accept(cx));
                let detached = incoming.map(|((stream, _), slot)| {
                    Ok((Accepted { from: None, socket: Socket::Unix(stream.into_std()?) }, slot))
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

pub(crate) async fn dial(place: &Place) -> io::Result<Stream> {
    Ok(match place {
        Place::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        }
        Place::Unix(path) => Box::new(UnixStream::connect(path).await?),
    })
}
