//! OIDC issuers, by flags and by a configuration file.

use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::Fixture;
use crate::api::mock::{Mock, Reply};

/// A mock OIDC issuer, which serves a discovery document and one key.
struct Issuer {
    mock: Mock,
    /// The public key, as a JWK. While there is none, the issuer answers 503.
    published: Arc<Mutex<Option<Value>>>,
}

/// A signing key for ES256.
struct Key(EcdsaKeyPair);

impl Issuer {
    async fn start(key: Option<&Key>) -> Self {
        let published = Arc::new(Mutex::new(key.map(Key::jwk)));
        let seen = Arc::clone(&published);
        let mock = Mock::start(move |call| match (call.path.as_str(), seen.lock().unwrap().clone()) {
            ("/.well-known/openid-configuration", Some(_)) => {
                json!({"issuer": call.origin, "jwks_uri": format!("{}/keys", call.origin)}).into()
            }
            ("/keys", Some(key)) => json!({"keys": [{"kty": "oct", "k": "c2hhcmVk"}, key]}).into(),
            _ => Reply::Code(503),
        });
        Self { mock: mock.await, published }
    }

    /// Signs a JWT. The claims `iss`, `aud` and `exp` get valid values unless `claims` has them.
    fn token(&self, key: &Key, mut claims: Value) -> String {
        let expiry = UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600;
        for (name, default) in [("iss", json!(self.mock.url)), ("aud", json!("k8s")), ("exp", json!(expiry))] {
            claims.as_object_mut().unwrap().entry(name).or_insert(default);
        }
        let signed = [json!({"alg": "ES256"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(key.0.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }

    /// The `issuer` field of an AuthenticationConfiguration that trusts this issuer.
    fn config(&self) -> Value {
        json!({"url": self.mock.url, "audiences": ["k8s"], "certificateAuthority": self.mock.authority.cert_pem()})
    }
}

impl Key {
    fn new() -> Self {
        let random = SystemRandom::new();
        Self(EcdsaKeyPair::from_pkcs8(&ES256, EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap().as_ref()).unwrap())
    }

    fn jwk(&self) -> Value {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }
}

#[tokio::test]
async fn flags_name_an_issuer_whose_keys_are_fetched_when_needed() {
    let fixture = Fixture::new().await;
    let issuer = Issuer::start(None).await;
    let first = Key::new();
    let second = Key::new();
    let url = &issuer.mock.url;
    let authority = issuer.mock.authority.cert_path().display();
    let flags = format!(
        "--oidc-issuer-url={url} --oidc-client-id=k8s --oidc-ca-file={authority} --oidc-groups-claim=teams \
         --oidc-groups-prefix=id: --oidc-required-claim=hd=corp"
    );
    let server = fixture.start_server(&format!("{flags} --oidc-signing-algs=ES256")).await;
    let only_rsa = fixture.start_server(&flags).await;

    let ann = json!({"sub": "ann", "teams": "a", "hd": "corp"});
    assert!(issuer.mock.calls().is_empty());
    assert_eq!(server.user_of_token(&issuer.token(&first, ann.clone())).await, Err(401));

    *issuer.published.lock().unwrap() = Some(first.jwk());
    let user = server.wait_until_accepted(&issuer.token(&first, ann.clone())).await;
    assert_eq!(user, json!({"username": format!("{url}#ann"), "groups": ["id:a", "system:authenticated"]}));
    assert_eq!(only_rsa.user_of_token(&issuer.token(&first, ann.clone())).await, Err(401));
    for (claim, value) in
        [("hd", json!("home")), ("aud", json!("x")), ("exp", json!(1)), ("iss", json!("https://x.test"))]
    {
        let mut claims = ann.clone();
        claims[claim] = value;
        assert_eq!(server.user_of_token(&issuer.token(&first, claims)).await, Err(401), "{claim}");
    }

    // However slow this machine is, fetches are two seconds apart.
    let calls = issuer.mock.calls().len();
    let began = std::time::Instant::now();
    for _ in 0..20 {
        assert_eq!(server.user_of_token(&issuer.token(&second, ann.clone())).await, Err(401));
    }
    assert!((issuer.mock.calls().len() - calls) as u64 <= began.elapsed().as_secs() + 2);

    *issuer.published.lock().unwrap() = Some(second.jwk());
    server.wait_until_accepted(&issuer.token(&second, ann.clone())).await;
    assert_eq!(server.user_of_token(&issuer.token(&first, ann)).await, Err(401));
}

#[tokio::test]
async fn a_file_names_issuers_and_anonymous_paths_and_can_change() {
    let fixture = Fixture::new().await;
    let keys = [Key::new(), Key::new()];
    let one = Issuer::start(Some(&keys[0])).await;
    let two = Issuer::start(Some(&keys[1])).await;
    let write = |jwt: Value| {
        let anonymous = json!({"enabled": true, "conditions": [{"path": "/livez"}]});
        let config = json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": jwt, "anonymous": anonymous,
        });
        fixture.write("config", &config.to_string());
    };

    let by_expression = |name: &str| {
        json!({
            "issuer": one.config(),
            "claimMappings": {"username": {"expression": name}},
            "userValidationRules": [{"expression": "!user.username.contains('system:')"}],
        })
    };

    let by_claim = json!({"issuer": two.config(), "claimMappings": {"username": {"claim": "sub", "prefix": "two:"}}});
    write(json!([by_expression("claims.sub + '@one'"), by_claim]));
    let server = fixture.start_server("--authentication-config=DIR/config").await;

    assert_eq!(server.anonymous.open("/livez").await.status, 200);
    assert_eq!(server.anonymous.open("/readyz").await.status, 401);

    let ann = one.token(&keys[0], json!({"sub": "ann"}));
    let bob = two.token(&keys[1], json!({"sub": "bob"}));
    assert_eq!(server.user_of_token(&ann).await.unwrap()["username"], "ann@one");
    assert_eq!(server.user_of_token(&bob).await.unwrap()["username"], "two:bob");
    assert_eq!(server.user_of_token(&one.token(&keys[1], json!({"sub": "ann"}))).await, Err(401));
    assert_eq!(server.user_of_token(&one.token(&keys[0], json!({"sub": "system:admin"}))).await, Err(401));

    write(json!([by_expression("claims.sub +")]));
    server.process.wait_for_output("jwt[0].claimMappings.username.expression").await;
    assert!(server.user_of_token(&bob).await.is_ok());

    *one.published.lock().unwrap() = None;
    write(json!([by_expression("claims.sub + '@new'")]));
    server.wait_until_refused(&bob).await;
    assert_eq!(server.user_of_token(&ann).await.unwrap()["username"], "ann@new");
}
