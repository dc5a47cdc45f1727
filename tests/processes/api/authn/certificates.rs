//! Client certificates, front proxies, and the server's own TLS.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use keelson_api::tls::{WithoutAuthority, provider, read_certificates, read_key};
use keelson_net::pki::{Authority, Identity};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{CipherSuite, ClientConfig, SupportedProtocolVersion};

use super::{Fixture, Server, who_am_i};
use crate::harness::{wait_for, wait_until};
use crate::http::Http;

const PUBLISHED: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

/// Makes a TLS connection that trusts any server. It presents `pair`, a certificate and a key, even if the two do not
/// match. Returns `None` if the handshake fails.
async fn connect(
    server: &Server,
    name: &'static str,
    version: &'static SupportedProtocolVersion,
    pair: Option<[&Path; 2]>,
) -> Option<TlsStream<TcpStream>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(WithoutAuthority::AcceptAny));
    let config = match pair {
        None => builder.with_no_client_auth(),
        Some([cert, key]) => {
            let key = provider().key_provider.load_private_key(read_key(key).unwrap()).unwrap();
            let resolver = SingleCertAndKey::from(CertifiedKey::new(read_certificates(cert).unwrap(), key));
            builder.with_client_cert_resolver(Arc::new(resolver))
        }
    };
    let socket = TcpStream::connect(("127.0.0.1", server.port.number())).await.unwrap();
    TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), socket).await.ok()
}

/// Returns a function that requests `/api` and yields the status code, always on this one connection.
async fn requester_on(stream: TlsStream<TcpStream>) -> impl AsyncFnMut() -> Option<u16> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    async move || {
        sender.ready().await.ok()?;
        let request = http::Request::get("/api").header("host", "localhost").body(Empty::<Bytes>::new()).unwrap();
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        body.collect().await.ok().map(|_| head.status.as_u16())
    }
}

/// The certificate that the server presents to a client that asks for the host `name`.
async fn served_certificate(server: &Server, name: &'static str) -> CertificateDer<'static> {
    connect(server, name, &TLS13, None).await.unwrap().get_ref().1.peer_certificates().unwrap()[0].clone()
}

fn leaf(pair: &Identity) -> CertificateDer<'static> {
    read_certificates(&pair.cert_path).unwrap().remove(0)
}

#[tokio::test]
async fn a_certificate_names_a_user_only_with_its_key_and_its_authority() {
    let fixture = Fixture::new().await;
    let server = fixture.start_server("").await;
    let [ours, namesake] = ["ca", "other"].map(|file| Authority::open(fixture.pki(), file, "test").unwrap());
    let ann = ours.client("ann", "ann", &["a", "b", "c"]).unwrap();
    let bob = namesake.client("bob", "bob", &[]).unwrap();
    let client = |file| Http::secure(server.port.number(), fixture.pki(), Some(file));

    let user = who_am_i(&client("ann"), &[("authorization", "Bearer ignored")]).await.unwrap();
    assert_eq!(user["username"], json!("ann"));
    assert_eq!(user["groups"], json!(["a", "b", "c", "system:authenticated"]));

    let id = user["extra"]["authentication.kubernetes.io/credential-id"][0].as_str().unwrap();
    assert_eq!(id.strip_prefix("X509SHA256=").unwrap().len(), 64);
    assert_eq!(who_am_i(&client("bob"), &[]).await, Err(401));
    assert_eq!(who_am_i(&client("apiserver"), &[]).await, Err(401));
    assert_eq!(who_am_i(&server.anonymous, &[]).await, Err(401), "AlwaysAllow turns anonymous requests off");

    for version in [&TLS12, &TLS13] {
        for (key, expected) in [(&ann.key_path, Some(200)), (&bob.key_path, None)] {
            let outcome = match connect(&server, "localhost", version, Some([&ann.cert_path, key])).await {
                Some(stream) => (requester_on(stream).await)().await,
                None => None,
            };
            assert_eq!(outcome, expected, "{version:?}");
        }
    }
}

