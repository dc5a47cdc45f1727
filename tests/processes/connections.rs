//! The store's connections: too many of them, unusual ones, and bursts on one.

use std::net::{Ipv6Addr, TcpListener};
use std::process::Command;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use h2::client::{ResponseFuture, SendRequest};
use keelson_api::client::{Client, Options};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, framing, methods, pb};
use prost::Message;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::frames::{self, DATA, END_HEADERS, END_STREAM, HEADERS, PREFACE, frame, is_answered};
use crate::harness::{Member, Port, Process, join_as_learner, put, put_request, wait_for};
use crate::http::Http;

const FILE_LIMIT: usize = 256;

/// Runs a command with a limit of `FILE_LIMIT` open files.
pub fn start_with_few_files(command: &Command) -> Process {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("ulimit -n {FILE_LIMIT} && exec \"$0\" \"$@\""));
    Process::start(shell.arg(command.get_program()).args(command.get_args()))
}

/// Opens more connections than a process with `FILE_LIMIT` could hold. Each sends `greeting`, and then nothing.
pub async fn open_many_connections(port: u16, greeting: &[u8]) -> Vec<TcpStream> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let mut sockets = Vec::new();
    for _ in 0..FILE_LIMIT {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.write_all(greeting).await.unwrap();
        sockets.push(socket);
    }
    sockets
}

