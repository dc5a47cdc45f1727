//! What clients see of one member, where the rule is Keelson's own or newer than etcd 3.5.

use std::io::Write;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::{Client, Credentials, Options, Responses};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, auth, framing, methods, pb};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::connections::connect;
use crate::harness::{Member, Port, TIMEOUT, compact, every_key, get, put, put_request, wait_for};
use crate::http::Http;

/// A transaction that runs these requests unconditionally.
pub fn txn(requests: impl IntoIterator<Item = Request>) -> pb::TxnRequest {
    let success = requests.into_iter().map(|request| pb::RequestOp { request: Some(request) }).collect();
    pb::TxnRequest { success, ..Default::default() }
}

/// Creates one watcher. Returns the response to the create request, and the stream of later responses.
pub async fn watch(
    client: &Client,
    create: pb::WatchCreateRequest,
) -> (pb::WatchResponse, Responses<pb::WatchResponse>) {
    let request = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
    let mut responses = client.stream(&methods::WATCH, stream::iter([request]).chain(stream::pending())).await.unwrap();
    (responses.try_next().await.unwrap().unwrap(), responses)
}

/// A watch of every key from `key` on.
pub fn from_key(key: &'static str) -> pb::WatchCreateRequest {
    pb::WatchCreateRequest { key: key.into(), range_end: "\0".into(), ..Default::default() }
}

#[tokio::test]
async fn range_stream_merges_into_ranges_answer_in_bounded_chunks() {
    let member = Member::alone(&["--max-request-bytes=200000"]).await;
    let client = member.client();

    for number in 0..150u8 {
        put(&client, &format!("key-{:03}", number % 100), vec![number; 500 * usize::from(number) + 20_000])
            .await
            .unwrap();
    }
    let requests = [
        every_key(),
        pb::RangeRequest { limit: 37, ..every_key() },
        pb::RangeRequest { limit: 100, revision: 110, ..every_key() },
        pb::RangeRequest { keys_only: true, limit: 99, ..every_key() },
        pb::RangeRequest { count_only: true, limit: 1, ..every_key() },
        pb::RangeRequest { key: "key-007".into(), ..Default::default() },
        pb::RangeRequest { key: "missing".into(), ..Default::default() },
    ];

    for request in requests {
        let chunks = client.stream(&methods::RANGE_STREAM, stream::iter([request.clone()])).await.unwrap();
        let mut chunks: Vec<_> = chunks.map_ok(|chunk| chunk.range_response.unwrap()).try_collect().await.unwrap();
        assert!(chunks.iter().all(|chunk| chunk.kvs.iter().map(|kv| kv.value.len()).sum::<usize>() <= 200_000));
        let kvs = chunks.iter_mut().flat_map(|chunk| std::mem::take(&mut chunk.kvs)).collect();
        let merged = pb::RangeResponse { kvs, ..chunks.pop().unwrap() };
        assert!(chunks.iter().all(|chunk| *chunk == pb::RangeResponse::default()));
        // The first is over the 4 MiB that tonic takes by default.
        assert!(merged == client.call(&methods::RANGE, request.clone()).await.unwrap(), "{request:?}");
    }

    for request in
        [pb::RangeRequest { sort_order: 2, ..every_key() }, pb::RangeRequest { min_mod_revision: 2, ..every_key() }]
    {
        let mut chunks = client.stream(&methods::RANGE_STREAM, stream::iter([request])).await.unwrap();
        assert_eq!(chunks.try_next().await.unwrap_err().code(), Code::Unimplemented);
    }
}

#[tokio::test]
async fn the_fields_of_later_releases_are_filled_and_a_downgrade_is_refused() {
    let member = Member::alone(&["--quota-backend-bytes=123456789"]).await;
    let client = member.client();

    put(&client, "key", "1").await.unwrap();
    let status = member.status().await.unwrap();
    assert_eq!((status.db_size_quota, status.storage_version.as_str()), (123_456_789, "3.5.0"));
    assert_eq!(client.call(&methods::HASH_KV, pb::HashKvRequest::default()).await.unwrap().hash_revision, 2);

    let refusal = client
        .call(&methods::DOWNGRADE, pb::DowngradeRequest { action: 1, version: "3.4".into() })
        .await;
    assert!(refusal.unwrap_err().message().contains("keelctl snapshot export"));
}

