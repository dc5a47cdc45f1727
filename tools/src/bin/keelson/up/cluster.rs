//! `keelson up --members N --apiservers N`: members and API servers as processes on loopback, with TLS between them.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fmt::Write;
use std::net::IpAddr;
use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::join_all;
use keelson_api::client::{Client, Options};
use keelson_api::{methods, pb};
use keelson_listen::TcpListener;
use keelson_net::outbound;
use tokio::time::sleep;

use super::apiserver_arguments::ApiserverArguments;
use super::child::{Child, POLL_INTERVAL, RESTART_DELAY};
use super::data_dir::{ApiserverFiles, DataDir, StoreFiles};
use super::{Flags, announce_ready, balancer, flag, ports};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a running cluster looks for children that have exited.
const SUPERVISION_INTERVAL: Duration = Duration::from_millis(200);

/// A cluster that is about to run.
pub struct Cluster<'a> {
    data_dir: &'a DataDir,
    flags: &'a Flags,
    /// One for each member.
    peer_ports: Vec<u16>,
}

/// The running processes.
#[derive(Default)]
struct Children {
    members: Vec<Child>,
    apiservers: Vec<Child>,
}

impl<'a> Cluster<'a> {
    /// The cluster that the directory holds, or else the one that the flags ask for. Gives `None` if everything is to
    /// run in this process.
    pub fn plan(data_dir: &'a DataDir, flags: &'a Flags) -> Result<Option<Self>> {
        let directory = data_dir.path.display();
        let advice = "to change that, restore a snapshot into a new cluster, or choose another --data-dir";
        let ports_path = data_dir.path.join("members/ports");

        if let Some(peer_ports) = ports::load(&ports_path)? {
            let members = peer_ports.len();
            let is_as_asked = flags.members.is_none_or(|asked| usize::from(asked) == members);
            ensure!(is_as_asked, "{directory} holds {members} members; {advice}");
            return Ok(Some(Self { data_dir, flags, peer_ports }));
        }

        let members = flags.members.unwrap_or(1);
        if members == 1 && flags.apiservers.unwrap_or(1) == 1 {
            return Ok(None);
        }
        ensure!(!data_dir.store_path().exists(), "{directory} holds a store that runs in one process; {advice}");
        let peer_ports = ports::find_free(members.into(), &[])?;
        ports::save(&ports_path, &peer_ports)?;
        Ok(Some(Self { data_dir, flags, peer_ports }))
    }

    /// Starts the processes, and keeps them running until `stop` completes.
    pub async fn run(
        self,
        advertise_address: Option<IpAddr>,
        listener: TcpListener,
        stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<()> {
        let store_files = self.data_dir.issue_store_files()?;
        let apiserver_files = self.data_dir.issue_apiserver_files()?;
        let log_dir = self.data_dir.log_dir();

        let member_count = self.peer_ports.len();
        let apiserver_count = usize::from(self.flags.apiservers.unwrap_or(1));
        let free_ports = ports::find_free(member_count + apiserver_count, &self.peer_ports)?;
        let (member_ports, apiserver_ports) = free_ports.split_at(member_count);
        let store_urls: Vec<String> = member_ports.iter().copied().map(loopback_url).collect();

        let mut children = Children::default();
        for (index, url) in store_urls.iter().enumerate() {
            let arguments = self.member_arguments(index, url, &store_files);
            children.members.push(Child::start(member_name(index), url.clone(), arguments, &log_dir)?);
        }
        for (index, &port) in apiserver_ports.iter().enumerate() {
            let mut own = ApiserverArguments::new(self.flags).with_files(&apiserver_files);
            if index == 0 {
                own = own.with_controllers();
            }
            let arguments = [
                vec!["apiserver".into()],
                store_client_arguments(&store_urls, &store_files),
                own.build(),
                self.address_arguments(port, advertise_address),
            ];
            let name = format!("apiserver-{}", index + 1);
            children.apiservers.push(Child::start(name, loopback_url(port), arguments.concat(), &log_dir)?);
        }
        self.data_dir.write_store_urls(&store_urls)?;

        tokio::select! {
            Err(error) = self.supervise(&mut children, &store_files, &apiserver_files) => Err(error),
            error = balancer::run(listener, apiserver_ports.to_vec()) => Err(error.into()),
            never = self.data_dir.keep_renewing_certificates() => match never {},
            () = stop => {
                children.stop().await;
                Ok(())
            }
        }
    }

    /// Announces the cluster once it is ready, and from then on restarts each child that exits.
    async fn supervise(
        &self,
        children: &mut Children,
        store_files: &StoreFiles,
        apiserver_files: &ApiserverFiles,
    ) -> Result<Infallible> {
        let leader = self.wait_until_ready(children, store_files, apiserver_files).await?;
        self.data_dir.write_kubeconfig(apiserver_files)?;
        announce_ready(self.data_dir, &children.describe(leader));
        loop {
            sleep(SUPERVISION_INTERVAL).await;
            for child in children.all_mut() {
                child.restart_if_exited()?;
            }
        }
    }

    /// Waits until every API server is ready and a member leads. Gives the index of that member.
    async fn wait_until_ready(
        &self,
        children: &mut Children,
        store_files: &StoreFiles,
        apiserver_files: &ApiserverFiles,
    ) -> Result<usize> {
        let api_client = outbound::Client::new(outbound::Settings {
            authorities: Some(std::fs::read(&apiserver_files.authority)?),
            identity: Some(outbound::ClientCertificate {
                chain: apiserver_files.admin.cert_pem.clone().into(),
                key: apiserver_files.admin.key_pem.clone().into(),
            }),
            ..Default::default()
        })?;
        let store_tls = keelson_api::tls::client_config(
            Some(&store_files.authority),
            Some(&store_files.client.cert_path),
            Some(&store_files.client.key_path),
        )?;
        let store_options = Options { tls: Some(store_tls), retry_for: Duration::ZERO, ..Options::default() };

        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            for child in children.all_mut() {
                child.ensure_running()?;
            }
            let ready = join_all(children.apiservers.iter().map(|server| is_ready(server, &api_client))).await;
            if !ready.contains(&false) {
                let leading = join_all(children.members.iter().map(|member| is_leader(member, &store_options))).await;
                if let Some(leader) = leading.iter().position(|&leads| leads) {
                    return Ok(leader);
                }
            }
            sleep(POLL_INTERVAL).await;
        }
        bail!("the cluster was not ready within {START_TIMEOUT:?}; see {}", self.data_dir.log_dir().display())
    }

