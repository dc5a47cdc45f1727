//! Certificates are judged as Go judges them, wherever one is verified or presented. These tests are skipped
//! without `openssl` 3.

mod matrix;
mod openssl;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_api::tls::{WithoutAuthority, provider, read_certificates, read_key};
use serde_json::json;
use tempfile::TempDir;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{ClientConfig, SupportedProtocolVersion};

use self::openssl::{Chain, P521, RSA_2560, authority, leaf, version_1};
use crate::api::cluster::{start_apiserver, start_kube_apiserver};
use crate::harness::{KEELSON, Member, Port, Process, wait_until};
use crate::http::Http;
use crate::keelctl::Keelctl;

/// A client that trusts any server, and presents the chain without checking it.
fn client(port: &Port, chain: &Chain, version: &'static SupportedProtocolVersion) -> Http {
    let key = provider().key_provider.load_private_key(read_key(&chain.key).unwrap()).unwrap();
    let identity = CertifiedKey::new(read_certificates(&chain.cert).unwrap(), key);
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(WithoutAuthority::AcceptAny))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    Http::with_tls(port.number(), config)
}

async fn is_served(client: &Http, path: &str) -> bool {
    client.try_open(path).await.is_some_and(|answer| answer.status == 200)
}

fn secure_url(port: &Port) -> String {
    format!("https://127.0.0.1:{}", port.number())
}

/// A client chain, and the verdict that Go gives on it.
struct Row {
    name: &'static str,
    chain: Chain,
    is_accepted: bool,
}

/// Fails with every row on which the server's verdict is not the expected one.
async fn assert_verdicts(server: &str, port: &Port, path: &str, rows: &[Row]) {
    let first = client(port, &rows[0].chain, &TLS13);
    wait_until(server, async || is_served(&first, path).await).await;
    let mut wrong = Vec::new();
    for row in rows {
        for version in [&TLS12, &TLS13] {
            if is_served(&client(port, &row.chain, version), path).await != row.is_accepted {
                wrong.push((row.name, version.version));
            }
        }
    }
    assert!(wrong.is_empty(), "{server} has the other verdict on {wrong:#?}");
}

/// Starts `program`, our store or etcd, so that it requires client certificates from the authorities in `clients`.
fn secure_store(mut program: Command, member: &Member, serving: &Chain, clients: &Path) -> Process {
    let url = secure_url(&member.port);
    program.arg("--data-dir").arg(member.data_dir());
    program.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
    program.args(["--listen-peer-urls", &member.peer_port.url(), "--client-cert-auth"]);
    program.arg("--cert-file").arg(&serving.cert).arg("--key-file").arg(&serving.key);
    Process::start(program.arg("--trusted-ca-file").arg(clients))
}

fn our_store() -> Command {
    let mut command = Command::new(KEELSON);
    command.arg("store");
    command
}

#[tokio::test]
async fn both_servers_give_the_verdicts_of_etcd_and_kube_apiserver() {
    if !openssl::is_available() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let mut rows = Vec::new();
    for (listed, is_accepted) in [(matrix::accepted(), true), (matrix::refused(), false)] {
        for (name, links) in listed {
            let chain = openssl::make(&folder.path().join(rows.len().to_string()), &links);
            rows.push(Row { name, chain, is_accepted });
        }
    }
    let pki = folder.path().join("pki");
    let administrators = keelson_net::pki::Authority::open(&pki, "ca", "test").unwrap();

    let roots: String = rows.iter().map(|row| fs::read_to_string(&row.chain.root).unwrap()).collect();
    let bundle = folder.path().join("bundle.crt");
    fs::write(&bundle, roots + administrators.cert_pem()).unwrap();

    let member = Member::new("ours", &[]);
    let store = secure_store(our_store(), &member, &rows[0].chain, &bundle);
    assert_verdicts("the store", &member.port, "/version", &rows).await;
    drop(store);

    let flags = [&format!("--client-ca-file={}", bundle.display()), "--authorization-mode=RBAC"];
    let plain_store = [Member::alone(&[]).await];
    let (server, _, port) = start_apiserver(&plain_store, &pki, &flags).await;
    assert_verdicts("the API server", &port, "/api", &rows).await;
    drop(server);

    let Some(programs) = crate::upstream::programs() else {
        return;
    };
    let member = Member::new("etcd", &[]);
    let etcd = secure_store(Command::new(programs.join("etcd")), &member, &rows[0].chain, &bundle);
    assert_verdicts("etcd", &member.port, "/version", &rows).await;
    drop(etcd);

    let plain_store = [Member::alone(&[]).await];
    let (_server, _, port) = start_kube_apiserver(&plain_store, &pki, &flags).await.unwrap();
    assert_verdicts("kube-apiserver", &port, "/api", &rows).await;
}

/// Two chains that a server can present. Between them they have every feature that a verifier for the web refuses.
fn unusual_chains(folder: &Path) -> [Chain; 2] {
    let constrained = authority()
        .with("nameConstraints = critical, permitted;URI:a.test")
        .with("certificatePolicies = critical, 1.2.3")
        .with("policyConstraints = critical, inhibitPolicyMapping:0");
    let serving_authority = leaf()
        .with("basicConstraints = critical, CA:true")
        .with("extendedKeyUsage = anyExtendedKeyUsage")
        .with("certificatePolicies = critical, 1.2.3");
    [
        openssl::make(&folder.join("ec"), &[constrained.key(P521), serving_authority.key(P521).signed("-sha512")]),
        openssl::make(&folder.join("rsa"), &[version_1(), leaf().key(RSA_2560).signed("-sha512 -set_serial -5")]),
    ]
}

