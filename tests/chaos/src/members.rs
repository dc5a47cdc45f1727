//! The members' processes. Each leads a process group of its own, and only those groups are ever signalled.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Settings;

/// Short timeouts let a short fault cause an election.
const TIMING: [&str; 3] =
    ["--heartbeat-interval=50", "--election-timeout=300", "--experimental-watch-progress-notify-interval=500ms"];
/// Keelson's counter, and etcd's.
const SNAPSHOT_METRICS: [&str; 2] = ["keelson_snapshots_installed_total", "etcd_network_snapshot_receive_success"];

/// A free TCP port below the ephemeral range. Holding the UDP port of that number keeps other campaigns off it.
struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    fn free() -> Result<Self> {
        let mut addresses = (30_000..32_768).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let claim = |address| Some(Self { address, _claim: UdpSocket::bind(address).ok()? }).filter(Self::is_free);
        addresses.find_map(claim).context("no port is free")
    }

    fn is_free(&self) -> bool {
        TcpListener::bind(self.address).is_ok()
    }
}

/// Killed when dropped. Until then it is not reaped, so its id cannot pass to a stranger.
struct Process(Child);

impl Process {
    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.0), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.signal(Signal::KILL);
        _ = self.0.wait();
    }
}

struct Member {
    process: Option<Process>,
    client: Port,
    peer: Port,
    /// The proxy's.
    advertised: Port,
}

pub(crate) struct Members {
    all: Vec<Member>,
    store: Vec<String>,
    store_flags: Vec<String>,
    folder: PathBuf,
}

impl Members {
    pub fn new(settings: &Settings, folder: &Path) -> Result<Self> {
        ensure!(!settings.store.is_empty(), "the store's command is empty");
        let member =
            |_| Ok(Member { process: None, client: Port::free()?, peer: Port::free()?, advertised: Port::free()? });
        let all = (0..settings.members).map(member).collect::<Result<_>>()?;
        Ok(Self {
            all,
            store: settings.store.clone(),
            store_flags: settings.store_flags.clone(),
            folder: folder.into(),
        })
    }

    pub fn client_addresses(&self) -> Vec<SocketAddr> {
        self.all.iter().map(|member| member.client.address).collect()
    }

    pub fn peer_addresses(&self) -> Vec<(SocketAddr, SocketAddr)> {
        self.all.iter().map(|member| (member.advertised.address, member.peer.address)).collect()
    }

    /// A script's child can outlive the script by a moment.
    pub fn check_gone(&self, at: usize) -> Result<()> {
        ensure!(self.all[at].client.is_free() && self.all[at].peer.is_free(), "the ports of m{at} are in use");
        Ok(())
    }

    /// Gives the process's id.
    pub fn start(&mut self, at: usize) -> Result<u32> {
        let member = &self.all[at];
        let roster = self
            .all
            .iter()
            .enumerate()
            .map(|(at, each)| format!("m{at}=http://{}", each.advertised.address));
        let log = File::options().create(true).append(true).open(self.folder.join(format!("m{at}.log")))?;
        let mut command = Command::new(&self.store[0]);
        command.args(&self.store[1..]).args([
            format!("--name=m{at}"),
            format!("--data-dir={}/m{at}", self.folder.display()),
            format!("--listen-client-urls=http://{}", member.client.address),
            format!("--advertise-client-urls=http://{}", member.client.address),
            format!("--listen-peer-urls=http://{}", member.peer.address),
            format!("--initial-advertise-peer-urls=http://{}", member.advertised.address),
            format!("--initial-cluster={}", roster.collect::<Vec<_>>().join(",")),
        ]);
        command
            .args(TIMING)
            .args(&self.store_flags)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        #[cfg(target_os = "linux")]
        die_with_this_thread(&mut command);
        let child = command.process_group(0).spawn().with_context(|| format!("cannot run {:?}", self.store[0]))?;
        Ok(self.all[at].process.insert(Process(child)).0.id())
    }

    pub fn signal(&self, members: &[usize], signal: Signal) -> Result<()> {
        members
            .iter()
            .filter_map(|at| self.all[*at].process.as_ref())
            .try_for_each(|process| process.signal(signal))
    }

    /// All at once, so that none sees another go.
    pub fn kill(&mut self, members: &[usize]) -> Result<()> {
        self.check_running()?;
        self.signal(members, Signal::KILL)?;
        members.iter().for_each(|at| self.all[*at].process = None);
        Ok(())
    }

    pub fn check_running(&self) -> Result<()> {
        for (at, member) in self.all.iter().enumerate() {
            let Some(Process(child)) = &member.process else { continue };
            let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            if let Some(status) = waitid(WaitId::Pid(Pid::from_child(child)), peek)? {
                match status.exit_status() {
                    Some(code) => bail!("m{at} exited by itself, with status {code}"),
                    None => bail!("m{at} exited by itself, on signal {}", status.terminating_signal().unwrap_or(0)),
                }
            }
        }
        Ok(())
    }

    /// How many its present process has installed, by its metrics.
    pub async fn snapshots(&self, at: usize) -> Result<u64> {
        let mut stream = tokio::net::TcpStream::connect(self.all[at].client.address).await?;
        let mut page = String::new();
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
        stream.take(16 << 20).read_to_string(&mut page).await?;
        let lines = page.lines().filter(|line| SNAPSHOT_METRICS.iter().any(|name| line.starts_with(name)));
        Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
    }
}

/// For when the campaign is killed outright, and drops nothing.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_this_thread(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
