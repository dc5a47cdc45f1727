//! TCP listeners, and the options of the connections that they accept.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::TcpStream;

use crate::{Callers, Slot, accept_all};

/// How many connections may wait to be accepted. The kernel lowers this to its own maximum.
const BACKLOG: i32 = i32::MAX;
/// A silent connection is probed after 15 s, and given up after 30 s.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);
/// How long sent data may wait for its acknowledgement. Keep-alive probes stop during that wait, so it needs a limit of
/// its own. Data may be sent just before the probes would have given up, and the two limits together make a minute.
#[cfg(target_os = "linux")]
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(30);

/// A socket that is listening, but is not tied to a runtime yet.
pub struct TcpListener {
    socket: std::net::TcpListener,
    address: SocketAddr,
}

/// An accepted connection, with `TCP_NODELAY` and keep-alive probes turned on.
pub struct TcpConnection {
    /// The socket, tied to the runtime that accepted it.
    pub stream: TcpStream,
    /// The caller's address. An IPv4 caller has its plain address here, even if it came through an IPv6 socket.
    pub from: IpAddr,
    /// The connection's place among the open files, to be kept until `stream` is closed.
    pub slot: Slot,
}

impl TcpListener {
    /// Listens on `address`. As in Go, `0.0.0.0` and `::` each stand for every address of both families.
    pub fn bind(address: impl Into<SocketAddr>) -> io::Result<Self> {
        Self::bind_with(address.into(), listen)
    }

    /// Takes `listen` as an argument so that a test can play a kernel without IPv6.
    fn bind_with(
        mut address: SocketAddr,
        listen: impl Fn(SocketAddr) -> io::Result<std::net::TcpListener>,
    ) -> io::Result<Self> {
        let socket = if address.ip().is_unspecified() {
            match listen((Ipv6Addr::UNSPECIFIED, address.port()).into()) {
                // Kernels and sandboxes without IPv6 fail in several ways.
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    listen((Ipv4Addr::UNSPECIFIED, address.port()).into())?
                }
                both_families => both_families?,
            }
        } else {
            listen(address)?
        };
        address.set_port(socket.local_addr()?.port());
        Ok(Self { socket, address })
    }

    /// The address that was asked for, with the port that the system chose in place of 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ties the listener to the calling runtime. The stream never ends, and dropping it closes the listener.
    pub fn incoming(self, callers: Callers) -> io::Result<BoxStream<'static, TcpConnection>> {
        let listener = tokio::net::TcpListener::from_std(self.socket)?;
        let connections = accept_all(callers, move |cx| listener.poll_accept(cx)).map(|((stream, from), slot)| {
            // Some systems refuse options once the caller has hung up. The first read then reports that.
            if let Err(error) = set_options(&stream) {
                tracing::debug!(%from, %error, "cannot set a connection's options");
            }
            TcpConnection { stream, from: from.ip().to_canonical(), slot }
        });
        Ok(connections.boxed())
    }
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn set_options(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEP_ALIVE)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const WILDCARDS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

    /// Connects from each address in turn, and checks that the listener reports that address.
    async fn assert_serves(listener: TcpListener, addresses: &[IpAddr]) {
        let port = listener.address().port();
        let mut incoming = listener.incoming(Callers::Clients).unwrap();
        for address in addresses {
            let _client = TcpStream::connect((*address, port)).await.unwrap();
            assert_eq!(incoming.next().await.unwrap().from, *address);
        }
    }

    #[tokio::test]
    async fn either_wildcard_serves_both_families() {
        let mut loopbacks = vec![Ipv4Addr::LOCALHOST.into()];
        if std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
            loopbacks.push(Ipv6Addr::LOCALHOST.into());
        }
        for wildcard in WILDCARDS {
            let listener = TcpListener::bind((wildcard, 0)).unwrap();
            assert_eq!(listener.address().ip(), wildcard);
            assert_eq!(TcpListener::bind(listener.address()).err().unwrap().kind(), io::ErrorKind::AddrInUse);
            assert_serves(listener, &loopbacks).await;
        }
    }

    #[tokio::test]
    async fn without_ipv6_a_wildcard_serves_ipv4() {
        let only_ipv4 = |address: SocketAddr| match address {
            SocketAddr::V4(_) => listen(address),
            SocketAddr::V6(_) => Err(rustix::io::Errno::AFNOSUPPORT.into()),
        };
        for wildcard in WILDCARDS {
            let listener = TcpListener::bind_with((wildcard, 0).into(), only_ipv4).unwrap();
            assert_serves(listener, &[Ipv4Addr::LOCALHOST.into()]).await;
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_vanished_client_is_given_up_within_a_minute() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let _client = TcpStream::connect(listener.address()).await.unwrap();
        let connection = listener.incoming(Callers::Clients).unwrap().next().await.unwrap();
        let socket = SockRef::from(&connection.stream);
        assert!(socket.keepalive().unwrap());
        let probing = socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        let silent = socket.tcp_keepalive_time().unwrap() + probing;
        assert!(silent + socket.tcp_user_timeout().unwrap().unwrap() <= Duration::from_secs(60));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_kernel_queues_many_connections_that_are_not_accepted_yet() {
        let maximum: usize = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim().parse().unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        // A connection keeps its place in the queue after its client has closed it.
        for _ in 0..maximum.min(2000) {
            std::net::TcpStream::connect_timeout(&listener.address(), Duration::from_secs(30)).unwrap();
        }
    }
}
