//! Clients that are slow, or that stop reading.

use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::cluster::Up;
use crate::harness::wait_for;
use crate::objects::{CONFIG_MAPS, SECRETS, named};

const SHORT_TIMEOUT: &str = "--request-timeout=3s";

/// A TLS connection as the administrator, with `protocol` agreed by ALPN.
pub async fn connect(up: &Up, protocol: &str) -> TlsStream<TcpStream> {
    let [ca, cert, key] = ["ca.crt", "admin.crt", "admin.key"].map(|name| up.pki().join(name));
    let mut config = (*keelson_api::tls::client_config(Some(&ca), Some(&cert), Some(&key)).unwrap()).clone();
    config.alpn_protocols = vec![protocol.into()];
    let socket = TcpStream::connect(("127.0.0.1", up.port)).await.unwrap();
    TlsConnector::from(std::sync::Arc::new(config))
        .connect("localhost".try_into().unwrap(), socket)
        .await
        .unwrap()
}

/// An HTTP/2 connection, and a task that ends when the connection does.
async fn connect_h2(up: &Up) -> (SendRequest<Bytes>, JoinHandle<()>) {
    let (sender, connection) = h2::client::handshake(connect(up, "h2").await).await.unwrap();
    (sender, tokio::spawn(async { _ = connection.await }))
}

/// Sends a request's head. Unless it is a GET, its body stays open for the caller to send.
async fn start_request(
    sender: &SendRequest<Bytes>,
    method: &str,
    path: &str,
) -> Option<(ResponseFuture, h2::SendStream<Bytes>)> {
    let request = http::Request::builder()
        .method(method)
        .uri(format!("https://localhost{path}"))
        .body(())
        .unwrap();
    sender.clone().ready().await.ok()?.send_request(request, method == "GET").ok()
}

#[tokio::test]
async fn headers_and_bodies_that_never_end_are_given_up() {
    let up = Up::start(&[SHORT_TIMEOUT]).await;
    let mut slow = connect(&up, "http/1.1").await;
    slow.write_all(b"GET /version HTTP/1.1\r\nx: ").await.unwrap();
    let trickle = wait_for("the connection to close", async || {
        _ = slow.write_all(b"x").await;
        tokio::time::timeout(Duration::from_millis(50), slow.read(&mut [0])).await.ok()
    });
    assert_eq!(trickle.await.unwrap_or(0), 0);

    let (sender, _connection) = connect_h2(&up).await;
    let mut streams = Vec::new();
    for _ in 0..50 {
        let (answer, mut body) = start_request(&sender, "POST", CONFIG_MAPS).await.unwrap();
        body.send_data("{".into(), false).unwrap();
        streams.push((answer, body));
    }

    for (answer, _body) in streams {
        assert_eq!(answer.await.unwrap().status(), 504);
    }
}

#[tokio::test]
async fn an_unread_answer_ends_its_connection_but_a_quiet_watch_does_not() {
    let up = Up::start(&[SHORT_TIMEOUT]).await;
    let mut quiet = up.admin.open("/api/v1/secrets?watch=1").await;
    up.admin
        .create(CONFIG_MAPS, json!({"metadata": {"name": "a"}, "data": {"a": "a".repeat(300_000)}}))
        .await;
    let mut clients = Vec::new();
    for rest in ["/a", "", "?watch=1"] {
        let (sender, connection) = connect_h2(&up).await;
        let (response, _) = start_request(&sender, "GET", &format!("{CONFIG_MAPS}{rest}")).await.unwrap();
        let unread = response.await.unwrap();
        assert_eq!(unread.status(), 200);
        clients.push((sender, connection, unread));
    }

    wait_for("the connections to close", async || {
        // These requests keep the connections from being closed as idle. Their streams are reset when dropped.
        for (sender, ..) in &clients {
            if let Some((answer, _)) = start_request(sender, "GET", "/version").await {
                _ = answer.await;
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        clients.iter().all(|(_, connection, _)| connection.is_finished()).then_some(())
    })
    .await;
    up.admin.create(SECRETS, named("s")).await;
    assert_eq!(quiet.next_json().await.unwrap()["object"]["metadata"]["name"], "s");
}

#[tokio::test]
async fn a_reset_stream_gives_back_its_seat() {
    let up = Up::start(&[]).await;
    let seats = async |suffix: &str| {
        let text = up.admin.open("/metrics").await.text().await;
        let is_ours = |line: &&str| line.contains("current_executing_seats{flow_schema=\"exempt\"");
        text.lines().find(is_ours)?.ends_with(suffix).then_some(())
    };
    let (sender, _connection) = connect_h2(&up).await;
    let mut streams = Vec::new();
    for _ in 0..10 {
        streams.push(start_request(&sender, "POST", CONFIG_MAPS).await.unwrap());
    }

    // The request for the metrics has a seat too.
    wait_for("the seats to be taken", async || seats(" 11").await).await;
    for (_, body) in &mut streams {
        body.send_reset(h2::Reason::CANCEL);
    }
    wait_for("the seats to be given back", async || seats(" 1").await).await;
}
