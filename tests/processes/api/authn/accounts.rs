//! Service account tokens.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use keelson_auth::authn::Signer;
use keelson_net::pki::signing_key;
use serde_json::{Value, json};

use super::{Server, Site};

const NAMESPACE: &str = "/api/v1/namespaces/default";
const FLAGS: &str = "--service-account-issuer=https://one.test --service-account-signing-key-file=DIR/sa.key";

async fn site() -> Site {
    let site = Site::new().await;
    signing_key(&site.pki().join("sa.key")).unwrap();
    site
}

async fn account(server: &Server) -> Value {
    server
        .admin
        .create(&format!("{NAMESPACE}/serviceaccounts"), json!({"metadata": {"name": "robot"}}))
        .await
}

async fn token(server: &Server, spec: Value) -> String {
    let answer = server
        .admin
        .create(&format!("{NAMESPACE}/serviceaccounts/robot/token"), json!({"spec": spec}))
        .await;
    answer["status"]["token"].as_str().unwrap().to_owned()
}

fn claims(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn life(token: &str) -> i64 {
    claims(token)["exp"].as_i64().unwrap() - claims(token)["iat"].as_i64().unwrap()
}

#[tokio::test]
async fn a_token_works_at_once_on_another_server_and_ends_with_what_it_is_bound_to() {
    let site = site().await;
    let one = site.serve(FLAGS).await;
    let two = site.serve(FLAGS).await;
    account(&one).await;
    let pod = json!({"serviceAccountName": "robot", "containers": [{"name": "c", "image": "i"}]});
    for (kind, collection, object) in [
        ("Secret", format!("{NAMESPACE}/secrets"), json!({"metadata": {"name": "a"}})),
        ("Pod", format!("{NAMESPACE}/pods"), json!({"metadata": {"name": "a"}, "spec": pod})),
        ("Node", "/api/v1/nodes".to_owned(), json!({"metadata": {"name": "a"}})),
    ] {
        let mut old = None;
        for _ in ["made", "replaced"] {
            one.admin.create(&collection, object.clone()).await;
            let new = token(&one, json!({"boundObjectRef": {"apiVersion": "v1", "kind": kind, "name": "a"}})).await;
            assert_eq!(two.holder(&new).await.unwrap()["username"], "system:serviceaccount:default:robot", "{kind}");
            if let Some(old) = old.replace(new.clone()) {
                two.comes_to_refuse(&old).await;
            }
            assert_eq!(one.admin.delete(&format!("{collection}/a")).await.0, 200);
            two.comes_to_refuse(&new).await;
        }
    }
    let plain = token(&one, json!({})).await;
    assert!(two.holder(&plain).await.is_ok());
    one.admin.delete(&format!("{NAMESPACE}/serviceaccounts/robot")).await;
    two.comes_to_refuse(&plain).await;
}

#[tokio::test]
async fn keys_and_issuers_can_be_rotated_and_lives_are_limited() {
    let site = site().await;
    let signer = Signer::read(&site.pki().join("sa.key")).unwrap();
    signing_key(&site.pki().join("new.key")).unwrap();
    let flags = "--service-account-issuer=https://two.test --service-account-issuer=https://one.test \
                 --service-account-signing-key-file=DIR/new.key --service-account-max-token-expiration=2h \
                 --service-account-key-file=DIR/new.key --service-account-key-file=DIR/sa.key";
    let old = site.serve(FLAGS).await;
    let new = site.serve(flags).await;
    account(&old).await;
    let old_token = token(&old, json!({})).await;
    let new_token = token(&new, json!({"expirationSeconds": 9000})).await;
    assert!(new.holder(&old_token).await.is_ok() && new.holder(&new_token).await.is_ok());
    assert_eq!((old.holder(&new_token).await, life(&new_token)), (Err(401), 7200));
    assert_eq!(new.admin.get("/openid/v1/jwks").await.1["keys"].as_array().unwrap().len(), 2);
    assert_eq!(new.admin.get("/.well-known/openid-configuration").await.1["issuer"], "https://two.test");

    let issued = claims(&old_token)["iat"].as_i64().unwrap();
    for (claim, value, cause) in [
        ("exp", json!(issued - 61), "expired"),
        ("nbf", json!(issued + 3000), "not valid yet"),
        ("aud", json!("x"), "audience"),
    ] {
        let mut altered = claims(&old_token);
        altered[claim] = value;
        let status = new.review(&signer.sign(&altered).unwrap(), &[]).await;
        assert!(status["error"].as_str().unwrap().contains(cause), "{status}");
    }

    let spec = json!({"serviceAccountName": "robot", "containers": [{"name": "c", "image": "i"}]});
    new.admin
        .create(&format!("{NAMESPACE}/pods"), json!({"metadata": {"name": "a"}, "spec": spec}))
        .await;
    for (audiences, expected) in [(json!([]), 365 * 24 * 3600), (json!(["vault"]), 3607)] {
        let spec =
            json!({"audiences": audiences, "expirationSeconds": 3607, "boundObjectRef": {"kind": "Pod", "name": "a"}});
        assert_eq!(life(&token(&new, spec).await), expected);
    }
}

#[tokio::test]
async fn a_token_from_a_secret_lasts_while_the_secret_holds_it() {
    let site = site().await;
    let server = site.serve(FLAGS).await;
    let trusting = site.serve(&format!("{FLAGS} --service-account-lookup=false")).await;
    let claims = json!({
        "iss": "kubernetes/serviceaccount", "sub": "system:serviceaccount:default:robot",
        "kubernetes.io/serviceaccount/namespace": "default", "kubernetes.io/serviceaccount/secret.name": "a",
        "kubernetes.io/serviceaccount/service-account.name": "robot",
        "kubernetes.io/serviceaccount/service-account.uid": account(&server).await["metadata"]["uid"],
    });
    let token = Signer::read(&site.pki().join("sa.key")).unwrap().sign(&claims).unwrap();
    assert_eq!(server.holder(&token).await, Err(401));
    assert!(trusting.holder(&token).await.is_ok());

    let secret = json!({"metadata": {"name": "a"}, "stringData": {"token": token}});
    let path = format!("{NAMESPACE}/secrets/a");
    server.admin.create(&format!("{NAMESPACE}/secrets"), secret).await;
    assert!(server.holder(&token).await.is_ok());
    assert!(server.admin.get(&path).await.1["metadata"]["labels"]["kubernetes.io/legacy-token-last-used"].is_string());
    let mark = |since: Value| json!({"metadata": {"labels": {"kubernetes.io/legacy-token-invalid-since": since}}});
    server.admin.merge(&path, mark(json!("2020-01-01"))).await;
    server.comes_to_refuse(&token).await;
    server.admin.merge(&path, mark(Value::Null)).await;
    server.comes_to_accept(&token).await;
    server.admin.merge(&path, json!({"data": {"token": BASE64_STANDARD.encode("another")}})).await;
    server.comes_to_refuse(&token).await;
    assert!(!server.process.output().contains(token.split('.').next_back().unwrap()));
}
