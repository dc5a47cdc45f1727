//! A chaos campaign on real processes.
//!
//! Any command that takes etcd's flags is run as a cluster on loopback. Its members are killed, frozen and cut off from
//! each other under traffic like kube-apiserver's, and `keelson-check` then checks what the clients saw.
//!
//! The seed fixes the faults and their order. Timing depends on the machine, so a run cannot be replayed exactly, and a
//! failed one keeps its logs, data and history instead. The campaign needs Linux, because the proxy between the members
//! learns from `/proc` which of them opened a connection.
//!
//! Throughout the crate a member is known by its position, from 0, and is named `m0`, `m1` and so on.

mod callers;
mod counts;
mod faults;
mod journal;
mod members;
mod proxy;
mod recovery;
mod requests;
mod traffic;
mod watchers;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use keelson_check::{Rule, Violation};
use tokio::task::JoinSet;

pub use crate::counts::Counts;
pub use crate::faults::Fault;
use crate::journal::Journal;
use crate::members::Members;
use crate::proxy::Proxy;

/// How long the campaign waits for any one condition. Only a failing campaign waits that long.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What to run, and what to do to it.
pub struct Settings {
    /// The store's program and its first arguments.
    pub store: Vec<String>,
    /// More flags for every member. They follow the campaign's own flags, and so override them.
    pub store_flags: Vec<String>,
    /// The size of the cluster, which must be at least 3.
    pub members: usize,
    /// How many faults to inject, one after another.
    pub faults: usize,
    /// The kinds of fault to choose from. Empty means all.
    pub kinds: Vec<Fault>,
    /// Fixes the faults and their order.
    pub seed: u64,
}

/// A campaign that did not pass.
#[derive(Debug)]
pub struct Failure {
    /// What went wrong, for a person to read.
    pub why: String,
    /// The rule that the history breaks, if that is what went wrong.
    pub rule: Option<Rule>,
    /// What had happened until then.
    pub counts: Counts,
    /// The folder with each member's log and data, the history, and the list of faults. `None` if the campaign could
    /// not start.
    pub kept: Option<PathBuf>,
}

/// Runs one campaign, and returns how often each thing of interest happened.
///
/// It needs a runtime of one thread, so that no task runs between the last check of progress and the end of the
/// history. Dropping the future kills the members and removes their files.
pub async fn run(settings: &Settings) -> Result<Counts, Failure> {
    let folder = private_folder().map_err(failed_to_start)?;
    let mut campaign = Campaign::new(settings, folder.path()).map_err(failed_to_start)?;
    let result = campaign.run().await;
    let journal = campaign.journal.clone();
    let (history, counts) = journal.close();
    drop(campaign);

    let result = result
        .and_then(|()| Ok(keelson_check::check(&history)?))
        .and_then(|()| counts.check_fault_effects(settings));
    let Err(error) = result else { return Ok(counts) };

    let mut why = format!("seed {}: {error:#}", settings.seed);
    let kept = folder.keep();
    if let Err(error) = journal.save(&history, &why, &kept) {
        why += &format!("; and the history cannot be saved: {error}");
    }
    let rule = error.downcast_ref::<Violation>().map(|violation| violation.rule);
    Err(Failure { why, rule, counts, kept: Some(kept) })
}

fn failed_to_start(error: anyhow::Error) -> Failure {
    Failure { why: format!("{error:#}"), rule: None, counts: Counts::default(), kept: None }
}

fn private_folder() -> Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("keelson-chaos-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot make a folder")
}

/// A running campaign. `faults` and `recovery` hold the rest of its methods.
struct Campaign<'a> {
    settings: &'a Settings,
    journal: Arc<Journal>,
    members: Members,
    proxy: Proxy,
    /// The task that makes calls. It is stopped before the final checks, while the watchers go on.
    traffic: JoinSet<()>,
    watchers: JoinSet<()>,
}

impl<'a> Campaign<'a> {
    fn new(settings: &'a Settings, folder: &Path) -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the campaign needs Linux");
        ensure!(settings.members >= 3, "a cluster needs 3 members to survive a fault");
        let members = Members::new(settings, folder)?;
        let journal = Arc::new(Journal::new(members.client_addresses())?);
        let proxy = Proxy::new(members.peer_addresses(), journal.clone());
        Ok(Self { settings, journal, members, proxy, traffic: JoinSet::new(), watchers: JoinSet::new() })
    }

    async fn run(&mut self) -> Result<()> {
        let mut rng = Rng::with_seed(self.settings.seed);
        self.start_members(&self.all_members()).await?;
        watchers::start(&self.journal, &mut rng, &mut self.watchers);
        self.traffic.spawn(traffic::run(self.journal.clone(), rng.fork()));
        self.wait_for_writes_on(&self.all_members()).await?;

        for (number, fault) in (1..).zip(faults::schedule(self.settings, &mut rng)) {
            self.inject(fault, rng.fork()).await.with_context(|| format!("at fault {number} ({fault})"))?;
        }
        self.check_recovery().await.context("after the faults")
    }

    fn all_members(&self) -> Vec<usize> {
        (0..self.settings.members).collect()
    }

    /// Calls `attempt` until it succeeds. Fails with its last error after [`PROGRESS_TIMEOUT`], or at once if a member
    /// has exited by itself.
    async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            self.members.check_running()?;
            match attempt().await {
                Err(_) if began.elapsed() < PROGRESS_TIMEOUT => tokio::time::sleep(POLL_INTERVAL).await,
                result => return result.with_context(|| format!("no progress in {PROGRESS_TIMEOUT:?}")),
            }
        }
    }

    /// Waits until each of these members has acknowledged a write that was sent after this call began.
    async fn wait_for_writes_on(&self, members: &[usize]) -> Result<()> {
        let since = self.journal.now();
        self.retry(async || {
            for &member in members {
                ensure!(self.journal.has_acknowledged_write(member, since), "m{member} acknowledges no write");
            }
            Ok(())
        })
        .await
    }
}
