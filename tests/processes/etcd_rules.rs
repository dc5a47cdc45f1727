//! Corners of the API in which the right answer is the one that etcd 3.5.30 gives.

use std::process::Command;

use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::{Client, Credentials, Options};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, election, methods, pb};
use serde_json::{Value, json};

use crate::harness::{KEELSON, Member, Port, every_key, put, start_cluster, wait_until};
use crate::http::{Http, JsonResponse};

/// Starts a member with authentication on and the users `root` and `user`. Each has its name as its password, and a
/// role of that name.
async fn start_with_auth() -> Member {
    let member = Member::alone(&["--bcrypt-cost=4"]).await;
    let client = member.client();
    for name in ["root", "user"] {
        let add = pb::AuthUserAddRequest { name: name.into(), password: name.into(), ..Default::default() };
        client.call(&methods::USER_ADD, add).await.unwrap();
        client.call(&methods::ROLE_ADD, pb::AuthRoleAddRequest { name: name.into() }).await.unwrap();
        let grant = pb::AuthUserGrantRoleRequest { user: name.into(), role: name.into() };
        client.call(&methods::USER_GRANT_ROLE, grant).await.unwrap();
    }
    client.call(&methods::AUTH_ENABLE, pb::AuthEnableRequest {}).await.unwrap();
    member
}

fn logged_in(member: &Member, name: &str) -> Client {
    let credentials = Some(Credentials { name: name.into(), password: name.into() });
    Client::new(Options { endpoints: vec![member.port.url()], credentials, ..Options::default() }).unwrap()
}

/// Returns the token.
async fn log_in(member: &Member, name: &str, password: &str) -> Result<String, Error> {
    let request = pb::AuthenticateRequest { name: name.into(), password: password.into() };
    Ok(member.client().call(&methods::AUTHENTICATE, request).await?.token)
}

#[tokio::test]
async fn status_and_auth_status_need_root_whose_role_lists_only_what_was_granted() {
    let member = start_with_auth().await;
    let root = logged_in(&member, "root");
    let user = logged_in(&member, "user");
    let callers = [(&member.client(), Some(Error::UserEmpty)), (&user, Some(Error::PermissionDenied)), (&root, None)];

    for (client, refusal) in callers {
        assert_eq!(client.call(&methods::STATUS, pb::StatusRequest {}).await.err(), refusal);
        assert_eq!(client.call(&methods::AUTH_STATUS, pb::AuthStatusRequest {}).await.err(), refusal);
    }
    assert_eq!(
        root.call(&methods::ROLE_GET, pb::AuthRoleGetRequest { role: "root".into() })
            .await
            .unwrap()
            .perm,
        []
    );
}

#[tokio::test]
async fn a_user_without_a_password_cannot_log_in() {
    let member = start_with_auth().await;
    let root = logged_in(&member, "root");
    let change = pb::AuthUserChangePasswordRequest { name: "user".into(), ..Default::default() };
    let not_a_hash = pb::AuthUserChangePasswordRequest { hashed_password: "YQ==".into(), ..change.clone() };

    assert_eq!(root.call(&methods::USER_CHANGE_PASSWORD, not_a_hash).await.unwrap_err().code(), Code::Unknown);
    root.call(&methods::USER_CHANGE_PASSWORD, change).await.unwrap();
    for password in ["", "user"] {
        assert_eq!(log_in(&member, "user", password).await, Err(Error::AuthFailed));
    }

    let options = Some(keelson_api::auth::UserAddOptions { no_password: true });
    let request = pb::AuthUserAddRequest { name: "bare".into(), options, ..Default::default() };
    root.call(&methods::USER_ADD, request).await.unwrap();
    assert_eq!(log_in(&member, "bare", "").await.unwrap_err().code(), Code::Unknown);
}

#[tokio::test]
async fn the_gateway_takes_the_first_token_and_wraps_a_streams_error() {
    let member = start_with_auth().await;
    let http = Http::plain(member.port.number());

    let token = log_in(&member, "root", "root").await.unwrap();
    let status = async |headers: &[(&str, &str)]| {
        http.send("POST", "/v3/auth/user/list", headers, &Value::Null).await.unwrap().status
    };
    assert_eq!(status(&[("grpc-metadata-token", &token), ("grpc-metadata-token", "x")]).await, 200);
    assert_eq!(status(&[("authorization", &token), ("grpc-metadata-token", "x")]).await, 401);

    let JsonResponse { status, body } = http.post("/v3/lease/keepalive", &json!({"ID": 1})).await;
    assert_eq!((status, &body["error"]["code"]), (400, &json!(3)));
    let no_requests = http.send("POST", "/v3/lease/keepalive", &[], &Value::Null).await.unwrap();
    assert_eq!((no_requests.status, no_requests.text().await.as_str()), (200, ""));
}

