//! One address for several API servers. It passes bytes on, so TLS ends at the server that a connection is given to.

use std::io;
use std::net::Ipv4Addr;

use futures_util::StreamExt;
use keelson_listen::{Callers, TcpConnection, TcpListener};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// The servers take turns. One that refuses a connection is passed over. Returns only if it cannot begin to accept.
pub async fn run(listener: TcpListener, mut ports: Vec<u16>) -> io::Error {
    let mut incoming = match listener.incoming(Callers::RelayedClients) {
        Ok(incoming) => incoming,
        Err(error) => return error,
    };
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            Some(client) = incoming.next() => {
                ports.rotate_left(1);
                connections.spawn(carry(client, ports.clone()));
            }
        }
    }
}

async fn carry(mut client: TcpConnection, ports: Vec<u16>) {
    // In TLS the client speaks first. Once it has, the API server's limits on idle connections apply.
    if client.slot.unless_displaced(client.stream.readable()).await.is_none() {
        return;
    }
    for port in ports {
        if let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            _ = server.set_nodelay(true);
            // Either side may go at any time, which the other then sees.
            return drop(tokio::io::copy_bidirectional(&mut client.stream, &mut server).await);
        }
    }
}
