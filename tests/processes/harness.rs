//! Starts, watches and stops processes, and makes the simplest calls to a store.
//!
//! Tests run side by side, so each has its own ports and directories. To let something happen, a test polls with
//! `wait_for` instead of sleeping for a fixed time.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keelson_api::client::{Client, Options};
use keelson_api::{Error, methods, pb};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const KEELSON: &str = env!("CARGO_BIN_EXE_keelson");
/// How long a wait may take. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Below the ephemeral range, so that no outgoing connection takes one of these ports.
const PORTS: std::ops::Range<u16> = 26_000..30_000;

/// Polls until `probe` returns a value. After [`TIMEOUT`] it fails the test, naming `what` was awaited.
pub async fn wait_for<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Like [`wait_for`], for a condition that yields no value.
pub async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    wait_for(what, async || condition().await.then_some(())).await;
}

/// A free TCP port, reserved until this value is dropped.
pub struct Port {
    /// Holding the UDP port of the same number keeps other tests off the TCP port, and leaves a server free to bind it.
    reservation: UdpSocket,
}

impl Port {
    pub fn free() -> Self {
        let reserve = |number| {
            let reservation = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { reservation })
        };
        PORTS.into_iter().find_map(reserve).expect("a free port")
    }

    pub fn number(&self) -> u16 {
        self.reservation.local_addr().unwrap().port()
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.number())
    }
}

/// A child process, which is killed when this value is dropped. Its output is shown if the test has failed.
pub struct Process {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(&output).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn().unwrap();
        Self { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that the process has written so far, to standard output and standard error.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into()
    }

    pub async fn wait_for_output(&self, text: &str) {
        wait_until(text, async || self.output().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the process to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Waits for the process to exit with code 1, and returns its output.
    pub async fn wait_for_failure(&mut self) -> String {
        assert_eq!(self.wait_for_exit().await.code(), Some(1));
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

/// One `keelson store`, with ports and a data directory that outlive its process. Its flags may change between starts.
pub struct Member {
    pub name: String,
    pub port: Port,
    pub peer_port: Port,
    pub flags: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
}

impl Member {
    /// A member that is not started. It forms a cluster of one unless its flags say otherwise.
    pub fn new(name: &str, flags: &[&str]) -> Self {
        let port = Port::free();
        let peer_port = Port::free();
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self { name: name.into(), port, peer_port, flags, process: None, folder: TempDir::new().unwrap() }
    }

    /// Starts a cluster of one member.
    pub async fn alone(flags: &[&str]) -> Self {
        start_cluster(1, flags).await.remove(0)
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

    /// Kills the member if it runs, and starts it without waiting for it to serve.
    pub fn launch(&mut self) -> &mut Process {
        self.kill();
        self.process.insert(Process::start(&mut self.command()))
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the member was launched")
    }

    /// Ends the process with SIGKILL, as a crash would.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Ends the process with SIGTERM, and checks that it exits cleanly.
    pub async fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert!(self.process().wait_for_exit().await.success());
    }

    /// Kills the member if it runs, starts it, and waits until it knows a leader.
    pub async fn restart(&mut self) {
        self.launch();
        self.wait_for_leader().await;
    }

    /// A client with a connection of its own, which does not retry.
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

    /// Waits until the member knows a leader, and returns the ID of that leader.
    pub async fn wait_for_leader(&self) -> u64 {
        wait_for("a leader", async || self.status().await.ok().map(|status| status.leader).filter(|id| *id != 0)).await
    }
}

/// Adds `learner` to the cluster of `voter`, its only other member, and starts it.
pub async fn join_as_learner(voter: &Member, learner: &mut Member) {
    let request = pb::MemberAddRequest { peer_ur_ls: vec![learner.peer_port.url()], is_learner: true };
    voter.client().call(&methods::MEMBER_ADD, request).await.unwrap();

    let peers = initial_cluster([voter, &*learner]);
    learner.flags.push("--initial-cluster-state=existing".into());
    learner.flags.push(format!("--initial-cluster={peers}"));
    learner.restart().await;
}

/// `NAME=URL,...` for `--initial-cluster`.
pub fn initial_cluster<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    members
        .into_iter()
        .map(|member| format!("{}={}", member.name, member.peer_port.url()))
        .collect::<Vec<_>>()
        .join(",")
}

/// Starts `size` members, and waits until all have published their client URLs. The leader comes first.
pub async fn start_cluster(size: usize, flags: &[&str]) -> Vec<Member> {
    let mut members: Vec<_> = (1..=size).map(|number| Member::new(&format!("m{number}"), flags)).collect();
    let peers = initial_cluster(&members);
    for member in &mut members {
        member.flags.push(format!("--initial-cluster={peers}"));
        member.launch();
    }

    for member in &members {
        let request = pb::MemberListRequest { linearizable: true };
        let listed = async || member.client().call(&methods::MEMBER_LIST, request).await.ok();
        let has_started = |member: &pb::Member| !member.client_ur_ls.is_empty();
        let all_started = async || listed().await.is_some_and(|list| list.members.iter().all(has_started));
        wait_until("every member to start", all_started).await;
    }

    let leader = members[0].wait_for_leader().await;
    for index in 0..size {
        if members[index].id().await == leader {
            members.swap(0, index);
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

/// Returns the revision of the write.
pub async fn put(client: &Client, key: &str, value: impl AsRef<[u8]>) -> Result<i64, Error> {
    Ok(client.call(&methods::PUT, put_request(key, value)).await?.header.unwrap().revision)
}

/// A linearizable read of one value.
pub async fn get(client: &Client, key: &str) -> Result<Option<Bytes>, Error> {
    let request = pb::RangeRequest { key: bytes(key), ..Default::default() };
    Ok(client.call(&methods::RANGE, request).await?.kvs.pop().map(|kv| kv.value))
}

/// Deletes one key, and returns the revision.
pub async fn delete(client: &Client, key: &str) -> i64 {
    let request = pb::DeleteRangeRequest { key: bytes(key), ..Default::default() };
    client.call(&methods::DELETE_RANGE, request).await.unwrap().header.unwrap().revision
}

/// Compacts the history before `revision`, and waits until it has been removed.
pub async fn compact(client: &Client, revision: i64) {
    let request = pb::CompactionRequest { revision, physical: true };
    client.call(&methods::COMPACT, request).await.unwrap();
}

pub fn every_key() -> pb::RangeRequest {
    pb::RangeRequest { key: bytes([0]), range_end: bytes([0]), ..Default::default() }
}

/// Whether only its owner can use this file, or this directory and everything in it.
pub fn is_private(path: &Path) -> bool {
    let inside = path.read_dir().into_iter().flatten().all(|entry| is_private(&entry.unwrap().path()));
    inside && path.metadata().unwrap().permissions().mode() & 0o077 == 0
}