    fn member_arguments(&self, index: usize, client_url: &str, files: &StoreFiles) -> Vec<OsString> {
        let name = member_name(index);
        let peer_url = loopback_url(self.peer_ports[index]);
        let initial_cluster: Vec<String> = self
            .peer_ports
            .iter()
            .enumerate()
            .map(|(index, &port)| format!("{}={}", member_name(index), loopback_url(port)))
            .collect();

        let mut arguments = vec![
            "store".into(),
            flag("data-dir", self.data_dir.path.join("members").join(&name)),
            flag("name", name),
            flag("initial-cluster", initial_cluster.join(",")),
            flag("listen-client-urls", client_url),
            flag("advertise-client-urls", client_url),
            flag("listen-peer-urls", &peer_url),
            flag("initial-advertise-peer-urls", peer_url),
            flag("peer-client-cert-file", &files.client.cert_path),
            flag("peer-client-key-file", &files.client.key_path),
            flag("quota-backend-bytes", self.flags.quota_backend_bytes.to_string()),
            flag("auto-recover-space", "true"),
        ];
        // Clients and peers are served with the same certificate.
        for prefix in ["", "peer-"] {
            arguments.extend([
                flag(&format!("{prefix}cert-file"), &files.serving.cert_path),
                flag(&format!("{prefix}key-file"), &files.serving.key_path),
                flag(&format!("{prefix}trusted-ca-file"), &files.authority),
                flag(&format!("{prefix}client-cert-auth"), "true"),
            ]);
        }
        arguments
    }

    /// Makes an API server listen on loopback alone, and give out the balancer's address as its own.
    fn address_arguments(&self, port: u16, advertise_address: Option<IpAddr>) -> Vec<OsString> {
        let mut arguments = vec![
            flag("bind-address", "127.0.0.1"),
            flag("secure-port", port.to_string()),
            flag("keelson-advertise-port", self.data_dir.api_address.port().to_string()),
        ];
        if let Some(address) = advertise_address {
            arguments.push(flag("advertise-address", address.to_string()));
        }
        arguments
    }
}

impl Children {
    fn all_mut(&mut self) -> impl Iterator<Item = &mut Child> {
        self.members.iter_mut().chain(&mut self.apiservers)
    }

    /// A line for each process, for the user who wants to kill one. `leader` is an index into `members`.
    fn describe(&self, leader: usize) -> String {
        let mut text = String::new();
        for (index, child) in self.members.iter().chain(&self.apiservers).enumerate() {
            let role = if index == leader { "  (leader)" } else { "" };
            _ = writeln!(text, "  {:<12} process {:<8} {}{role}", child.name, child.id(), child.url);
        }
        format!("{text}\nKill any of them, and it is started again after {RESTART_DELAY:?}.\n")
    }

    /// The API servers stop first, since they write to the store as they leave.
    async fn stop(self) {
        join_all(self.apiservers.into_iter().map(Child::stop)).await;
        join_all(self.members.into_iter().map(Child::stop)).await;
    }
}

async fn is_ready(apiserver: &Child, client: &outbound::Client) -> bool {
    // A stored value that cannot be decoded fails `informer-sync`, and can be repaired only while the cluster runs.
    let url = format!("{}/readyz?exclude=informer-sync", apiserver.url);
    client.get(&url, "*/*", PROBE_TIMEOUT).await.is_ok()
}

/// A member that does not answer is taken not to lead.
async fn is_leader(member: &Child, options: &Options) -> bool {
    let Ok(client) = Client::new(Options { endpoints: vec![member.url.clone()], ..options.clone() }) else {
        return false;
    };
    let Ok(status) = client.call(&methods::STATUS, pb::StatusRequest {}).await else { return false };
    status.header.is_some_and(|header| header.member_id == status.leader)
}

/// Tells an API server how to reach the store.
fn store_client_arguments(urls: &[String], files: &StoreFiles) -> Vec<OsString> {
    vec![
        flag("etcd-servers", urls.join(",")),
        flag("etcd-cafile", &files.authority),
        flag("etcd-certfile", &files.client.cert_path),
        flag("etcd-keyfile", &files.client.key_path),
    ]
}

fn member_name(index: usize) -> String {
    format!("member-{}", index + 1)
}

fn loopback_url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}
