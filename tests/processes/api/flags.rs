//! Command lines and configuration files that upstream's programs take. Some tests need `KEELSON_UPSTREAM`.

use std::process::Command;

use super::cluster::{Up, launch_up, start_server};
use crate::harness::{KEELSON, Member, Port, Process, get, wait_for, wait_until};
use crate::http::Http;
use crate::objects::{SECRETS, named};

/// The flags of kube-apiserver that its `--help` leaves out, with their defaults.
const HIDDEN: [&str; 5] = [
    "--apiserver-count=1",
    "--kubelet-port=10250",
    "--kubelet-read-only-port=10255",
    "--default-watch-cache-size=100",
    "--audit-webhook-batch-initial-backoff=10s",
];

/// The `--help` of one of upstream's programs, or `None` if they are not available.
fn upstream_help(program: &str) -> Option<String> {
    let program = crate::upstream::programs()?.join(program);
    let output = Command::new(program).arg("--help").output().unwrap();
    Some(String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Each flag in the help of one of Kubernetes' programs, as `--NAME=DEFAULT`.
fn kubernetes_defaults(help: &str) -> Vec<String> {
    let mut flags = Vec::<(&str, &str)>::new();
    for line in help.lines() {
        let heading = line.strip_prefix("      --").or(line.strip_prefix("  -v, --"));
        if let Some(heading) = heading {
            let mut words = heading.split(' ');
            let name = words.next().unwrap();
            let zero = match words.next().unwrap_or_default() {
                "" | "version[=true]" => "false",
                "int" | "int32" | "float" | "float32" | "quantity" | "Level" => "0",
                "duration" => "0s",
                _ => "",
            };
            flags.push((name, zero));
        }
        // A default ends the flag's text, which may have several lines.
        if let Some((_, default)) = line.strip_suffix(')').and_then(|line| line.rsplit_once("(default "))
            && let Some((_, value)) = flags.last_mut()
        {
            *value = default.trim_matches(['"', '[', ']']);
        }
    }
    flags.iter().map(|(name, default)| format!("--{name}={default}")).collect()
}

#[tokio::test]
async fn every_flag_of_kube_apiserver_starts_with_its_default() {
    let Some(help) = upstream_help("kube-apiserver") else { return };
    let defaults = kubernetes_defaults(&help);
    assert!(defaults.len() > 150, "{defaults:?}");

    let mut gates = Vec::new();
    for line in help.lines() {
        let Some((name, rest)) = line.split_once("=true|false (") else {
            continue;
        };
        // These two ask for something else than what is served: the first turns every beta gate off.
        if !["kube:AllBeta", "kube:MutatingAdmissionPolicy"].contains(&name.trim()) {
            gates.push(format!("{}={}", name.trim(), rest.contains("default=true")));
        }
    }
    assert!(gates.len() > 100, "{gates:?}");

    let mut command = Command::new(KEELSON);
    command
        .arg("apiserver")
        .args(defaults)
        .args(HIDDEN)
        .arg(format!("--feature-gates={}", gates.join(",")));
    let pki = tempfile::tempdir().unwrap();
    let store = [Member::alone(&[]).await];
    let (_server, api, _port) = start_server(&mut command, &store, pki.path(), &["--bind-address=127.0.0.1"]).await;
    assert_eq!(api.get("/api/v1/namespaces/default").await.status, 200);
}

#[tokio::test]
async fn every_flag_of_etcd_starts_with_its_default() {
    let Some(help) = upstream_help("etcd") else { return };
    let mut member = Member::new("default", &[]);

    let own = Vec::from_iter(member.command().get_args().map(|word| word.to_str().unwrap().to_owned()));
    for line in help.lines().filter_map(|line| line.strip_prefix("  --")) {
        let (name, default) = line.split_once(' ').unwrap_or((line, ""));
        let default = default.trim().trim_matches('\'').replace("math.MaxUint32", &u32::MAX.to_string());
        let is_ours = own.contains(&format!("--{name}")) || name == "initial-cluster";
        if !is_ours {
            member.flags.push(format!("--{name}={default}"));
        }
    }

    assert!(member.flags.len() > 90, "{:?}", member.flags);
    member.restart().await;
    assert_eq!(get(&member.client(), "key").await, Ok(None));
}

#[tokio::test]
async fn the_flags_that_the_controllers_share_with_kube_controller_manager_start_with_its_defaults() {
    let Some(help) = upstream_help("kube-controller-manager") else { return };
    let shared = ["--leader-elect", "--root-ca-file", "--service-account-private-key-file", "--kubeconfig"];
    let mut defaults = kubernetes_defaults(&help);
    defaults.retain(|flag| shared.iter().any(|start| flag.starts_with(start)));
    assert_eq!(defaults.len(), 10, "{defaults:?}");

    let up = Up::start(&[]).await;
    let mut command = Command::new(KEELSON);
    command.arg("controllers").args(defaults).arg("--controllers=*");
    let _controllers = Process::start(command.arg("--kubeconfig").arg(up.folder.path().join("kubeconfig")));
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
    up.admin.wait_for_status(lease, 200).await;
}

#[tokio::test]
async fn what_would_not_be_obeyed_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    for (flag, cause) in [
        ("--feature-gates=ImageVolume=true", "ImageVolume=true"),
        ("--runtime-config=resource.k8s.io/v1beta1=true", "resource.k8s.io/v1beta1"),
        ("--emulated-version=1.33", "--emulated-version"),
        ("--etcd-servers=http://127.0.0.1:1", "--etcd-servers"),
        ("--secure-port=1", "--secure-port"),
    ] {
        let output = launch_up(folder.path(), &[flag]).wait_for_failure().await;
        assert!(output.contains(cause), "{flag}: {output}");
    }
}

#[tokio::test]
async fn up_keeps_its_authorizers_when_their_flags_are_empty() {
    let up = Up::start(&["--authorization-mode=", "--authorization-config", ""]).await;
    assert_eq!(up.user("nobody", &[]).get("/api/v1/secrets").await.status, 403);
}

#[tokio::test]
async fn older_and_looser_configurations_are_obeyed() {
    let files = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        std::fs::write(files.path().join(name), text).unwrap();
        files.path().join(name).display().to_string()
    };
    let encryption = "{kind: EncryptionConfig, apiVersion: v1, resources: [{resources: [secrets], providers: [\
                      {aescbc: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}, kms: }, {identity: {}}]}]}";
    let policy = "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitManagedFields:\nrules:\n- level: Metadata\n  \
                  remark: unknown\n  resources:\n  - group:\n    resources: [secrets]\n";
    let log = write("audit.log", "");
    let flags = [
        &format!("--encryption-provider-config={}", write("encryption", encryption)),
        &format!("--audit-policy-file={}", write("policy", policy)),
        &format!("--audit-log-path={log}"),
        "--strict-transport-security-directives=max-age=60,preload",
        "--bind-address=127.0.0.1",
    ];
    let store = [Member::alone(&[]).await];

    let (server, api, _port) =
        start_server(Command::new(KEELSON).arg("apiserver").args(HIDDEN), &store, files.path(), &flags).await;
    server.wait_for_output("rules[0].remark").await;

    api.create(SECRETS, named("sealed")).await;
    let stored = get(&store[0].client(), "/registry/secrets/default/sealed").await.unwrap().unwrap();
    assert!(stored.starts_with(b"k8s:enc:aescbc:v1:one:"));

    wait_until("an audit event", async || std::fs::read_to_string(&log).unwrap().contains("secrets")).await;
    for path in ["/version", "/missing"] {
        let answer = api.try_open(path).await.unwrap();
        assert_eq!(answer.headers["strict-transport-security"], "max-age=60; preload");
    }
}

