//! Members and API servers as processes on loopback, with TLS between them.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fmt::Write;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use keelson_api::client::{Client, Options};
use keelson_api::{methods, pb};
use keelson_net::pki::write_private;
use tokio::time::sleep;

use super::children::{Child, POLL_INTERVAL, RESTART_DELAY};
use super::home::{Home, StoreFiles};
use super::{Flags, announce, balancer};

/// Holds its format's line, and then each member's peer port on a line. Those are part of the members' identities.
const PLAN_FILE: &str = "members/ports";
const PLAN_FORMAT: &str = "keelson up ports, format 1";
/// Below the ports that systems give to outgoing connections, so that none is taken while its process is down.
const PORTS: std::ops::Range<u16> = 20_000..26_000;
const START_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Plan {
    peer_ports: Vec<u16>,
    apiservers: u8,
}

impl Plan {
    /// `None` if everything is to run in this process.
    pub fn find(home: &Home, flags: &Flags) -> Result<Option<Self>> {
        let path = home.path.join(PLAN_FILE);
        let apiservers = flags.apiservers.unwrap_or(1);
        let directory = home.path.display();
        let advice = "to change that, restore a snapshot into a new cluster, or choose another --data-dir";
        let peer_ports = match std::fs::read_to_string(&path) {
            Ok(text) => read_ports(&text).with_context(|| path.display().to_string())?,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).context(path.display().to_string()),
            Err(_) if flags.members.unwrap_or(1) == 1 && apiservers == 1 => return Ok(None),
            Err(_) if home.store().exists() => bail!("{directory} holds a store that runs in one process; {advice}"),
            Err(_) => {
                let ports = free_ports(flags.members.unwrap_or(1), &[])?;
                write_private(
                    &path,
                    &ports.iter().fold(format!("{PLAN_FORMAT}\n"), |text, port| format!("{text}{port}\n")),
                )?;
                ports
            }
        };
        let members = peer_ports.len();
        ensure!(
            flags.members.is_none_or(|wanted| usize::from(wanted) == members),
            "{directory} holds {members} members; {advice}"
        );
        Ok(Some(Self { peer_ports, apiservers }))
    }

    pub async fn run(
        self,
        home: &Home,
        flags: &Flags,
        advertised: Option<IpAddr>,
        listener: keelson_listen::TcpListener,
        stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<()> {
        let store_files = home.store_files()?;
        let api_files = home.api_files()?;
        let mut client_ports = free_ports(self.peer_ports.len() as u8 + self.apiservers, &self.peer_ports)?;
        let api_ports = client_ports.split_off(self.peer_ports.len());
        let logs = home.path.join("logs");
        let store_urls = Vec::from_iter(client_ports.into_iter().map(url));
        let mut members = Vec::new();
        let mut servers = Vec::new();
        for (index, own) in store_urls.iter().enumerate() {
            let words = self.member_words(index, own, home, &store_files, flags.quota_backend_bytes);
            members.push(Child::start(member_name(index), own.clone(), words, &logs)?);
        }
        for (index, port) in api_ports.iter().enumerate() {
            let mut words = vec!["apiserver".into(), flag("etcd-servers", store_urls.join(","))];
            words.extend([flag("etcd-cafile", &store_files.authority), flag("etcd-certfile", &store_files.client.0)]);
            words.push(flag("etcd-keyfile", &store_files.client.1));
            words.extend(flags.api_words(&api_files.by_flag, index == 0));
            // Each listens on loopback alone, and gives out the balancer's address as its own.
            words.extend([flag("bind-address", "127.0.0.1"), flag("secure-port", port.to_string())]);
            words.extend(advertised.map(|address| flag("advertise-address", address.to_string())));
            words.push(flag("keelson-advertise-port", home.address.port().to_string()));
            servers.push(Child::start(format!("apiserver-{}", index + 1), url(*port), words, &logs)?);
        }

        let serve = async {
            home.note_store(&store_urls)?;
            let leader = until_ready(home, &store_files, &mut members, &mut servers).await?;
            write_private(&home.kubeconfig(), &api_files.kubeconfig)?;
            announce(home, &roster(members.iter().chain(&servers), leader));
            loop {
                sleep(POLL_INTERVAL * 10).await;
                members.iter_mut().chain(&mut servers).try_for_each(Child::revive)?;
            }
        };
        let outcome: Result<Infallible> = tokio::select! {
            failed = serve => failed,
            error = balancer::run(listener, api_ports) => Err(error.into()),
            never = home.keep_renewing() => match never {},
            () = stop => {
                join_all(servers.into_iter().map(Child::stop)).await;
                join_all(members.into_iter().map(Child::stop)).await;
                return Ok(());
            }
        };
        outcome.map(drop)
    }

    fn member_words(&self, index: usize, own: &str, home: &Home, files: &StoreFiles, quota: u64) -> Vec<OsString> {
        let named = self
            .peer_ports
            .iter()
            .enumerate()
            .map(|(index, port)| format!("{}={}", member_name(index), url(*port)));
        let name = member_name(index);
        let peer = url(self.peer_ports[index]);
        let mut words = vec![
            "store".into(),
            flag("data-dir", home.path.join("members").join(&name)),
            flag("name", name),
            flag("initial-cluster", Vec::from_iter(named).join(",")),
            flag("listen-client-urls", own),
            flag("advertise-client-urls", own),
            flag("listen-peer-urls", &peer),
            flag("initial-advertise-peer-urls", peer),
            flag("peer-client-cert-file", &files.client.0),
            flag("peer-client-key-file", &files.client.1),
            flag("quota-backend-bytes", quota.to_string()),
            flag("auto-recover-space", "true"),
        ];
        for side in ["", "peer-"] {
            words.extend([
                flag(&format!("{side}cert-file"), &files.server.0),
                flag(&format!("{side}key-file"), &files.server.1),
                flag(&format!("{side}trusted-ca-file"), &files.authority),
                flag(&format!("{side}client-cert-auth"), "true"),
            ]);
        }
        words
    }
}

