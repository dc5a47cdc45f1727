//! Service account tokens.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use keelson_auth::authn::Signer;
use keelson_net::pki::signing_key;
use serde_json::{Value, json};

use super::{Fixture, Server};
use crate::objects::named;

const NAMESPACE: &str = "/api/v1/namespaces/default";
const FLAGS: &str = "--service-account-issuer=https://one.test --service-account-signing-key-file=DIR/sa.key";

async fn fixture_with_signing_key() -> Fixture {
    let fixture = Fixture::new().await;
    signing_key(&fixture.pki().join("sa.key")).unwrap();
    fixture
}

async fn create_account(server: &Server) -> Value {
    server.admin.create(&format!("{NAMESPACE}/serviceaccounts"), named("robot")).await
}

/// Requests a token for the service account `robot`, with this TokenRequest spec.
async fn request_token(server: &Server, spec: Value) -> String {
    let answer = server
        .admin
        .create(&format!("{NAMESPACE}/serviceaccounts/robot/token"), json!({"spec": spec}))
        .await;
    answer["status"]["token"].as_str().unwrap().to_owned()
}

/// A JWT's payload. The signature is not checked.
fn claims_of(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn lifetime_seconds(token: &str) -> i64 {
    claims_of(token)["exp"].as_i64().unwrap() - claims_of(token)["iat"].as_i64().unwrap()
}

#[tokio::test]
async fn a_token_works_at_once_on_another_server_and_ends_with_what_it_is_bound_to() {
    let fixture = fixture_with_signing_key().await;
    let one = fixture.start_server(FLAGS).await;
    let two = fixture.start_server(FLAGS).await;

    create_account(&one).await;
    let pod = json!({"serviceAccountName": "robot", "containers": [{"name": "c", "image": "i"}]});
    for (kind, collection, object) in [
        ("Secret", format!("{NAMESPACE}/secrets"), named("a")),
        ("Pod", format!("{NAMESPACE}/pods"), json!({"metadata": {"name": "a"}, "spec": pod})),
        ("Node", "/api/v1/nodes".to_owned(), named("a")),
    ] {
        let mut old = None;
        for _ in ["made", "replaced"] {
            one.admin.create(&collection, object.clone()).await;
            let new =
                request_token(&one, json!({"boundObjectRef": {"apiVersion": "v1", "kind": kind, "name": "a"}})).await;
            assert_eq!(
                two.user_of_token(&new).await.unwrap()["username"],
                "system:serviceaccount:default:robot",
                "{kind}"
            );
            if let Some(old) = old.replace(new.clone()) {
                two.wait_until_refused(&old).await;
            }
            assert_eq!(one.admin.delete(&format!("{collection}/a")).await.status, 200);
            two.wait_until_refused(&new).await;
        }
    }

    let plain = request_token(&one, json!({})).await;
    assert!(two.user_of_token(&plain).await.is_ok());
    one.admin.delete(&format!("{NAMESPACE}/serviceaccounts/robot")).await;
    two.wait_until_refused(&plain).await;
}

#[tokio::test]
async fn keys_and_issuers_can_be_rotated_and_token_lifetimes_are_limited() {
    let fixture = fixture_with_signing_key().await;
    let signer = Signer::read(&fixture.pki().join("sa.key")).unwrap();
    signing_key(&fixture.pki().join("new.key")).unwrap();
    let flags = "--service-account-issuer=https://two.test --service-account-issuer=https://one.test \
                 --service-account-signing-key-file=DIR/new.key --service-account-max-token-expiration=2h \
                 --service-account-key-file=DIR/new.key --service-account-key-file=DIR/sa.key";
    let old = fixture.start_server(FLAGS).await;
    let new = fixture.start_server(flags).await;

    create_account(&old).await;
    let old_token = request_token(&old, json!({})).await;
    let new_token = request_token(&new, json!({"expirationSeconds": 9000})).await;
    assert!(new.user_of_token(&old_token).await.is_ok() && new.user_of_token(&new_token).await.is_ok());
    assert_eq!((old.user_of_token(&new_token).await, lifetime_seconds(&new_token)), (Err(401), 7200));
    assert_eq!(new.admin.get("/openid/v1/jwks").await.body["keys"].as_array().unwrap().len(), 2);
    assert_eq!(new.admin.get("/.well-known/openid-configuration").await.body["issuer"], "https://two.test");

    let issued = claims_of(&old_token)["iat"].as_i64().unwrap();
    for (claim, value, cause) in [
        ("exp", json!(issued - 61), "expired"),
        ("nbf", json!(issued + 3000), "not valid yet"),
        ("aud", json!("x"), "audience"),
    ] {
        let mut altered = claims_of(&old_token);
        altered[claim] = value;
        let status = new.review_token(&signer.sign(&altered).unwrap(), &[]).await;
        assert!(status["error"].as_str().unwrap().contains(cause), "{status}");
    }

    let spec = json!({"serviceAccountName": "robot", "containers": [{"name": "c", "image": "i"}]});
    new.admin
        .create(&format!("{NAMESPACE}/pods"), json!({"metadata": {"name": "a"}, "spec": spec}))
        .await;
    for (audiences, expected) in [(json!([]), 365 * 24 * 3600), (json!(["vault"]), 3607)] {
        let spec =
            json!({"audiences": audiences, "expirationSeconds": 3607, "boundObjectRef": {"kind": "Pod", "name": "a"}});
        assert_eq!(lifetime_seconds(&request_token(&new, spec).await), expected);
    }
}

#[tokio::test]
async fn a_token_from_a_secret_lasts_while_the_secret_holds_it() {
    let fixture = fixture_with_signing_key().await;
    let server = fixture.start_server(FLAGS).await;
    let trusting = fixture.start_server(&format!("{FLAGS} --service-account-lookup=false")).await;

    let claims = json!({
        "iss": "kubernetes/serviceaccount", "sub": "system:serviceaccount:default:robot",
        "kubernetes.io/serviceaccount/namespace": "default", "kubernetes.io/serviceaccount/secret.name": "a",
        "kubernetes.io/serviceaccount/service-account.name": "robot",
        "kubernetes.io/serviceaccount/service-account.uid": create_account(&server).await["metadata"]["uid"],
    });
    let token = Signer::read(&fixture.pki().join("sa.key")).unwrap().sign(&claims).unwrap();
    assert_eq!(server.user_of_token(&token).await, Err(401));
    assert!(trusting.user_of_token(&token).await.is_ok());

    let secret = json!({"metadata": {"name": "a"}, "stringData": {"token": token}});
    let path = format!("{NAMESPACE}/secrets/a");
    server.admin.create(&format!("{NAMESPACE}/secrets"), secret).await;
    assert!(server.user_of_token(&token).await.is_ok());
    assert!(
        server.admin.get(&path).await.body["metadata"]["labels"]["kubernetes.io/legacy-token-last-used"].is_string()
    );

    // Marking the Secret as invalid suspends the token, and replacing its content ends it.
    let mark = |since: Value| json!({"metadata": {"labels": {"kubernetes.io/legacy-token-invalid-since": since}}});
    server.admin.merge_patch(&path, mark(json!("2020-01-01"))).await;
    server.wait_until_refused(&token).await;
    server.admin.merge_patch(&path, mark(Value::Null)).await;
    server.wait_until_accepted(&token).await;
    server
        .admin
        .merge_patch(&path, json!({"data": {"token": BASE64_STANDARD.encode("another")}}))
        .await;
    server.wait_until_refused(&token).await;
    assert!(!server.process.output().contains(token.split('.').next_back().unwrap()));
}
