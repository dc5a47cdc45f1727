//! One address for several API servers. It only copies bytes, so TLS ends at the server that gets the connection.

use std::io;
use std::net::Ipv4Addr;

use futures_util::StreamExt;
use keelson_listen::{Callers, TcpConnection, TcpListener};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// Gives each connection to the next of the servers on these loopback `ports`. Returns only if it cannot accept.
pub async fn run(listener: TcpListener, mut ports: Vec<u16>) -> io::Error {
    let mut incoming = match listener.incoming(Callers::RelayedClients) {
        Ok(incoming) => incoming,
        Err(error) => return error,
    };
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_finished) = connections.join_next() => {}
            Some(client) = incoming.next() => {
                ports.rotate_left(1);
                connections.spawn(relay(client, ports.clone()));
            }
        }
    }
}

/// Joins the client to the first server that accepts a connection.
async fn relay(mut client: TcpConnection, ports: Vec<u16>) {
    // In TLS the client speaks first. Once it has, the API server's limits on idle connections apply.
    if client.slot.unless_displaced(client.stream.readable()).await.is_none() {
        return;
    }
    for port in ports {
        let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await else { continue };
        _ = server.set_nodelay(true);
        // An error means that one side has gone. Closing the other side tells it so.
        _ = tokio::io::copy_bidirectional(&mut client.stream, &mut server).await;
        return;
    }
}
