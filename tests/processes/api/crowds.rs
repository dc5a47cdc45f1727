//! The API server's listener: who reaches it, many connections, and many cancellations on one.

use std::net::{Ipv6Addr, TcpListener};
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::cluster::{Up, start_apiserver};
use super::connections::connect;
use crate::connections::{open_many_connections, start_with_few_files};
use crate::frames::{self, END_HEADERS, END_STREAM, HEADERS, PREFACE, frame, is_answered};
use crate::harness::{KEELSON, Member, Port, wait_for};
use crate::http::Http;
use crate::objects::{CONFIG_MAPS, named};

/// Whether a request is answered that follows `count` cancelled ones, all of which arrive together.
async fn survives_cancelling(up: &Up, count: u32) -> bool {
    let block = frames::header_block(&[(":method", "GET"), (":scheme", "https"), (":path", "/version")]);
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
async fn too_many_api_connections_do_not_use_up_the_file_descriptors_of_the_store() {
    let folder = tempfile::tempdir().unwrap();
    let port = Port::free();

    let mut command = Command::new(KEELSON);
    command.args(["up", &format!("--port={}", port.number()), "--data-dir"]).arg(folder.path());
    let process = start_with_few_files(&command);
    process.wait_for_output("export KUBECONFIG").await;

    let _crowd = open_many_connections(port.number(), b"").await;
    process.wait_for_output("share of the open files is used up").await;
    let admin = Http::secure(port.number(), &folder.path().join("pki"), Some("admin"));
    admin.create(CONFIG_MAPS, named("a")).await;
    assert!(!process.output().contains("Too many open files"));
}

#[tokio::test]
async fn the_ipv4_wildcard_takes_ipv6_too_and_ipv4_callers_are_audited_as_such() {
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy");
    let log = folder.path().join("audit.log");
    let rules = "[{level: Metadata, nonResourceURLs: [/version]}]";
    std::fs::write(&policy, format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: {rules}")).unwrap();
    let flags = [
        "--bind-address=0.0.0.0",
        "--advertise-address=127.0.0.1",
        &format!("--audit-policy-file={}", policy.display()),
        &format!("--audit-log-path={}", log.display()),
    ];
    let members = [Member::alone(&[]).await];
    let (_process, api, port) = start_apiserver(&members, &folder.path().join("pki"), &flags).await;

    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        TcpStream::connect((Ipv6Addr::LOCALHOST, port.number())).await.unwrap();
    }
    api.get("/version").await;
    let first_event = async || serde_json::from_str(std::fs::read_to_string(&log).ok()?.lines().next()?).ok();
    let event: serde_json::Value = wait_for("an audit event", first_event).await;
    assert_eq!(event["sourceIPs"], json!(["127.0.0.1"]));
}
