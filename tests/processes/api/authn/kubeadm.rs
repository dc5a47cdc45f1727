//! The command line that kubeadm 1.34 writes, with its kind of keys, and the store behind TLS.

use std::path::Path;
use std::process::Command;

use keelson_net::pki::{Authority, write_private};
use rcgen::{CertificateParams, DnType, Issuer, KeyPair, SubjectPublicKeyInfo};
use serde_json::json;

use super::who_am_i;
use crate::harness::{KEELSON, Member, Port, Process};
use crate::http::Http;
use crate::objects::named;

/// RSA in PKCS #1. Made for this test, since ring cannot make one.
const KEY: &str = include_str!("keys/rsa.key");
const PUBLIC_KEY: &str = include_str!("keys/rsa.pub");
/// kubeadm's flags, except that the addresses are on loopback and the paths are relative.
const FLAGS: &str = "
    --advertise-address=127.0.0.1 --bind-address=127.0.0.1 --allow-privileged=true --authorization-mode=Node,RBAC
    --client-ca-file=ca.crt --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth=true
    --etcd-cafile=etcd/ca.crt --etcd-certfile=apiserver-etcd-client.crt --etcd-keyfile=apiserver-etcd-client.key
    --kubelet-client-certificate=apiserver-kubelet-client.crt --kubelet-client-key=apiserver-kubelet-client.key
    --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
    --proxy-client-cert-file=front-proxy-client.crt --proxy-client-key-file=front-proxy-client.key
    --requestheader-allowed-names=front-proxy-client --requestheader-client-ca-file=front-proxy-ca.crt
    --requestheader-extra-headers-prefix=X-Remote-Extra- --requestheader-group-headers=X-Remote-Group
    --requestheader-username-headers=X-Remote-User --service-account-issuer=https://kubernetes.default.svc.cluster.local
    --service-account-key-file=sa.pub --service-account-signing-key-file=sa.key --service-cluster-ip-range=10.96.0.0/12
    --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key";

/// Writes `NAME.crt` and `NAME.key`, signed by the authority in `ca`.
fn issue(pki: &Path, ca: &str, name: &str) {
    let read = |end| std::fs::read_to_string(pki.join(format!("{ca}.{end}"))).unwrap();
    let issuer = Issuer::from_ca_cert_pem(&read("crt"), KeyPair::from_pem(&read("key")).unwrap()).unwrap();
    let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = params.signed_by(&SubjectPublicKeyInfo::from_pem(PUBLIC_KEY).unwrap(), &issuer).unwrap();
    write_private(&pki.join(format!("{name}.crt")), &certificate.pem()).unwrap();
    write_private(&pki.join(format!("{name}.key")), KEY).unwrap();
}

#[tokio::test]
async fn kubeadms_command_line_works_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let pki = folder.path();
    let authority = Authority::open(pki, "ca", "kubernetes").unwrap();
    Authority::open(pki, "front-proxy-ca", "front-proxy-ca").unwrap();
    Authority::open(&pki.join("etcd"), "ca", "etcd-ca").unwrap();

    for name in ["apiserver", "apiserver-kubelet-client", "system:kube-scheduler"] {
        issue(pki, "ca", name);
    }
    for name in ["etcd-server", "apiserver-etcd-client"] {
        issue(pki, "etcd/ca", name);
    }
    issue(pki, "front-proxy-ca", "front-proxy-client");
    write_private(&pki.join("sa.key"), KEY).unwrap();
    write_private(&pki.join("sa.pub"), PUBLIC_KEY).unwrap();
    authority.client("admin", "admin", &["system:masters"]).unwrap();
    authority.client("kubelet", "system:node:a", &["system:nodes"]).unwrap();
    std::os::unix::fs::symlink(KEELSON, pki.join("kube-apiserver")).unwrap();

    let member = Member::new("etcd", &[]);
    let port = Port::free();
    let url = &format!("https://127.0.0.1:{}", member.port.number());
    let mut store = Command::new(KEELSON);
    store.args(["store", "--listen-client-urls", url, "--advertise-client-urls", url]);
    store.args(["--listen-peer-urls", &member.peer_port.url(), "--data-dir=data", "--client-cert-auth=true"]);
    store.args(["--cert-file=etcd-server.crt", "--key-file=etcd-server.key", "--trusted-ca-file=etcd/ca.crt"]);
    let _store = Process::start(store.current_dir(pki));
    let mut server = Command::new(pki.join("kube-apiserver"));
    server.args([format!("--etcd-servers={url}"), format!("--secure-port={}", port.number())]);
    let _server = Process::start(server.args(FLAGS.split_whitespace()).current_dir(pki));

    let client = |user| Http::secure(port.number(), pki, user);
    let anonymous = client(None);
    let admin = client(Some("admin"));
    let kubelet = client(Some("kubelet"));
    anonymous.wait_for_ok("/readyz").await;
    let scheduler = client(Some("system:kube-scheduler"));
    assert_eq!(scheduler.get("/api/v1/pods").await.status, 200);
    assert_eq!(scheduler.get("/api/v1/secrets").await.status, 403);
    for (name, code) in [("a", 201), ("b", 403)] {
        assert_eq!(kubelet.post("/api/v1/nodes", &json!({"metadata": {"name": name}})).await.status, code);
    }
    assert_eq!(
        who_am_i(&client(Some("front-proxy-client")), &[("x-remote-user", "ann")]).await.unwrap()["username"],
        "ann"
    );

    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    admin.create(accounts, named("robot")).await;
    let token = admin.create(&format!("{accounts}/robot/token"), json!({})).await;
    let header = format!("Bearer {}", token["status"]["token"].as_str().unwrap());
    let robot = who_am_i(&anonymous, &[("authorization", &header)]).await.unwrap();
    assert_eq!(robot["username"], "system:serviceaccount:default:robot");
}
