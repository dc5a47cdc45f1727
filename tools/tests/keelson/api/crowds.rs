//! Many connections to the API server, and many cancellations on one.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::cluster::Up;
use super::connections::connect;
use crate::connections::{crowd, with_few_files};
use crate::frames::{self, END_HEADERS, END_STREAM, HEADERS, PREFACE, frame, is_answered};
use crate::harness::{KEELSON, Port};
use crate::http::Http;

/// Whether a request is answered that follows `count` cancelled ones, all of which arrive together.
async fn survives_cancelling(up: &Up, count: u32) -> bool {
    let block = frames::fields(&[(":method", "GET"), (":scheme", "https"), (":path", "/version")]);
    // These are as short as can be, so that a flood fits in the kernel's buffers: GET, https and `/`.
    let (burst, next) = frames::cancelled_requests(&[0x82, 0x87, 0x84], count);
    let mut socket = connect(up, "h2").await;
    up.process.signal(Signal::STOP);
    let last = frame(HEADERS, END_HEADERS | END_STREAM, next, &block);
    socket.write_all(&[PREFACE, &burst, &last].concat()).await.unwrap();
    socket.flush().await.unwrap();
    up.process.signal(Signal::CONT);
    is_answered(&mut socket, next).await
}

#[tokio::test]
async fn a_client_may_cancel_every_stream_at_once_but_a_flood_ends_its_connection() {
    let up = Up::start(&[]).await;
    assert!(survives_cancelling(&up, 1000).await);
    assert!(!survives_cancelling(&up, 2100).await);
}

#[tokio::test]
async fn a_crowd_on_the_api_port_leaves_the_store_in_that_process_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::free();
    let mut command = Command::new(KEELSON);
    command.args(["up", &format!("--port={}", port.number()), "--data-dir"]).arg(folder.path());
    let process = with_few_files(&command);
    process.says("export KUBECONFIG").await;

    let _crowd = crowd(port.number(), b"").await;
    process.says("share of the open files is used up").await;
    let admin = Http::secure(port.number(), &folder.path().join("pki"), Some("admin"));
    admin.create("/api/v1/namespaces/default/configmaps", json!({"metadata": {"name": "a"}})).await;
    assert!(!process.output().contains("Too many open files"));
}