#[tokio::test]
async fn a_watch_that_is_not_read_blocks_nothing_on_its_connection_and_loses_nothing() {
    let member = Member::alone(&[]).await;
    let client = member.client();

    let (_, unread) = watch(&client, from_key("k")).await;
    // Several times what the windows and the server's queue hold.
    for number in 0..60u8 {
        put(&client, "key", vec![number; 1 << 20]).await.unwrap();
    }
    let events = unread.map(|response| stream::iter(response.unwrap().events)).flatten();
    let firsts: Vec<u8> = events.map(|event| event.kv.unwrap().value[0]).take(60).collect().await;
    assert!(firsts.into_iter().eq(0..60));
}

/// The compaction follows its writes so closely that they are often applied together.
#[tokio::test]
async fn a_watcher_that_keeps_up_is_not_overtaken_by_a_compaction() {
    const BURST: i64 = 100;
    let member = Member::alone(&[]).await;
    let client = member.client();

    let (_, responses) = watch(&client, from_key("k")).await;
    let events = responses.map(Result::unwrap).flat_map(|response| {
        assert!(!response.canceled, "{response:?}");
        stream::iter(response.events)
    });
    let mut revisions = events.map(|event| event.kv.unwrap().mod_revision);
    put(&client, "key", "").await.unwrap();
    assert_eq!(revisions.next().await, Some(2));

    for first in (3..).step_by(BURST as usize).take(30) {
        let compact = async {
            let request = pb::CompactionRequest { revision: first + BURST - 1, physical: false };
            while let Err(error) = client.call(&methods::COMPACT, request).await {
                assert_eq!(error, Error::FutureRevision);
            }
        };
        let puts = async { try_join_all((0..BURST).map(|_| put(&client, "key", ""))).await.unwrap() };
        tokio::join!(biased; puts, compact);
        let seen: Vec<_> = revisions.by_ref().take(BURST as usize).collect().await;
        assert_eq!(seen, Vec::from_iter(first..first + BURST));
    }
}

#[tokio::test]
async fn a_connection_that_never_finishes_its_handshake_is_closed() {
    let member = Member::alone(&[]).await;
    let closed = async |port: &Port, start: &[u8]| {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port.number())).await.unwrap();
        stream.write_all(start).await.unwrap();
        let mut rest = Vec::new();
        tokio::time::timeout(TIMEOUT, stream.read_to_end(&mut rest)).await.is_ok()
    };

    let all = tokio::join!(
        closed(&member.port, b""),
        closed(&member.port, b"PRI * HTTP/2"),
        closed(&member.peer_port, b"KEEL")
    );
    assert_eq!(all, (true, true, true));
}

