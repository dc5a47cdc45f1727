//! One address for several API servers. It passes bytes on, so TLS ends at the server that a connection is given to.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 20_000;
/// After `accept` fails, as when file descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The servers take turns. One that refuses a connection is passed over.
pub async fn run(listener: TcpListener, mut ports: Vec<u16>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    ports.rotate_left(1);
                    connections.spawn(carry(client, ports.clone()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

async fn carry(mut client: TcpStream, ports: Vec<u16>) {
    for port in ports {
        if let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
            _ = (client.set_nodelay(true), server.set_nodelay(true));
            // Either side may go at any time, which the other then sees.
            return drop(tokio::io::copy_bidirectional(&mut client, &mut server).await);
        }
    }
}
