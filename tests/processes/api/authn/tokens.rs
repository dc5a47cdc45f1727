//! Static tokens, bootstrap tokens, the token webhook, and impersonation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use serde_json::json;

use super::{Fixture, who_am_i};
use crate::api::mock::{Mock, Reply};

#[tokio::test]
async fn a_static_token_names_its_user_who_may_not_pose_as_another() {
    let fixture = Fixture::new().await;
    fixture.write("tokens", "\u{feff}root-token,root,1,\"system:masters,b\"\r\nann-token,ann,2\r\n");
    let server = fixture
        .start_server("--token-auth-file=DIR/tokens --api-audiences=here --authorization-mode=RBAC")
        .await;

    let root = json!({"username": "root", "uid": "1", "groups": ["system:masters", "b", "system:authenticated"]});
    assert_eq!(server.user_of_token("root-token").await, Ok(root));
    assert_eq!(server.user_of_token("root-toke").await, Err(401));
    assert_eq!(server.review_token("ann-token", &["there", "here"]).await["audiences"], json!(["here"]));
    assert_ne!(server.review_token("ann-token", &["there"]).await["authenticated"], true);

    let as_bob =
        |token| [("authorization", token), ("impersonate-user", "bob"), ("impersonate-group", "system:masters")];
    assert_eq!(who_am_i(&server.anonymous, &as_bob("Bearer root-token")).await.unwrap()["username"], "bob");
    assert_eq!(who_am_i(&server.anonymous, &as_bob("Bearer ann-token")).await, Err(403));
}

#[tokio::test]
async fn a_bootstrap_token_lasts_as_long_as_its_secret() {
    let fixture = Fixture::new().await;
    let server = fixture.start_server("--enable-bootstrap-token-auth").await;
    let without = fixture.start_server("").await;

    let secrets = "/api/v1/namespaces/kube-system/secrets";
    let token = "abcdef.0123456789abcdef";
    let data =
        json!({"token-id": "abcdef", "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"});
    let secret = json!({"metadata": {"name": "bootstrap-token-abcdef"}, "type": "bootstrap.kubernetes.io/token", "stringData": data});
    server.admin.create(secrets, secret).await;
    let node =
        json!({"username": "system:bootstrap:abcdef", "groups": ["system:bootstrappers", "system:authenticated"]});
    assert_eq!(server.wait_until_accepted(token).await, node);
    assert_eq!(server.user_of_token("abcdef.0123456789abcde0").await, Err(401));
    assert_eq!(without.user_of_token(token).await, Err(401));

    server.admin.delete(&format!("{secrets}/bootstrap-token-abcdef")).await;
    server.wait_until_refused(token).await;
}

#[tokio::test]
async fn a_webhooks_answers_are_remembered_and_its_failures_let_nobody_in() {
    let broken = Arc::new(AtomicBool::new(false));
    let is_broken = Arc::clone(&broken);
    let mock = Mock::start(move |call| match call.body["spec"]["token"].as_str().unwrap() {
        _ if is_broken.load(Ordering::SeqCst) => Reply::Code(500),
        "bad-secret" => json!({"status": {"user": {"username": "ann"}, "error": "bad-secret is unknown"}}).into(),
        "nameless" => json!({"status": {"authenticated": true}}).into(),
        "foreign" => {
            json!({"status": {"authenticated": true, "user": {"username": "ann"}, "audiences": ["there"]}}).into()
        }
        _ => json!({"status": {"authenticated": true, "user": {"username": "ann", "extra": {"k": ["v"]}}}}).into(),
    })
    .await;
    let fixture = Fixture::new().await;
    let file = mock.kubeconfig();
    let server = fixture
        .start_server(&format!("--api-audiences=here --authentication-token-webhook-config-file={}", file.display()))
        .await;

    assert_eq!(server.user_of_token("bad-secret").await, Err(401));
    assert_eq!(server.user_of_token("bad-secret").await, Err(401));

    let ann = Ok(json!({"username": "ann", "groups": ["system:authenticated"], "extra": {"k": ["v"]}}));
    assert_eq!(join_all((0..8).map(|_| server.user_of_token("good"))).await, vec![ann.clone(); 8]);
    let [_, call] = &mock.calls()[..] else { panic!("{:?}", mock.calls()) };
    let spec = json!({"token": "good", "audiences": ["here"]});
    assert_eq!(
        call.body,
        json!({"apiVersion": "authentication.k8s.io/v1beta1", "kind": "TokenReview", "spec": spec})
    );
    assert_eq!(call.headers["authorization"], "Bearer mock-token");
    assert_eq!(server.user_of_token("nameless").await, Err(401));
    assert_eq!(server.user_of_token("foreign").await, Err(401));
    assert_eq!(server.review_token("foreign", &["there"]).await["audiences"], json!(["there"]));

    broken.store(true, Ordering::SeqCst);
    assert_eq!([server.user_of_token("good").await, server.user_of_token("later").await], [ann.clone(), Err(401)]);
    broken.store(false, Ordering::SeqCst);
    assert_eq!(server.user_of_token("later").await, ann);

    drop(mock);
    assert_eq!(server.user_of_token("never-seen").await, Err(401));
    assert!(!server.process.output().contains("bad-secret"));
}
