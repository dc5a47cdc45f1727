//! A chaos campaign on real processes: any command that takes etcd's flags is run as a cluster on loopback, and is
//! killed, frozen and cut off under traffic like kube-apiserver's. `keelson-check` then judges what the clients saw.
//!
//! The seed fixes the faults and their order. Timing is the machine's, so a run cannot be replayed exactly, and a
//! failure keeps its logs, data and history instead. It needs Linux, whose `/proc` tells the proxy who is calling.

mod callers;
mod counts;
mod faults;
mod journal;
mod members;
mod proxy;
mod settle;
mod shapes;
mod traffic;
mod watchers;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use counts::Counts;
use fastrand::Rng;
pub use faults::Fault;
use keelson_check::{Rule, Violation};
use tokio::task::JoinSet;

use crate::journal::Journal;
use crate::members::Members;
use crate::proxy::Proxy;

/// Only a failing campaign waits this long for anything.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(20);

pub struct Settings {
    /// A program and its first arguments.
    pub store: Vec<String>,
    /// They follow the campaign's own flags, and so override them.
    pub store_flags: Vec<String>,
    /// At least 3.
    pub members: usize,
    pub faults: usize,
    /// The kinds to draw from. Empty means all.
    pub kinds: Vec<Fault>,
    pub seed: u64,
}

#[derive(Debug)]
pub struct Failure {
    pub why: String,
    /// The rule that the history breaks, if that is why.
    pub rule: Option<Rule>,
    pub counts: Counts,
    /// The folder with each member's log and data, the history, and the faults.
    pub kept: Option<PathBuf>,
}

/// Gives what the campaign reached. It needs a runtime of one thread, where no task runs between the last look at the
/// history and its end. Dropping the future kills the members and removes their files.
pub async fn run(settings: &Settings) -> Result<Counts, Failure> {
    let unstarted = |error| Failure { why: format!("{error:#}"), rule: None, counts: Counts::default(), kept: None };
    let folder = private_folder().map_err(unstarted)?;
    let mut campaign = Campaign::new(settings, folder.path()).map_err(unstarted)?;
    let ran = campaign.run().await;
    let journal = campaign.journal.clone();
    let (history, counts) = journal.close();
    drop(campaign);

    let verdict = ran
        .and_then(|()| Ok(keelson_check::check(&history)?))
        .and_then(|()| counts.check_effects(settings));
    let Err(error) = verdict else { return Ok(counts) };
    let mut why = format!("seed {}: {error:#}", settings.seed);
    let kept = folder.keep();
    if let Err(error) = journal.save(&history, &why, &kept) {
        why += &format!("; and the history cannot be saved: {error}");
    }
    Err(Failure {
        why,
        rule: error.downcast_ref().map(|violation: &Violation| violation.rule),
        counts,
        kept: Some(kept),
    })
}

fn private_folder() -> Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("keelson-chaos-")
        .permissions(private)
        .tempdir()
        .context("cannot make a folder")
}

struct Campaign<'a> {
    settings: &'a Settings,
    journal: Arc<Journal>,
    members: Members,
    proxy: Proxy,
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
        self.start(&self.everyone()).await?;
        watchers::start(&self.journal, &mut rng, &mut self.watchers);
        self.traffic.spawn(traffic::run(self.journal.clone(), rng.fork()));
        self.until_writes_on(&self.everyone()).await?;
        for (number, fault) in (1..).zip(faults::deal(self.settings, &mut rng)) {
            self.inflict(fault, rng.fork()).await.with_context(|| format!("at fault {number} ({fault})"))?;
        }
        self.settle().await.context("after the faults")
    }

    fn everyone(&self) -> Vec<usize> {
        (0..self.settings.members).collect()
    }

    /// Polls until `probe` gives something. The last thing that it said was missing is the error.
    async fn until<T>(&self, mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            self.members.check_running()?;
            match probe().await {
                Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(POLL).await,
                result => return result.with_context(|| format!("no progress in {PATIENCE:?}")),
            }
        }
    }

    /// Waits until each of these has acknowledged a write that is yet to be sent.
    async fn until_writes_on(&self, members: &[usize]) -> Result<()> {
        let since = self.journal.now();
        self.until(async || {
            let idle = members.iter().find(|member| !self.journal.has_written(**member, since));
            idle.map_or(Ok(()), |member| Err(anyhow::anyhow!("m{member} acknowledges no write")))
        })
        .await
    }
}
