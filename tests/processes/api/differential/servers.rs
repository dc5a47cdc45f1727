//! The two servers, and one open connection to each.

use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use keelson_model::ValueExt;
use keelson_net::outbound::Kubeconfig;
use keelson_net::pki::Authority;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::messages::{Cause, Refusal};
use super::setting;
use crate::harness::{KEELSON, Member, Port, Process, wait_for};

/// How often a refused request is repeated to see its causes in another order. Go starts the walk of a small map at one
/// of eight places, and that of a larger one at one of sixteen or more.
const MAX_REPEATS: usize = 150;

/// The real kube-apiserver and ours, each on a store of its own.
pub struct Pair {
    pub upstream: Server,
    pub ours: Server,
    /// Whether others use the upstream server too.
    pub shared: bool,
    _running: (Vec<(Process, Port)>, Vec<Member>, TempDir),
}

/// A client of one server, which keeps its connection open between requests.
pub struct Server {
    address: String,
    tls: TlsConnector,
    token: Option<String>,
    connection: Option<SendRequest<Full<Bytes>>>,
}

/// A response. Its code is 0 if the connection failed.
pub struct Answer {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Pair {
    /// `None` if there is no upstream to compare with.
    pub async fn start(dual_stack: bool) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let authority = Authority::open(folder.path(), "ca", "test").unwrap();
        authority.server("apiserver", &["127.0.0.1"]).unwrap();
        authority.client("admin", "admin", &["system:masters"]).unwrap();
        let mut processes = Vec::new();
        let mut members = Vec::new();
        let kubeconfig = setting("KUBECONFIG");
        let mut upstream = match &kubeconfig {
            Some(path) => Server::of_kubeconfig(Path::new(path), folder.path()),
            None => {
                let programs = crate::upstream::programs()?;
                let etcd = Member::new("default", &[]);
                processes.push((start_etcd(&programs, &etcd), Port::free()));
                let ranges = if dual_stack { "10.96.0.0/16,fd00:96::/112" } else { "10.96.0.0/16" };
                let mut command = Command::new(programs.join("kube-apiserver"));
                let (server, running) = Server::start(&mut command, folder.path(), &etcd, ranges).await;
                processes.push(running);
                members.push(etcd);
                server
            }
        };
        let default = upstream.get("/apis/networking.k8s.io/v1/servicecidrs/kubernetes").await.body;
        let ranges: Vec<_> = default["spec"]["cidrs"].items().iter().map(ValueExt::text).collect();
        let store = Member::alone(&[]).await;
        let mut command = Command::new(KEELSON);
        let (ours, running) = Server::start(command.arg("apiserver"), folder.path(), &store, &ranges.join(",")).await;
        processes.push(running);
        members.push(store);
        Some(Self { upstream, ours, shared: kubeconfig.is_some(), _running: (processes, members, folder) })
    }

    /// Upstream's answer, then ours.
    pub async fn send(&mut self, method: &str, path: &str, bodies: [&Value; 2]) -> [Answer; 2] {
        let (mut theirs, ours) =
            tokio::join!(self.upstream.send(method, path, bodies[0]), self.ours.send(method, path, bodies[1]));
        if theirs.code == 422 && ours.code == 422 {
            let swapped = Refusal::of(&ours.body).swapped_in(&Refusal::of(&theirs.body)).unwrap_or_default();
            if !swapped.is_empty() && self.upstream.ever_orders(swapped, method, path, bodies[0]).await {
                theirs.body = ours.body.clone();
            }
        }
        [theirs, ours]
    }
}

/// Starts etcd on the member's ports and data directory.
fn start_etcd(programs: &Path, member: &Member) -> Process {
    let url = member.port.url();
    let peer = member.peer_port.url();
    let flags = format!(
        "--listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peer} \
         --initial-advertise-peer-urls {peer} --initial-cluster default={peer} --data-dir"
    );
    Process::start(Command::new(programs.join("etcd")).env_clear().args(flags.split(' ')).arg(member.data_dir()))
}