#[tokio::test]
async fn the_gateway_and_the_probes_answer_in_etcds_words() {
    let member = Member::alone(&[]).await;
    let http = Http::plain(member.port.number());

    assert_eq!(http.post("/v3/lease/grant", &json!({"TTL": 60.0})).await.body["TTL"], "60");
    assert_eq!(http.post("/v3/lease/grant", &json!({"TTL": 60.5})).await.status, 400);
    assert_eq!(
        http.post("/v3/maintenance/defragment", &json!({})).await,
        JsonResponse { status: 200, body: json!({}) }
    );
    for (characters, status) in [(2_400_000, 400), (2_900_000, 429), (20_000_000, 429)] {
        let request = json!({"key": "YQ==", "value": "A".repeat(characters)});
        assert_eq!(http.post("/v3/kv/put", &request).await.status, status);
    }

    http.post("/v3/maintenance/alarm", &json!({"action": "ACTIVATE", "alarm": "CORRUPT"})).await;
    assert_eq!(member.status().await.unwrap().errors, ["alarm:CORRUPT "]);
    assert_eq!(
        http.get("/health").await,
        JsonResponse { status: 503, body: json!({"health": "false", "reason": "ALARM CORRUPT"}) }
    );
    assert_eq!(http.metric("etcd_server_health_failures").await, 1.0);
    assert_eq!(http.open("/health/").await.status, 404);

    let report = http.open("/readyz/data_corruption?exclude=data_corruption").await.text().await;
    assert_eq!(report, "[-]data_corruption failed: alarm activated: CORRUPT\n\n");
}

#[tokio::test]
async fn in_a_transaction_a_negative_revision_may_be_compacted() {
    let member = Member::alone(&[]).await;
    let client = member.client();

    let read = async |revision| {
        let request = Some(Request::RequestRange(pb::RangeRequest { revision, ..every_key() }));
        let txn = pb::TxnRequest { success: vec![pb::RequestOp { request }], ..Default::default() };
        client.call(&methods::TXN, txn).await.err()
    };
    assert_eq!([read(-1).await, read(-2).await], [None, Some(Error::Compacted)]);

    let request = pb::CompactionRequest { revision: 1, physical: false };
    client.call(&methods::COMPACT, request).await.unwrap();
    assert_eq!([read(0).await, read(-1).await], [None, Some(Error::Compacted)]);
    assert!(client.call(&methods::RANGE, pb::RangeRequest { revision: -2, ..every_key() }).await.is_ok());
}

#[tokio::test]
async fn a_watch_has_grpcs_limit_on_messages_both_ways() {
    let member = Member::alone(&["--max-request-bytes=100000"]).await;
    let client = member.client();

    let watch = async |create| {
        let request = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
        client.stream(&methods::WATCH, stream::iter([request]).chain(stream::pending())).await.unwrap()
    };
    for number in 0..16 {
        put(&client, &format!("k{number}"), [0; 60_000]).await.unwrap();
    }
    let key = "k".into();
    let range_end = "l".into();
    let create = pb::WatchCreateRequest { key, range_end, prev_kv: true, fragment: true, ..Default::default() };
    let mut responses = watch(create).await;
    assert!(responses.try_next().await.unwrap().unwrap().created);

    let delete = pb::DeleteRangeRequest { key: "k".into(), range_end: "l".into(), prev_kv: false };
    client.call(&methods::DELETE_RANGE, delete).await.unwrap();
    let pieces = responses.take(2).map_ok(|piece| (piece.events.len(), piece.fragment));
    assert_eq!(pieces.try_collect::<Vec<_>>().await.unwrap(), [(10, true), (6, false)]);

    let mut refused = watch(pb::WatchCreateRequest { key: vec![1; 700_000].into(), ..Default::default() }).await;
    assert_eq!(refused.try_next().await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_campaign_answers_with_the_revision_of_its_joining_and_a_leader_keeps_its_lease() {
    let member = Member::alone(&[]).await;
    let client = member.client();

    client.call(&methods::LEASE_GRANT, pb::LeaseGrantRequest { id: 7, ttl: 600 }).await.unwrap();
    let campaign = async |value: &'static str| {
        let request = election::CampaignRequest { name: "e".into(), lease: 7, value: value.into() };
        client.call(&methods::CAMPAIGN, request).await.unwrap()
    };
    let leader = campaign("one").await.leader.map(|leader| election::LeaderKey { lease: 0, ..leader });
    assert_eq!(campaign("two").await.header.unwrap().revision, 2);

    let request = election::ProclaimRequest { leader, value: "three".into() };
    client.call(&methods::PROCLAIM, request).await.unwrap();
    let kv = client.call(&methods::RANGE, every_key()).await.unwrap().kvs.remove(0);
    assert_eq!((kv.lease, kv.mod_revision), (7, 4));
}

#[tokio::test]
async fn peer_urls_keep_their_order_in_an_update_and_nobody_is_added_without_a_leader() {
    let mut members = start_cluster(2, &[]).await;
    let spare = Port::free();
    let client = members[0].client();

    let mut peer_ur_ls = vec![members[0].peer_port.url(), spare.url()];
    peer_ur_ls.sort_by(|a, b| b.cmp(a));
    let update = pb::MemberUpdateRequest { id: members[0].id().await, peer_ur_ls };
    let listed = client.call(&methods::MEMBER_UPDATE, update.clone()).await.unwrap().members;
    assert_eq!(listed.iter().find(|member| member.id == update.id).unwrap().peer_ur_ls, update.peer_ur_ls);

    members[1].kill();
    wait_until("the leader to be missed", async || members[0].status().await.unwrap().leader == 0).await;
    let add = pb::MemberAddRequest { peer_ur_ls: vec![Port::free().url()], is_learner: true };
    assert_eq!(client.call(&methods::MEMBER_ADD, add).await, Err(Error::Unhealthy));
}

#[tokio::test]
async fn the_version_flag_gives_the_version_in_status() {
    let printed =
        String::from_utf8(Command::new(KEELSON).args(["store", "--version"]).output().unwrap().stdout).unwrap();
    let version = Member::alone(&[]).await.status().await.unwrap().version;
    assert_eq!(printed.lines().next().unwrap(), format!("etcd Version: {version}"));
}
