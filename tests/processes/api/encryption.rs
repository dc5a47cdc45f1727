//! Secrets at rest, and the rotation of their keys.

use serde_json::json;

use super::cluster::start_unready_apiserver;
use crate::harness::{Member, get};
use crate::http::JsonResponse;

const SECRET: &str = "/api/v1/namespaces/default/secrets/a";

#[tokio::test]
async fn a_secret_is_encrypted_and_an_unchanged_write_moves_it_to_the_newest_key() {
    let store = [Member::alone(&[]).await];
    let pki = tempfile::tempdir().unwrap();
    let file = pki.path().join("encryption.yaml");
    let flag = format!("--encryption-provider-config={}", file.display());
    let start = async |providers: &[&str]| {
        let keys = json!({"keys": [{"name": "k", "secret": "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="}]});
        let providers: Vec<_> = providers.iter().map(|name| json!({*name: keys})).collect();
        let version = "apiserver.config.k8s.io/v1";
        let kind = "EncryptionConfiguration";
        let resources = json!([{"resources": ["secrets"], "providers": providers}]);
        std::fs::write(&file, json!({"apiVersion": version, "kind": kind, "resources": resources}).to_string())
            .unwrap();
        start_unready_apiserver(&store, pki.path(), &[&flag]).await
    };

    let stored = async || get(&store[0].client(), "/registry/secrets/default/a").await.unwrap().unwrap();
    let is_readable = |value: &[u8]| value.windows(7).any(|part| part == b"hunter2");

    let (_process, api, _port) = start(&["identity"]).await;
    api.create(
        "/api/v1/namespaces/default/secrets",
        json!({"metadata": {"name": "a"}, "stringData": {"k": "hunter2"}}),
    )
    .await;
    assert!(is_readable(&stored().await));

    for providers in [["aescbc", "identity"], ["aesgcm", "aescbc"], ["secretbox", "aesgcm"]] {
        let (_process, api, _port) = start(&providers).await;
        let secret = api.get(SECRET).await.body;
        assert_eq!(secret["data"]["k"], "aHVudGVyMg==");
        let rewritten = api.put(SECRET, &secret).await.body;
        let value = stored().await;
        assert!(value.starts_with(format!("k8s:enc:{}:v1:k:", providers[0]).as_bytes()) && !is_readable(&value));
        assert_eq!((api.put(SECRET, &rewritten).await.body, stored().await), (rewritten, value));
    }

    let (_process, api, _port) = start(&["aescbc"]).await;
    let JsonResponse { status: code, body: status } = api.get(SECRET).await;
    assert!(
        code == 500 && status["message"].as_str().unwrap().contains("no configured key decrypts it"),
        "{status}"
    );
}
