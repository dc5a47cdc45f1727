//! Starts, watches and stops processes.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelson_api::client::{Client, Options};
use keelson_api::{Error, methods, pb};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const KEELSON: &str = env!("CARGO_BIN_EXE_keelson");
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives something.
pub async fn until<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A free TCP port below the ephemeral range. Holding the UDP port of that number keeps other tests off it.
pub struct Port(UdpSocket);

impl Port {
    pub fn free() -> Self {
        let claim = |port| {
            UdpSocket::bind(("127.0.0.1", port))
                .ok()
                .filter(|_| TcpListener::bind(("127.0.0.1", port)).is_ok())
        };
        Self((26_000..30_000).find_map(claim).expect("a free port"))
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number())
    }
}

/// Killed when dropped. Its output is shown if the test has failed.
pub struct Process {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(&output).unwrap();
        Self { child: command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into()
    }

    pub async fn says(&self, text: &str) {
        until(text, async || self.output().contains(text).then_some(())).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("the process to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Waits for it to fail, and gives its output.
    pub async fn failure(&mut self) -> String {
        assert_eq!(self.exit().await.code(), Some(1));
        self.output()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}", self.child.id(), self.output());
        }
    }
}

/// A `keelson store`. Its flags may change between starts.
pub struct Member {
    pub name: String,
    pub port: Port,
    pub peer_port: Port,
    pub flags: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl Member {
    /// Not started, and alone unless its flags say otherwise.
    pub fn new(name: &str, flags: &[&str]) -> Self {
        let port = Port::free();
        let peer_port = Port::free();
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self { name: name.into(), port, peer_port, flags, process: None, folder: TempDir::new().unwrap() }
    }

    pub async fn alone(flags: &[&str]) -> Self {
        cluster(1, flags).await.remove(0)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(KEELSON);
        command.args(["store", "--name", &self.name, "--data-dir"]).arg(self.data_dir());
        command.args(["--listen-client-urls", &self.port.url(), "--listen-peer-urls", &self.peer_port.url()]);
        command.args(["--initial-advertise-peer-urls", &self.peer_port.url()]).args(&self.flags);
        command
    }

    pub fn launch(&mut self) -> &mut Process {
        self.kill();
        self.process.insert(Process::start(&mut self.command()))
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the member was launched")
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub async fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert!(self.process().exit().await.success());
    }

    /// Kills it if it runs, starts it, and waits until it knows a leader.
    pub async fn restart(&mut self) {
        self.launch();
        self.leader().await;
    }

    /// On a connection of its own, and without retries.
    pub fn client(&self) -> Client {
        Client::new(Options { endpoints: vec![self.port.url()], retry_for: Duration::ZERO, ..Options::default() })
            .unwrap()
    }

    pub async fn status(&self) -> Result<pb::StatusResponse, Error> {
        self.client().call(&methods::STATUS, pb::StatusRequest {}).await
    }

    pub async fn id(&self) -> u64 {
        self.status().await.unwrap().header.unwrap().member_id
    }

    pub async fn leader(&self) -> u64 {
        until("a leader", async || self.status().await.ok().map(|status| status.leader).filter(|id| *id != 0)).await
    }
}

/// `NAME=URL,...` for `--initial-cluster`.
pub fn roster<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    members
        .into_iter()
        .map(|member| format!("{}={}", member.name, member.peer_port.url()))
        .collect::<Vec<_>>()
        .join(",")
}

/// Running members that have all announced themselves, the leader first.
pub async fn cluster(size: usize, flags: &[&str]) -> Vec<Member> {
    let mut members: Vec<_> = (1..=size).map(|number| Member::new(&format!("m{number}"), flags)).collect();
    let roster = roster(&members);
    for member in &mut members {
        member.flags.push(format!("--initial-cluster={roster}"));
        member.launch();
    }
    for member in &members {
        let listed = async || {
            member
                .client()
                .call(&methods::MEMBER_LIST, pb::MemberListRequest { linearizable: true })
                .await
                .ok()
        };
        let all_started = |list: &pb::MemberListResponse| list.members.iter().all(|each| !each.client_ur_ls.is_empty());
        until("every member to start", async || listed().await.filter(all_started)).await;
    }
    let leader = members[0].leader().await;
    for at in 0..size {
        if members[at].id().await == leader {
            members.swap(0, at);
        }
    }
    members
}

fn bytes(text: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref())
}

pub fn put_request(key: &str, value: impl AsRef<[u8]>) -> pb::PutRequest {
    pb::PutRequest { key: bytes(key), value: bytes(value), ..Default::default() }
}

/// Gives the revision.
pub async fn put(client: &Client, key: &str, value: impl AsRef<[u8]>) -> Result<i64, Error> {
    Ok(client.call(&methods::PUT, put_request(key, value)).await?.header.unwrap().revision)
}

pub async fn get(client: &Client, key: &str) -> Result<Option<Bytes>, Error> {
    let request = pb::RangeRequest { key: bytes(key), ..Default::default() };
    Ok(client.call(&methods::RANGE, request).await?.kvs.pop().map(|kv| kv.value))
}

pub fn every_key() -> pb::RangeRequest {
    pb::RangeRequest { key: bytes([0]), range_end: bytes([0]), ..Default::default() }
}

/// Whether only its owner can use this file, or this directory and all in it.
pub fn is_private(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    let inside = path.read_dir().into_iter().flatten().all(|entry| is_private(&entry.unwrap().path()));
    inside && path.metadata().unwrap().permissions().mode() & 0o077 == 0
}
