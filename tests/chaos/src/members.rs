//! The members' processes. Each leads a process group of its own, and only those groups are ever signalled.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Settings;
use crate::proxy::PeerAddresses;

/// The timeouts are short, so that a short fault causes an election.
const TIMING_FLAGS: [&str; 3] =
    ["--heartbeat-interval=50", "--election-timeout=300", "--experimental-watch-progress-notify-interval=500ms"];
/// The counter of installed snapshots, as Keelson names it and as etcd does.
const SNAPSHOT_METRICS: [&str; 2] = ["keelson_snapshots_installed_total", "etcd_network_snapshot_receive_success"];
const MAX_METRICS_BYTES: u64 = 16 << 20;
/// These are below the ephemeral range, so no outgoing connection takes a member's port while the member is down.
const PORTS: Range<u16> = 30_000..32_768;

/// The members of the cluster, whether they are running or not.
pub(crate) struct Members {
    members: Vec<Member>,
    store: Vec<String>,
    store_flags: Vec<String>,
    /// Where the data directories and the logs go.
    folder: PathBuf,
}

struct Member {
    /// `None` while the member is killed.
    process: Option<Process>,
    client_port: Port,
    peer_port: Port,
    /// The port that the member advertises to its peers. The proxy listens there.
    proxy_port: Port,
}

impl Members {
    /// Reserves the ports. No member is started yet.
    pub fn new(settings: &Settings, folder: &Path) -> Result<Self> {
        ensure!(!settings.store.is_empty(), "the store's command is empty");
        let mut members = Vec::new();
        for _ in 0..settings.members {
            members.push(Member {
                process: None,
                client_port: Port::reserve()?,
                peer_port: Port::reserve()?,
                proxy_port: Port::reserve()?,
            });
        }
        Ok(Self {
            members,
            store: settings.store.clone(),
            store_flags: settings.store_flags.clone(),
            folder: folder.into(),
        })
    }

    pub fn client_addresses(&self) -> Vec<SocketAddr> {
        self.members.iter().map(|member| member.client_port.address).collect()
    }

    pub fn peer_addresses(&self) -> Vec<PeerAddresses> {
        self.members
            .iter()
            .map(|member| PeerAddresses { advertised: member.proxy_port.address, real: member.peer_port.address })
            .collect()
    }

    /// If the store's command is a script, its child can outlive it by a moment and still hold the ports.
    pub fn check_ports_are_free(&self, member: usize) -> Result<()> {
        let Member { client_port, peer_port, .. } = &self.members[member];
        ensure!(client_port.is_free() && peer_port.is_free(), "the ports of m{member} are in use");
        Ok(())
    }

    /// Starts a member, and returns its process id.
    pub fn start(&mut self, member: usize) -> Result<u32> {
        let log = File::options().create(true).append(true).open(self.folder.join(format!("m{member}.log")))?;
        let (program, arguments) = self.store.split_first().expect("the command was checked not to be empty");
        let mut command = Command::new(program);
        command
            .args(arguments)
            .args(self.identity_flags(member))
            .args(TIMING_FLAGS)
            .args(&self.store_flags)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        #[cfg(target_os = "linux")]
        die_with_this_thread(&mut command);

        let child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
        let pid = child.id();
        self.members[member].process = Some(Process(child));
        Ok(pid)
    }

    /// The flags that give a member its name, its directory, its addresses and its peers.
    fn identity_flags(&self, member: usize) -> Vec<String> {
        let mut initial_cluster = Vec::new();
        for (position, peer) in self.members.iter().enumerate() {
            initial_cluster.push(format!("m{position}=http://{}", peer.proxy_port.address));
        }
        let Member { client_port, peer_port, proxy_port, .. } = &self.members[member];
        vec![
            format!("--name=m{member}"),
            format!("--data-dir={}/m{member}", self.folder.display()),
            format!("--listen-client-urls=http://{}", client_port.address),
            format!("--advertise-client-urls=http://{}", client_port.address),
            format!("--listen-peer-urls=http://{}", peer_port.address),
            format!("--initial-advertise-peer-urls=http://{}", proxy_port.address),
            format!("--initial-cluster={}", initial_cluster.join(",")),
        ]
    }

    /// Sends a signal to those of these members that are running.
    pub fn signal(&self, members: &[usize], signal: Signal) -> Result<()> {
        for &member in members {
            if let Some(process) = &self.members[member].process {
                process.signal(signal)?;
            }
        }
        Ok(())
    }

    /// Signals all of these members before it waits for any, so that none has time to react to another's death.
    pub fn kill(&mut self, members: &[usize]) -> Result<()> {
        self.check_running()?;
        self.signal(members, Signal::KILL)?;
        for &member in members {
            self.members[member].process = None;
        }
        Ok(())
    }

    /// Fails if a member has exited without being killed by the campaign.
    pub fn check_running(&self) -> Result<()> {
        let without_reaping = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        for (position, member) in self.members.iter().enumerate() {
            let Some(Process(child)) = &member.process else { continue };
            let Some(status) = waitid(WaitId::Pid(Pid::from_child(child)), without_reaping)? else { continue };
            match status.exit_status() {
                Some(code) => bail!("m{position} exited by itself, with status {code}"),
                None => bail!("m{position} exited by itself, on signal {}", status.terminating_signal().unwrap_or(0)),
            }
        }
        Ok(())
    }

    /// How many snapshots the member's present process has installed, according to its metrics.
    pub async fn snapshots_installed(&self, member: usize) -> Result<u64> {
        let mut stream = tokio::net::TcpStream::connect(self.members[member].client_port.address).await?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
        let mut metrics = String::new();
        stream.take(MAX_METRICS_BYTES).read_to_string(&mut metrics).await?;

        let samples = metrics.lines().filter(|line| SNAPSHOT_METRICS.iter().any(|name| line.starts_with(name)));
        Ok(samples.filter_map(|sample| sample.rsplit(' ').next()?.parse::<u64>().ok()).sum())
    }
}

/// A TCP port on loopback that is reserved for this campaign.
struct Port {
    address: SocketAddr,
    /// The TCP port must stay free for a member to bind. So campaigns reserve it by holding the UDP port of that
    /// number.
    _reservation: UdpSocket,
}

impl Port {
    fn reserve() -> Result<Self> {
        for number in PORTS {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let Ok(reservation) = UdpSocket::bind(address) else { continue };
            let port = Self { address, _reservation: reservation };
            if port.is_free() {
                return Ok(port);
            }
        }
        bail!("no port is free")
    }

    fn is_free(&self) -> bool {
        TcpListener::bind(self.address).is_ok()
    }
}

/// A child that is killed when dropped. Until then it is never reaped, so its id cannot pass to another process.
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

/// Has the kernel kill the child if the campaign itself is killed, in which case no [`Process`] is dropped.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_this_thread(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