/// Waits until every API server is ready and a member leads. Gives that member's position.
async fn until_ready(home: &Home, files: &StoreFiles, members: &mut [Child], servers: &mut [Child]) -> Result<usize> {
    let read = |name: &str| std::fs::read(home.path.join("pki").join(name));
    let authorities = Some(read("ca.crt")?);
    let identity =
        Some(keelson_net::outbound::ClientCertificate { chain: read("admin.crt")?, key: read("admin.key")? });
    let api = keelson_net::outbound::Client::new(keelson_net::outbound::Settings {
        authorities,
        identity,
        ..Default::default()
    })?;
    let tls = keelson_api::tls::client_config(Some(&files.authority), Some(&files.client.0), Some(&files.client.1))?;
    let leads = async |member: &Child| {
        let endpoints = vec![member.url.clone()];
        let tls = Some(tls.clone());
        let client = Client::new(Options { endpoints, tls, retry_for: Duration::ZERO, ..Options::default() })?;
        let status = client.call(&methods::STATUS, pb::StatusRequest {}).await?;
        anyhow::Ok(status.header.is_some_and(|header| header.member_id == status.leader))
    };
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline {
        members.iter_mut().chain(&mut *servers).try_for_each(Child::check)?;
        // A value that cannot be decoded can be repaired only while the cluster runs.
        let probe = |server: &Child| format!("{}/readyz?exclude=informer-sync", server.url);
        let probes = servers.iter().map(async |server| api.get(&probe(server), "*/*", PROBE_TIMEOUT).await);
        if join_all(probes).await.iter().all(Result::is_ok)
            && let Some(leader) =
                join_all(members.iter().map(&leads)).await.iter().position(|it| matches!(it, Ok(true)))
        {
            return Ok(leader);
        }
        sleep(POLL_INTERVAL).await;
    }
    bail!("the cluster was not ready within {START_TIMEOUT:?}; see {}", home.path.join("logs").display())
}

fn roster<'a>(children: impl Iterator<Item = &'a Child>, leader: usize) -> String {
    let mut text = String::new();
    for (index, child) in children.enumerate() {
        let role = if index == leader { "  (leader)" } else { "" };
        _ = writeln!(text, "  {:<12} process {:<8} {}{role}", child.name, child.id(), child.url);
    }
    format!("{text}\nKill any of them, and it is started again after {RESTART_DELAY:?}.\n")
}

fn read_ports(text: &str) -> Result<Vec<u16>> {
    let mut lines = text.lines();
    ensure!(
        lines.next() == Some(PLAN_FORMAT),
        "it does not begin with {PLAN_FORMAT:?}; a newer Keelson may have written it"
    );
    let ports: Vec<u16> = lines.map(str::parse).collect::<Result<_, _>>().context("a line is not a port")?;
    ensure!((1..=9).contains(&ports.len()), "it must list 1 to 9 ports");
    Ok(ports)
}

/// They start at a random place, so that clusters that start together do not pick the same.
fn free_ports(count: u8, taken: &[u16]) -> Result<Vec<u16>> {
    let start = fastrand::u16(PORTS);
    let is_free = |port: &u16| !taken.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let ports = Vec::from_iter((start..PORTS.end).chain(PORTS.start..start).filter(is_free).take(count.into()));
    ensure!(ports.len() == usize::from(count), "too few ports are free in {PORTS:?}");
    Ok(ports)
}

fn member_name(index: usize) -> String {
    format!("member-{}", index + 1)
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([format!("--{name}=").into(), value.into()])
}