#[tokio::test]
async fn a_key_that_one_revision_deletes_and_puts_survives_compaction_and_a_restart() {
    let mut member = Member::alone(&[]).await;
    let client = member.client();

    put(&client, "key", "old").await.unwrap();
    let delete =
        Request::RequestDeleteRange(pb::DeleteRangeRequest { key: "a".into(), range_end: "\0".into(), prev_kv: false });
    client
        .call(&methods::TXN, txn([delete, Request::RequestPut(put_request("key", "new"))]))
        .await
        .unwrap();
    compact(&client, 3).await;
    member.stop().await;
    member.restart().await;
    assert_eq!(get(&member.client(), "key").await, Ok(Some("new".into())));

    let (_, mut history) = watch(&member.client(), pb::WatchCreateRequest { start_revision: 3, ..from_key("a") }).await;
    let events = history.try_next().await.unwrap().unwrap().events;
    assert_eq!(events.iter().map(|event| event.r#type().as_str_name()).collect::<Vec<_>>(), ["DELETE", "PUT"]);
}

#[tokio::test]
async fn the_deepest_transaction_is_applied_and_a_deeper_one_is_refused() {
    let member = Member::alone(&[]).await;
    let nested = |depth| {
        (1..depth).fold(txn([Request::RequestPut(put_request("k", "v"))]), |inner, _| txn([Request::RequestTxn(inner)]))
    };

    assert!(member.client().call(&methods::TXN, nested(48)).await.unwrap().succeeded);
    assert_eq!(member.client().call(&methods::TXN, nested(49)).await, Err(Error::TooManyOps));
}

#[tokio::test]
async fn permission_to_read_one_key_opens_no_range_from_that_key_on() {
    let member = Member::alone(&["--bcrypt-cost=4"]).await;
    let client = member.client();

    for name in ["root", "reader"] {
        let add = pb::AuthUserAddRequest { name: name.into(), password: "a-secret-word".into(), ..Default::default() };
        client.call(&methods::USER_ADD, add).await.unwrap();
        client.call(&methods::ROLE_ADD, pb::AuthRoleAddRequest { name: name.into() }).await.unwrap();
        let grant = pb::AuthUserGrantRoleRequest { user: name.into(), role: name.into() };
        client.call(&methods::USER_GRANT_ROLE, grant).await.unwrap();
    }

    let perm = Some(auth::Permission { key: "a".into(), ..Default::default() });
    let request = pb::AuthRoleGrantPermissionRequest { name: "reader".into(), perm };
    client.call(&methods::ROLE_GRANT_PERMISSION, request).await.unwrap();
    client.call(&methods::AUTH_ENABLE, pb::AuthEnableRequest {}).await.unwrap();

    let credentials = Some(Credentials { name: "reader".into(), password: "a-secret-word".into() });
    let reader =
        Client::new(Options { endpoints: vec![member.port.url()], credentials, ..Options::default() }).unwrap();
    let (one_key, _) = watch(&reader, pb::WatchCreateRequest { key: "a".into(), ..Default::default() }).await;
    assert!(!one_key.canceled);

    let (whole_range, _) = watch(&reader, from_key("a")).await;
    assert!(whole_range.cancel_reason.ends_with("permission denied"));
    let onwards = pb::RangeRequest { key: "a".into(), ..every_key() };
    let mut chunks = reader.stream(&methods::RANGE_STREAM, stream::iter([onwards])).await.unwrap();
    assert_eq!(chunks.try_next().await, Err(Error::PermissionDenied));

    let log = std::fs::read(member.data_dir().join("log-0000000001")).unwrap();
    assert!(
        log.windows(6).any(|window| window == b"reader") && !log.windows(13).any(|window| window == b"a-secret-word")
    );
}

#[tokio::test]
async fn http_can_have_a_port_of_its_own_and_grpc_a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let http_port = Port::free();
    let socket = format!("unix://{}/store.sock", folder.path().display());
    let mut member = Member::new("m", &[]);

    member.flags.push(format!("--listen-client-urls={},{socket}", member.port.url()));
    member.flags.push(format!("--listen-client-http-urls={}", http_port.url()));
    // The second start finds the socket that the first left.
    member.restart().await;
    member.restart().await;
    let over_socket = Client::new(Options { endpoints: vec![socket], ..Options::default() }).unwrap();
    wait_for("a write", async || put(&over_socket, "a", "1").await.ok()).await;

    let http = Http::plain(http_port.number());
    let range = json!({"key": "YQ=="});
    assert_eq!(http.post("/v3/kv/range", &range).await.body["kvs"][0]["value"], "MQ==");
    assert_eq!(Http::plain(member.port.number()).open("/health").await.status, 404);

    let from_a_page = http.send("POST", "/v3/kv/range", &[("origin", "https://example.com")], &range).await.unwrap();
    assert_eq!(from_a_page.status, 403);
}

fn grpc_request(member: &Member, path: &str) -> ::http::request::Builder {
    ::http::Request::post(member.port.url() + path).header("content-type", "application/grpc")
}

/// A message with gRPC's prefix. A `flag` of 1 says that the message is compressed.
fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&framing::prefix(flag, message.len() as u32), message].concat()
}

