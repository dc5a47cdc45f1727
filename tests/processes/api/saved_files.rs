//! Files as editors save them: with a byte order mark, CRLF, blank lines, comments and trailing spaces.

use std::process::Command;

use keelson_net::pki::{Authority, kubeconfig};

use crate::harness::{KEELSON, Member, Port, Process, get, wait_until};
use crate::http::Http;
use crate::keelctl::Keelctl;
use crate::objects::SECRETS;

const MANIFEST: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\nstringData:\n  key: value\n";
const POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n";
const ENCRYPTION: &str = "apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aesgcm:
      keys:
      - name: k
        secret: MDEyMzQ1Njc4OWFiY2RlZg==
";

/// Adds a byte order mark, trailing spaces, CRLF line ends, a comment and a blank line.
fn untidy(text: &str) -> String {
    format!("\u{feff}{}\r\n# The end.\r\n\r\n", text.replace('\n', "  \r\n"))
}

#[tokio::test]
async fn untidy_files_mean_what_tidy_ones_do() {
    let mut member = Member::new("default", &[]);
    let folder = tempfile::tempdir().unwrap();
    let port = Port::free();
    let path = |name: &str| folder.path().join(name);
    let save = |name: &str, text: &str| std::fs::write(path(name), untidy(text)).unwrap();
    let authority = Authority::open(folder.path(), "ca", "test").unwrap();

    authority.server("server", &["localhost", "127.0.0.1"]).unwrap();
    let admin = authority.client("admin", "admin", &["system:masters"]).unwrap();
    save("kubeconfig", &kubeconfig(&format!("https://127.0.0.1:{}", port.number()), &authority, &admin));
    for name in ["ca.crt", "ca.key", "server.crt", "server.key", "admin.crt", "admin.key"] {
        save(name, &std::fs::read_to_string(path(name)).unwrap());
    }
    let data = member.data_dir();
    let client = member.port.url();
    let peer = member.peer_port.url();
    save(
        "etcd.yaml",
        &format!("data-dir: {}\nlisten-client-urls: {client}\nlisten-peer-urls: {peer}\n", data.display()),
    );
    save("tokens.csv", "secret,ann,1,system:masters\n");
    save("policy.yaml", POLICY);
    save("encryption.yaml", ENCRYPTION);

    member.flags.push(format!("--config-file={}", path("etcd.yaml").display()));
    member.restart().await;
    let flags = format!(
        "apiserver --etcd-servers={client} --secure-port={} --tls-cert-file=server.crt --tls-private-key-file=server.key \
         --client-ca-file=ca.crt --token-auth-file=tokens.csv --authorization-mode=RBAC --audit-policy-file=policy.yaml \
         --audit-log-path=audit.log --encryption-provider-config=encryption.yaml --keelson-controllers \
         --service-account-issuer=https://localhost --service-account-signing-key-file=ca.key \
         --service-account-key-file=ca.crt",
        port.number()
    );
    let _server = Process::start(Command::new(KEELSON).current_dir(&folder).args(flags.split(' ')));
    let [admin, other] = [Some("admin"), None].map(|user| Http::secure(port.number(), folder.path(), user));
    admin.wait_for_ok("/readyz").await;

    let headers = [("authorization", "Bearer secret"), ("content-type", "application/yaml")];
    assert_eq!(other.send_text("POST", SECRETS, &headers, untidy(MANIFEST)).await.unwrap().status, 201);
    assert_eq!(admin.get(&format!("{SECRETS}/a")).await.body["data"]["key"], "dmFsdWU=");

    let stored = get(&member.client(), "/registry/secrets/default/a").await.unwrap().unwrap();
    assert!(stored.starts_with(b"k8s:enc:aesgcm:v1:k:"));
    let audit = || std::fs::read_to_string(path("audit.log")).unwrap();
    wait_until("the audit log", async || audit().contains(r#""username":"ann""#)).await;
    let report = Keelctl::new(folder.path(), "").json("doctor --kubeconfig kubeconfig");
    assert!(report["read"][0].as_str().unwrap().contains(&port.number().to_string()), "{report}");
}
