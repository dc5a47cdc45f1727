//! Large responses: what they may cost a member, and what becomes of clients that do not read them.

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, methods, pb};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::connections::{call, connect};
use crate::harness::{Member, every_key, get, put, put_request, start_cluster};
use crate::http::Http;
use crate::protocol::{from_key, txn, watch};

const MEBIBYTES: usize = 20;

/// Stores `MEBIBYTES` values of 1 MiB each.
async fn fill(member: &Member) {
    let client = member.client();
    for number in 0..MEBIBYTES {
        put(&client, &format!("key-{number}"), vec![7; 1 << 20]).await.unwrap();
    }
}

/// The most memory that the member has had resident, in MiB.
fn peak_memory(member: &mut Member) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", member.process().id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() >> 10
}

#[tokio::test]
async fn each_read_of_a_transaction_sees_the_writes_before_it_and_no_later_ones() {
    let member = Member::alone(&[]).await;
    let client = member.client();

    put(&client, "a", "").await.unwrap();
    let all = || Request::RequestRange(every_key());
    let write = |key| Request::RequestPut(put_request(key, ""));
    let delete = pb::DeleteRangeRequest { key: "a".into(), range_end: "b".into(), prev_kv: true };
    let inner = Request::RequestTxn(txn([write("c"), all()]));
    let request = txn([all(), write("b"), inner, Request::RequestDeleteRange(delete), all()]);

    fn keys(response: Response) -> String {
        let kvs = match response {
            Response::ResponseRange(range) => range.kvs,
            Response::ResponseDeleteRange(delete) => delete.prev_kvs,
            Response::ResponsePut(_) => return "put".into(),
            Response::ResponseTxn(txn) => {
                let inner: Vec<_> = txn.responses.into_iter().map(|op| keys(op.response.unwrap())).collect();
                return format!("({})", inner.join(" "));
            }
        };
        kvs.iter().map(|kv| str::from_utf8(&kv.key).unwrap()).collect()
    }
    let response = client.call(&methods::TXN, request).await.unwrap();
    assert_eq!(keys(Response::ResponseTxn(response)), "(a put (put abc) a bc)");
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
async fn a_huge_response_is_refused_before_it_is_built_and_its_write_is_applied_everywhere() {
    let mut members = start_cluster(3, &[]).await;
    fill(&members[0]).await;
    let ranges = vec![Request::RequestRange(every_key()); 100];
    let client = members[1].client();
    assert_eq!(client.call(&methods::TXN, txn(ranges.clone())).await.unwrap_err().code(), Code::ResourceExhausted);

    let writing = txn(ranges.into_iter().chain([Request::RequestPut(put_request("written", "1"))]));
    let refusal = client.call(&methods::TXN, writing).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(refusal.message().starts_with("the write was applied"), "{refusal}");

    let ranges = vec![json!({"request_range": {"key": "AA==", "range_end": "AA=="}}); 100];
    let gateway = Http::plain(members[1].port.number());
    assert_eq!(gateway.post("/v3/kv/txn", &json!({"success": ranges})).await.status, 429);

    for member in &mut members {
        assert_eq!(get(&member.client(), "written").await, Ok(Some("1".into())));
        assert!(peak_memory(member) < 400);
    }
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
async fn stalled_readers_share_a_budget_and_make_way_for_one_that_reads() {
    let mut member = Member::alone(&[]).await;
    fill(&member).await;
    let before = peak_memory(&mut member);

    // Each gets its response's first bytes only once there is room, which others have had to give up.
    let over_grpc = join_all((0..50).map(async |_| {
        let sender = connect(&member).await;
        call(&sender, methods::RANGE.path, &[], &every_key()).await.await.unwrap()
    }));
    let over_json = join_all((0..4).map(async |_| {
        let body = json!({"key": "AA==", "range_end": "AA=="}).to_string();
        let request = format!("POST /v3/kv/range HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        let mut socket = TcpStream::connect(("127.0.0.1", member.port.number())).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.read_u8().await.unwrap();
        socket
    }));
    let _stalled = tokio::join!(over_grpc, over_json);

    assert_eq!(member.client().call(&methods::RANGE, every_key()).await.unwrap().kvs.len(), MEBIBYTES);
    member.process().wait_for_output("unread responses kept other clients waiting").await;
    // The responses come to over 1,100 MiB.
    let grown = peak_memory(&mut member) - before;
    assert!(grown < 600, "{grown} MiB");
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
async fn stalled_watchers_of_a_large_revision_share_the_budget_too() {
    let mut member = Member::alone(&[]).await;
    fill(&member).await;
    let client = member.client();

    let delete = pb::DeleteRangeRequest { key: "\0".into(), range_end: "\0".into(), prev_kv: false };
    let start_revision = client.call(&methods::DELETE_RANGE, delete).await.unwrap().header.unwrap().revision;
    let create = pb::WatchCreateRequest { start_revision, prev_kv: true, ..from_key("\0") };
    let request = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create.clone())) };
    let before = peak_memory(&mut member);

    let _stalled = join_all((0..50).map(async |_| {
        let sender = connect(&member).await;
        let mut body = call(&sender, methods::WATCH.path, &[], &request).await.await.unwrap().into_body();
        // Reads until the events begin, and then stalls.
        let mut received = 0;
        while received < 1000 {
            received += body.data().await.unwrap().unwrap().len();
        }
        body
    }))
    .await;

    for fragment in [false, true] {
        let (_, mut responses) = watch(&client, pb::WatchCreateRequest { fragment, ..create.clone() }).await;
        let mut events = Vec::new();
        while events.len() < MEBIBYTES {
            events.extend(responses.try_next().await.unwrap().unwrap().events);
        }
        assert!(events.iter().all(|event| event.prev_kv.as_ref().unwrap().value.len() == 1 << 20));
    }

    let grown = peak_memory(&mut member) - before;
    assert!(grown < 600, "{grown} MiB");
}