/// A bare HTTP/2 client with the small default windows, for what a gRPC client would not do.
pub async fn connect(member: &Member) -> SendRequest<Bytes> {
    let socket = TcpStream::connect(("127.0.0.1", member.port.number())).await.unwrap();
    let (sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends a gRPC call with one message, and leaves the response for the caller to read or not.
pub async fn call(
    sender: &SendRequest<Bytes>,
    path: &str,
    metadata: &[(&str, &str)],
    message: &impl Message,
) -> ResponseFuture {
    let mut head = http::Request::post(format!("http://localhost{path}")).header("content-type", "application/grpc");
    for (name, value) in metadata {
        head = head.header(*name, *value);
    }
    let mut sender = sender.clone().ready().await.unwrap();
    let (response, mut body) = sender.send_request(head.body(()).unwrap(), false).unwrap();
    let framed = framing::encode(message);
    body.send_data(framed.into(), true).unwrap();
    response
}

/// The header block of a Status call.
fn status_headers(authority: &str) -> Vec<u8> {
    frames::header_block(&[
        (":method", "POST"),
        (":scheme", "http"),
        (":path", methods::STATUS.path),
        (":authority", authority),
        ("content-type", "application/grpc"),
    ])
}

/// The frames of a whole call with this header block and an empty message.
fn call_frames(block: &[u8], stream: u32) -> Vec<u8> {
    [frame(HEADERS, END_HEADERS, stream, block), frame(DATA, END_STREAM, stream, &[0; 5])].concat()
}

#[tokio::test]
async fn too_many_connections_on_every_port_stop_neither_writes_nor_probes() {
    let metrics = Port::free();
    let member = Member::new("m", &[&format!("--listen-metrics-urls={}", metrics.url())]);
    let process = start_with_few_files(&member.command());
    let client = member.client();
    wait_for("a write", async || put(&client, "key", "").await.ok()).await;

    // These connections make a call, so the member does not close them to make room.
    let busy = [PREFACE, &call_frames(&status_headers("localhost"), 1)].concat();
    let _crowds = [
        open_many_connections(member.port.number(), &busy).await,
        open_many_connections(member.peer_port.number(), b"").await,
        open_many_connections(metrics.number(), PREFACE).await.split_off(FILE_LIMIT - 20),
    ];
    process.wait_for_output("share of the open files is used up").await;

    // These writes are enough to need new segments of the log, and so new files.
    for _ in 0..70 {
        put(&client, "key", vec![7; 1 << 20]).await.unwrap();
    }
    assert_eq!(Http::plain(metrics.number()).open("/readyz").await.status, 200);
}

#[tokio::test]
async fn connections_that_never_call_make_way_for_one_that_does() {
    let member = Member::new("m", &[]);
    let _process = start_with_few_files(&member.command());
    member.wait_for_leader().await;
    let _crowd = open_many_connections(member.port.number(), PREFACE).await;
    wait_for("a write on a new connection", async || put(&member.client(), "key", "").await.ok()).await;
}

#[tokio::test]
async fn the_ipv4_wildcard_serves_ipv6_too() {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        return;
    }
    let mut member = Member::new("m", &[]);

    let port = member.port.number();
    member.flags = vec![format!("--listen-client-urls=http://0.0.0.0:{port}")];
    member.restart().await;
    let client = Client::new(Options { endpoints: vec![format!("[::1]:{port}")], ..Options::default() }).unwrap();
    put(&client, "key", "").await.unwrap();
}

#[tokio::test]
async fn an_authority_that_is_no_uri_is_served() {
    let member = Member::alone(&[]).await;
    for authority in ["#initially=[http://127.0.0.1:2379]", "tmp%2Fstore.sock", "a:1,b:2"] {
        let mut socket = TcpStream::connect(("127.0.0.1", member.port.number())).await.unwrap();
        socket.write_all(PREFACE).await.unwrap();
        for stream in [1, 3] {
            socket.write_all(&call_frames(&status_headers(authority), stream)).await.unwrap();
            assert!(is_answered(&mut socket, stream).await, "{authority}");
        }
    }
}

#[tokio::test]
async fn a_client_may_cancel_all_the_calls_that_it_is_allowed() {
    let member = Member::alone(&[]).await;
    let block = status_headers("localhost");
    let (burst, next) = frames::cancelled_requests(&block, 10_000);

    let mut socket = TcpStream::connect(("127.0.0.1", member.port.number())).await.unwrap();
    socket.write_all(&[PREFACE, &burst, &call_frames(&block, next)].concat()).await.unwrap();
    assert!(is_answered(&mut socket, next).await);
}

/// The client sends each message in a frame of its own, far faster than the member answers.
#[tokio::test]
async fn bursts_of_renewals_and_of_watchers_are_all_answered() {
    const BURST: usize = 60_000;
    let member = Member::alone(&[]).await;
    let client = member.client();
    client.call(&methods::LEASE_GRANT, pb::LeaseGrantRequest { id: 1, ttl: 600 }).await.unwrap();

    let renewals = stream::repeat(pb::LeaseKeepAliveRequest { id: 1 }).take(BURST);
    let renewed = client.stream(&methods::LEASE_KEEP_ALIVE, renewals).await.unwrap();
    assert_eq!(renewed.map_ok(|response| response.ttl).try_collect::<Vec<_>>().await.unwrap(), [600; BURST]);

    let ids = 1..=BURST as i64;
    let create = |watch_id| pb::WatchCreateRequest { key: "key".into(), watch_id, ..Default::default() };
    let creations = ids.clone().map(move |id| RequestUnion::CreateRequest(create(id)));
    let cancellations = ids.clone().map(|watch_id| RequestUnion::CancelRequest(pb::WatchCancelRequest { watch_id }));
    let requests = creations.chain(cancellations).map(|request| pb::WatchRequest { request_union: Some(request) });
    let responses = client.stream(&methods::WATCH, stream::iter(requests)).await.unwrap();
    let answered: Vec<_> = responses.take(2 * BURST).map_ok(|response| response.watch_id).try_collect().await.unwrap();
    assert!(answered.into_iter().eq(ids.clone().chain(ids)));
}

#[tokio::test]
async fn a_learner_refuses_each_release_of_etcds_client_with_the_code_that_makes_it_fail_over() {
    let voter = Member::alone(&[]).await;
    let mut learner = Member::new("learner", &[]);
    join_as_learner(&voter, &mut learner).await;

    let sender = connect(&learner).await;
    for (version, code) in [
        ("unknown", Code::Unavailable),
        ("3.5", Code::Unavailable),
        ("3.6", Code::FailedPrecondition),
        ("3.10", Code::FailedPrecondition),
        ("4.0", Code::FailedPrecondition),
    ] {
        let metadata = [("client-api-version", version)];
        let response = call(&sender, methods::PUT.path, &metadata, &put_request("key", "")).await.await.unwrap();
        assert_eq!(response.headers()["grpc-status"], (code as i32).to_string(), "{version}");
        let message = response.headers()["grpc-message"].to_str().unwrap().replace("%20", " ");
        assert_eq!(message, Error::NotForLearner.message());
    }
}