#[tokio::test]
async fn authorities_and_serving_certificates_follow_their_files() {
    let fixture = Fixture::new().await;
    let [first, second] = ["ca", "second"].map(|file| Authority::open(fixture.pki(), file, "test").unwrap());
    fixture.write("bundle", first.cert_pem());
    let server = fixture.start_server("--client-ca-file=DIR/bundle").await;
    let ann = first.client("ann", "ann", &[]).unwrap();
    second.client("bob", "bob", &[]).unwrap();
    let bob = Http::secure(server.port.number(), fixture.pki(), Some("bob"));

    let open = connect(&server, "localhost", &TLS13, Some([&ann.cert_path, &ann.key_path])).await.unwrap();
    let mut ask_as_ann = requester_on(open).await;

    fixture.write("bundle", &second.cert_pem()[..200]);
    server.process.wait_for_output("bundle: is damaged PEM").await;
    assert_eq!((ask_as_ann().await, who_am_i(&bob, &[]).await), (Some(200), Err(401)));

    fixture.write("bundle", second.cert_pem());
    wait_for("the new authority", async || who_am_i(&bob, &[]).await.ok()).await;
    assert_eq!(ask_as_ann().await, Some(401));

    let both = format!("{}{}", first.cert_pem(), second.cert_pem());
    wait_until("both to be published", async || bob.get(PUBLISHED).await.body["data"]["client-ca-file"] == both).await;

    let old = served_certificate(&server, "localhost").await;
    let new = first.server("next", &["localhost"]).unwrap();
    fixture.write("apiserver.crt", &new.cert_pem);
    server.process.wait_for_output("cannot serve TLS with").await;
    assert_eq!(served_certificate(&server, "localhost").await, old);

    fixture.write("apiserver.key", &new.key_pem);
    wait_until("the new certificate", async || served_certificate(&server, "localhost").await == leaf(&new)).await;
}

#[tokio::test]
async fn flags_choose_the_certificate_the_version_and_the_suites() {
    let fixture = Fixture::new().await;
    let authority = Authority::open(fixture.pki(), "ca", "test").unwrap();
    let [own, listed] = ["own", "listed"].map(|file| authority.server(file, &["a.test", "b.test"]).unwrap());
    let flags = "--tls-sni-cert-key=DIR/own.crt,DIR/own.key \
                 --tls-sni-cert-key=DIR/listed.crt,DIR/listed.key:b.test,*.c.test,127.0.0.1 \
                 --tls-cipher-suites=TLS_RSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305";
    let server = fixture.start_server(flags).await;

    let default = authority.server("apiserver", &["localhost"]).unwrap();
    for (name, pair) in
        [("a.test", &own), ("b.test", &listed), ("x.c.test", &listed), ("127.0.0.1", &listed), ("c.test", &default)]
    {
        assert!(served_certificate(&server, name).await == leaf(pair), "{name}");
    }

    let suite = connect(&server, "localhost", &TLS12, None).await.unwrap().get_ref().1.negotiated_cipher_suite();
    assert_eq!(suite.unwrap().suite(), CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);

    let server = fixture.start_server("--tls-min-version=VersionTLS13").await;
    assert!(connect(&server, "localhost", &TLS12, None).await.is_none());
}

#[tokio::test]
async fn only_a_front_proxy_names_users_in_headers() {
    let fixture = Fixture::new().await;
    let proxies = Authority::open(fixture.pki(), "proxies", "proxies").unwrap();
    for name in ["proxy", "unlisted"] {
        proxies.client(name, name, &[]).unwrap();
    }
    let flags = "--requestheader-client-ca-file=DIR/proxies.crt --requestheader-allowed-names=proxy \
                 --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
                 --requestheader-extra-headers-prefix=X-Remote-Extra- --requestheader-uid-headers=X-Remote-Uid";
    let server = fixture.start_server(flags).await;
    let client = |file| Http::secure(server.port.number(), fixture.pki(), Some(file));

    let headers =
        [("x-remote-user", "ann"), ("x-remote-uid", "1"), ("x-remote-group", "a"), ("x-remote-extra-a.test%2fb", "c")];

    let ann =
        json!({"username": "ann", "uid": "1", "groups": ["a", "system:authenticated"], "extra": {"a.test/b": ["c"]}});
    assert_eq!(who_am_i(&client("proxy"), &headers).await, Ok(ann));
    assert_eq!(who_am_i(&server.admin, &headers).await.unwrap()["username"], "admin");
    for (client, headers) in
        [(&client("proxy"), &[][..]), (&client("unlisted"), &headers), (&server.anonymous, &headers)]
    {
        assert_eq!(who_am_i(client, headers).await, Err(401));
    }

    for _ in ["made", "made again"] {
        let map = server.admin.wait_for_status(PUBLISHED, 200).await;
        assert_eq!(map["data"]["requestheader-client-ca-file"], proxies.cert_pem());
        assert_eq!(map["data"]["requestheader-allowed-names"], r#"["proxy"]"#);
        assert_eq!(server.admin.delete(PUBLISHED).await.status, 200);
    }
}