impl Server {
    /// Both servers take the same flags.
    async fn start(command: &mut Command, pki: &Path, store: &Member, ranges: &str) -> (Self, (Process, Port)) {
        let port = Port::free();
        let flags = format!(
            "--etcd-servers={} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --service-cluster-ip-range={ranges} --authorization-mode=Node,RBAC \
             --client-ca-file=ca.crt --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key \
             --service-account-issuer=https://localhost --service-account-key-file=ca.crt \
             --service-account-signing-key-file=ca.key --feature-gates=MutatingAdmissionPolicy=true \
             --runtime-config=admissionregistration.k8s.io/v1beta1=true",
            store.port.url(),
            port.number()
        );
        let process = Process::start(command.current_dir(pki).args(flags.split(' ')));
        let [ca, cert, key] = ["ca.crt", "admin.crt", "admin.key"].map(|file| pki.join(file));
        let tls = keelson_api::tls::client_config(Some(&ca), Some(&cert), Some(&key)).unwrap().into();
        let mut server = Self { address: format!("127.0.0.1:{}", port.number()), tls, token: None, connection: None };
        let ready = async || server.try_send("GET", "/readyz", &Value::Null).await.filter(|answer| answer.code == 200);
        wait_for("an API server", ready).await;
        (server, (process, port))
    }

    fn of_kubeconfig(path: &Path, scratch: &Path) -> Self {
        let (settings, url) = Kubeconfig::read(path).unwrap().current().unwrap();
        let (cert, key) = settings.identity.map(|identity| (identity.chain, identity.key)).unzip();
        let [ca, cert, key] =
            [("their.ca", settings.authorities), ("their.crt", cert), ("their.key", key)].map(|(name, pem)| {
                pem.map(|pem| std::fs::write(scratch.join(name), pem).map(|()| scratch.join(name)).unwrap())
            });
        let tls = keelson_api::tls::client_config(ca.as_deref(), cert.as_deref(), key.as_deref()).unwrap().into();
        Self {
            address: url.trim_start_matches("https://").to_owned(),
            tls,
            token: settings.token,
            connection: None,
        }
    }

    pub async fn get(&mut self, path: &str) -> Answer {
        self.send("GET", path, &Value::Null).await
    }

    /// Upstream's order is random wherever it walks a map. This repeats a refused request until each of `pairs` has
    /// come in the given order, and says whether all did.
    async fn ever_orders(&mut self, mut pairs: Vec<[Cause; 2]>, method: &str, path: &str, body: &Value) -> bool {
        for _ in 0..MAX_REPEATS {
            let again = Refusal::of(&self.send(method, path, body).await.body);
            pairs.retain(|[first, second]| again.position(first) >= again.position(second));
            if pairs.is_empty() {
                return true;
            }
        }
        false
    }

    /// A PATCH is a merge patch, and the method `TABLE` is a GET of the Table view.
    pub async fn send(&mut self, method: &str, path: &str, body: &Value) -> Answer {
        let answer = self.try_send(method, path, body).await;
        answer.unwrap_or(Answer { code: 0, body: "the connection failed".into(), warnings: Vec::new() })
    }

    async fn try_send(&mut self, method: &str, path: &str, body: &Value) -> Option<Answer> {
        let (method, (header, media_type)) = match method {
            "TABLE" => ("GET", ("accept", "application/json;as=Table;v=v1;g=meta.k8s.io")),
            "PATCH" => (method, ("content-type", "application/merge-patch+json")),
            _ => (method, ("content-type", "application/json")),
        };
        let mut request = ::http::Request::builder().method(method).uri(path).header("host", &self.address);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let body = Full::from(if body.is_null() { String::new() } else { body.to_string() });
        let mut connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        connection.ready().await.ok()?;
        let response = connection.send_request(request.header(header, media_type).body(body).unwrap()).await.ok()?;
        let (head, body) = response.into_parts();
        let body = serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).unwrap_or_default();
        self.connection = Some(connection);
        let warnings = head
            .headers
            .get_all("warning")
            .iter()
            .map(|text| String::from_utf8_lossy(text.as_bytes()).into());
        Some(Answer { code: head.status.as_u16(), body, warnings: warnings.collect() })
    }

    async fn connect(&self) -> Option<SendRequest<Full<Bytes>>> {
        let stream = TcpStream::connect(&self.address).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let host = self.address.rsplit_once(':')?.0.to_owned().try_into().ok()?;
        let (sender, connection) =
            http1::handshake(TokioIo::new(self.tls.connect(host, stream).await.ok()?)).await.ok()?;
        tokio::spawn(connection);
        Some(sender)
    }
}