/// Writes the roots of the chains to one file, and returns its path.
fn bundle_of(folder: &Path, chains: &[&Chain]) -> String {
    let path = folder.join("bundle.crt");
    fs::write(&path, chains.iter().map(|chain| fs::read_to_string(&chain.root).unwrap()).collect::<String>()).unwrap();
    path.display().to_string()
}

#[tokio::test]
async fn members_serve_and_dial_each_other_with_unusual_certificates() {
    if !openssl::is_available() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let chains = unusual_chains(folder.path());
    let old = openssl::make(&folder.path().join("old"), &[authority(), version_1()]);
    let bundle = bundle_of(folder.path(), &[&chains[0], &chains[1], &old]);
    let members = ["a", "b"].map(|name| Member::new(name, &[]));

    let peers = members.each_ref().map(|member| format!("{}={}", member.name, secure_url(&member.peer_port)));
    let start = |(member, chain): (&Member, &Chain)| {
        let mut command = our_store();
        let peer_url = secure_url(&member.peer_port);
        command.args(["--name", &member.name, "--initial-cluster", &peers.join(",")]);
        command.arg("--data-dir").arg(member.data_dir());
        command.args(["--listen-client-urls", &secure_url(&member.port)]);
        command.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
        for side in ["--", "--peer-"] {
            command
                .arg(format!("{side}cert-file"))
                .arg(&chain.cert)
                .arg(format!("{side}key-file"))
                .arg(&chain.key);
            command.args([&format!("{side}trusted-ca-file"), &bundle]);
        }
        Process::start(&mut command)
    };

    let _processes: Vec<_> = members.iter().zip(&chains).map(start).collect();
    for member in &members {
        let identity = format!("--cert {} --key {}", old.cert.display(), old.key.display());
        let flags = format!("--endpoints {} --cacert {bundle} {identity}", secure_url(&member.port));
        assert_eq!(Keelctl::new(folder.path(), &flags).eventually("put key value").await, "OK\n");
    }
}

#[tokio::test]
async fn the_api_server_and_its_clients_work_with_unusual_certificates() {
    if !openssl::is_available() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let [ec, rsa] = unusual_chains(folder.path());
    let old = openssl::make(&folder.path().join("old"), &[authority(), version_1()]);
    let bundle = bundle_of(folder.path(), &[&ec, &rsa, &old]);
    let member = Member::new("store", &[]);
    let _store = secure_store(our_store(), &member, &rsa, bundle.as_ref());

    let port = Port::free();
    let mut command = Command::new(KEELSON);
    command.args(["apiserver", "--secure-port", &port.number().to_string(), "--client-ca-file", &bundle]);
    command.args(["--etcd-servers", &secure_url(&member.port), "--etcd-cafile", &bundle]);
    command.arg("--etcd-certfile").arg(&old.cert).arg("--etcd-keyfile").arg(&old.key);
    command.arg("--tls-cert-file").arg(&ec.cert).arg("--tls-private-key-file").arg(&ec.key);
    command
        .arg("--service-account-signing-key-file")
        .arg(&ec.key)
        .arg("--service-account-key-file")
        .arg(&ec.cert);
    let _server = Process::start(command.arg("--service-account-issuer=https://localhost"));
    let api = client(&port, &old, &TLS13);
    wait_until("the API server", async || is_served(&api, "/readyz").await).await;

    let kubeconfig = folder.path().join("kubeconfig");
    let settings = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": secure_url(&port), "certificate-authority": bundle}}],
        "users": [{"name": "it", "user": {"client-certificate": old.cert, "client-key": old.key}}],
    });
    fs::write(&kubeconfig, settings.to_string()).unwrap();
    let _controllers = Process::start(Command::new(KEELSON).args(["controllers", "--kubeconfig"]).arg(&kubeconfig));
    let account = "/api/v1/namespaces/default/serviceaccounts/default";
    wait_until("the controllers", async || is_served(&api, account).await).await;

    // Webhooks, issuers and `keelctl doctor` share this client.
    let (outbound, url) = keelson_net::outbound::Client::from_kubeconfig(&kubeconfig).unwrap();
    outbound.get_json(&format!("{url}{account}"), std::time::Duration::from_secs(60)).await.unwrap();

    let token = api.create(&format!("{account}/token"), json!({"spec": {}})).await["status"]["token"].take();
    let review = api
        .create("/apis/authentication.k8s.io/v1/tokenreviews", json!({"spec": {"token": token}}))
        .await;
    assert_eq!(review["status"]["authenticated"], true);

    let encoded = |path: &Path| BASE64_STANDARD.encode(fs::read(path).unwrap());
    let signing_request = |name: &str, request: String| {
        let spec = json!({"request": request, "signerName": "a.test/signer", "usages": ["client auth"]});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    api.create(requests, signing_request("ec", encoded(&ec.request))).await;
    api.create(requests, signing_request("rsa", encoded(&rsa.request))).await;

    for (name, key, warns) in [("pair", &old.key, false), ("mismatch", &ec.key, true)] {
        let data = json!({"tls.crt": encoded(&old.cert), "tls.key": encoded(key)});
        let secret = json!({"metadata": {"name": name}, "type": "kubernetes.io/tls", "data": data});
        let answer = api.send("POST", "/api/v1/namespaces/default/secrets", &[], &secret).await.unwrap();
        assert_eq!((answer.status, answer.headers.contains_key("warning")), (201, warns));
    }
}