/// Only Linux has more than one loopback address without being told.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn up_listens_where_it_is_told_with_a_kubeconfig_and_a_certificate_to_suit() {
    for processes in ["--apiservers=1", "--apiservers=2"] {
        let folder = tempfile::tempdir().unwrap();
        let port = Port::free();
        let mut command = Command::new(KEELSON);
        command.args(["up", processes, "--data-dir"]).arg(folder.path());
        command.args(["--", "--bind-address", "127.0.0.2", "--secure-port", &port.number().to_string()]);
        let process = Process::start(&mut command);
        let address = format!("127.0.0.2:{}", port.number());
        process.wait_for_output(&format!("ready at https://{address}")).await;

        let file = kube::config::Kubeconfig::read_from(folder.path().join("kubeconfig")).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        let versions = kube::Client::try_from(config).unwrap().list_core_api_versions().await.unwrap();
        assert_eq!(versions.server_address_by_client_cidrs[0].server_address, address);
        let elsewhere = Http::secure(port.number(), &folder.path().join("pki"), Some("admin"));
        assert!(elsewhere.try_open("/version").await.is_none());
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_service_manager_on_an_abstract_socket_is_told() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let member = Member::new("alone", &[]);
    let name = format!("keelson-test-{}-{}", std::process::id(), member.port.number());
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    manager.set_nonblocking(true).unwrap();
    let _store = Process::start(member.command().env("NOTIFY_SOCKET", format!("@{name}")));
    let mut message = [0; 64];
    let length = wait_for("READY=1", async || manager.recv(&mut message).ok()).await;
    assert_eq!(&message[..length], b"READY=1\n");
}