/// A message compressed and framed.
fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(message).unwrap();
    framed(1, &encoder.finish().unwrap())
}

#[tokio::test]
async fn a_call_takes_one_whole_message_plain_or_in_gzip() {
    // Go's single-dash form of a flag.
    let member = Member::alone(&["-max-request-bytes=1000"]).await;

    let calls = connect(&member).await;
    let code = async |body: Vec<u8>| {
        let request = grpc_request(&member, methods::PUT.path);
        let (response, mut sending) = calls.clone().send_request(request.body(()).unwrap(), false).unwrap();
        sending.send_data(body.into(), true).unwrap();
        // An error comes in the headers, and success only in the trailers.
        response
            .await
            .unwrap()
            .headers()
            .get("grpc-status")
            .map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()))
    };

    let put_a = b"\x0a\x01a\x12\x011";
    assert_eq!(code(gzip(put_a)).await, Code::Ok);
    assert_eq!(get(&member.client(), "a").await, Ok(Some("1".into())));
    assert_eq!(code(gzip(&vec![0; 1 << 20])).await, Code::ResourceExhausted);
    for malformed in [framed(1, put_a), vec![0, 0], framed(0, put_a).repeat(2), framed(0, put_a)[..8].into()] {
        assert_eq!(code(malformed).await, Code::Internal);
    }

    for path in [methods::PUT.path, methods::WATCH.path] {
        let request = grpc_request(&member, path).header("grpc-encoding", "snappy").body(()).unwrap();
        let response = calls.clone().send_request(request, true).unwrap().0.await.unwrap();
        assert_eq!(Code::from_bytes(response.headers()["grpc-status"].as_bytes()), Code::Unimplemented);
    }
}

#[tokio::test]
async fn a_stream_answers_each_whole_message_however_it_is_cut_and_then_says_why_it_ends() {
    let member = Member::alone(&["--max-request-bytes=1000"]).await;
    let calls = connect(&member).await;
    let renew = b"\x08\x07";
    let good = [framed(0, renew), gzip(renew), framed(0, b"")].concat();
    let endings = [
        (Vec::new(), Code::Ok),
        (vec![0, 0], Code::Internal),
        (framed(0, renew)[..6].into(), Code::Internal),
        (framed(1, renew), Code::Internal),
        ([&[2], &gzip(renew)[1..]].concat(), Code::Internal),
        (framed(0, b"\xff"), Code::Internal),
        (vec![0, 255, 255, 255, 255], Code::ResourceExhausted),
        (gzip(&vec![0; 1 << 20]), Code::ResourceExhausted),
    ];

    for ((ending, code), cut) in endings.iter().flat_map(|ending| [(ending, 1), (ending, 9), (ending, usize::MAX)]) {
        let request = grpc_request(&member, methods::LEASE_KEEP_ALIVE.path).body(()).unwrap();
        let (response, mut sending) = calls.clone().send_request(request, false).unwrap();
        for piece in good.chunks(cut) {
            sending.send_data(piece.to_vec().into(), false).unwrap();
        }
        let mut body = response.await.unwrap().into_body();
        let mut answers = Vec::new();
        let mut leases = Vec::new();
        while leases.len() < 3 {
            answers.extend(body.data().await.unwrap().unwrap());
            while let [0, 0, 0, 0, len, ref rest @ ..] = answers[..]
                && let Some(answer) = rest.get(..len.into())
            {
                leases.push(<pb::LeaseKeepAliveResponse as prost::Message>::decode(answer).unwrap().id);
                answers.drain(..5 + usize::from(len));
            }
        }
        sending.send_data(ending.clone().into(), true).unwrap();
        assert!(body.data().await.is_none() && answers.is_empty());
        let status = Code::from_bytes(body.trailers().await.unwrap().unwrap()["grpc-status"].as_bytes());
        assert_eq!((leases, status), (vec![7, 7, 0], *code), "cut every {cut} bytes");
    }
}
