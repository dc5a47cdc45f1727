//! `snapshot`. Every verb here but `save` works on files and needs no store. `keelson-backup` does the work.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use clap::{Args, Subcommand};
use keelson_api::pb;
use keelson_backup::{self as backup, HashCheck, Plan, Restored, Snapshot, Status, Verified};
use keelson_settings::Url;

use crate::cli::Globals;
use crate::failure::{FAILED, Failure, Result, fail};
use crate::output::json::Object;
use crate::output::{self, Format, Output, Progress};
use crate::process::interruption;
use crate::store::Store;

#[derive(Subcommand)]
pub enum Verb {
    /// Save one member's state to a file, while it goes on serving
    Save {
        file: PathBuf,
        /// Save even if the member cannot confirm that it has every acknowledged write, as when the quorum is lost
        #[arg(long)]
        allow_stale: bool,
    },
    /// Check a snapshot's checksums, and print its hash, revision, keys and size
    Status { file: PathBuf },
    /// Restore a snapshot into a temporary directory, and compare the result with the file
    Verify(Source),
    /// Make the data directory of one member of a new cluster, from a snapshot of Keelson or etcd
    Restore(Restore),
    /// Convert a snapshot of Keelson into one that `etcdutl snapshot restore` accepts
    Export {
        file: PathBuf,
        /// The file to make
        #[arg(long, value_name = "OUT")]
        to_etcd: PathBuf,
    },
}

#[derive(Args)]
pub struct Source {
    file: PathBuf,
    /// Ignore the SHA-256 that ends a snapshot. A copy of etcd's member/snap/db has none
    #[arg(long)]
    skip_hash_check: bool,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    source: Source,
    /// The directory to make, which must be missing or empty
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// This member's name
    #[arg(long, default_value = "default")]
    name: String,
    /// NAME=PEER_URL for each member of the new cluster
    #[arg(long, value_name = "MEMBERS", default_value = "default=http://localhost:2380")]
    initial_cluster: String,
    /// Gives this cluster other ids than another that is restored from the same file
    #[arg(long, value_name = "TOKEN", default_value = backup::DEFAULT_TOKEN)]
    initial_cluster_token: String,
    /// Where the other members reach this one
    #[arg(long, value_name = "URLS", default_value = "http://localhost:2380")]
    initial_advertise_peer_urls: String,
    /// Raise the revision by this much, past any that clients have seen. Needs --mark-compacted
    #[arg(long, value_name = "N", default_value_t)]
    bump_revision: u64,
    /// Compact at the raised revision, which sends every watcher back to a fresh list
    #[arg(long)]
    mark_compacted: bool,
    /// Accepted only to be refused with the reason.
    #[arg(long, hide = true)]
    wal_dir: Option<String>,
    /// Accepted for scripts that pass it; it tunes bbolt.
    #[arg(long, hide = true)]
    initial_memory_map_size: Option<u64>,
}

impl Verb {
    pub async fn run(self, globals: &Globals, out: Output) -> Result {
        match self {
            Self::Save { file, allow_stale } => {
                super::snapshot_save::run(&file, pb::SnapshotRequest { allow_stale }, &Store::new(globals)?, out).await
            }
            Self::Status { file } => {
                let snapshot = open(&file, HashCheck::IfPresent)?;
                let status = run_job(snapshot, CHECKING, Snapshot::status).await?;
                print_status(status, out)
            }
            Self::Verify(source) => verify(&source, out).await,
            Self::Restore(restore) => restore.run(out).await,
            Self::Export { file, to_etcd } => {
                let message = format!("Snapshot exported to {}", to_etcd.display());
                let snapshot = open(&file, HashCheck::IfPresent)?;
                run_job(snapshot, EXPORTING, move |snapshot, progress| backup::export(snapshot, &to_etcd, progress))
                    .await?;
                out.print_line(message)
            }
        }
    }
}

async fn verify(source: &Source, out: Output) -> Result {
    let job = |snapshot: &_, progress: &_| backup::verify(snapshot, &std::env::temp_dir(), progress);
    let Verified { revision, hash, keys, versions } = run_job(source.open()?, VERIFYING, job).await?;
    let json = Object::default()
        .field("revision", &revision.0)
        .field("hash", &hash)
        .field("keys", &keys)
        .field("versions", &versions);
    let message = format!("Snapshot verified: revision {revision}, {keys} keys in {versions} versions, hash {hash}");
    out.print_message(&json, message)
}

impl Source {
    fn open(&self) -> Result<Snapshot> {
        let hash_check = if self.skip_hash_check {
            HashCheck::Skip
        } else {
            HashCheck::Required
        };
        open(&self.file, hash_check)
    }
}

impl Restore {
    fn plan(&self) -> Result<Plan> {
        if self.wal_dir.as_ref().is_some_and(|directory| !directory.is_empty()) {
            return fail(
                FAILED,
                "--wal-dir is not supported: the log holds the data itself, so it cannot be kept apart",
            );
        }
        if self.mark_compacted != (self.bump_revision > 0) {
            return fail(FAILED, "--bump-revision and --mark-compacted must be given together");
        }

        let mut peer_urls = Vec::new();
        for url in self.initial_advertise_peer_urls.split(',') {
            let url: Url = url
                .parse()
                .map_err(|error| Failure::new(FAILED, format!("--initial-advertise-peer-urls: {error}")))?;
            peer_urls.push(url.to_string());
        }
        let members = keelson_settings::initial_cluster(&self.initial_cluster)
            .map_err(|error| Failure::new(FAILED, format!("--initial-cluster: {error}")))?;
        Ok(Plan {
            name: self.name.clone(),
            peer_urls,
            members,
            token: self.initial_cluster_token.clone(),
            bump_revision: self.bump_revision,
        })
    }

    async fn run(self, out: Output) -> Result {
        let plan = self.plan()?;
        let directory = self.data_dir.clone();
        let restore = move |snapshot: &_, progress: &_| backup::restore(snapshot, &directory, &plan, progress);
        let Restored { cluster_id, member_id, revision } = run_job(self.source.open()?, RESTORING, restore).await?;
        let directory = self.data_dir.display();
        let json = Object::default()
            .field("cluster_id", &cluster_id)
            .field("member_id", &member_id.0)
            .field("revision", &revision.0);
        let message =
            format!("Restored revision {revision} into {directory}, as member {member_id:x} of cluster {cluster_id:x}");
        // etcdutl accepts any format here, and a finished restore must not end in a failure to print.
        match out.format {
            Format::Json => out.print_message(&json, message),
            _ => out.print_line(message),
        }
    }
}

fn open(file: &Path, hash_check: HashCheck) -> Result<Snapshot> {
    let _spinner = Progress::Spinner.start("Checking");
    Ok(Snapshot::open(file, hash_check)?)
}

/// What the progress bar needs to know about a job.
struct JobKind {
    title: &'static str,
    /// How many times the job counts the snapshot's bytes.
    passes: u64,
}

const CHECKING: JobKind = JobKind { title: "Checking", passes: 1 };
const VERIFYING: JobKind = JobKind { title: "Verifying", passes: 3 };
const RESTORING: JobKind = JobKind { title: "Restoring", passes: 1 };
const EXPORTING: JobKind = JobKind { title: "Exporting", passes: 2 };

/// Runs a job on a thread of its own, with a progress bar. SIGINT and SIGTERM ask the job to stop, so that it can clean
/// up before it fails.
async fn run_job<T: Send + 'static>(
    snapshot: Snapshot,
    kind: JobKind,
    job: impl FnOnce(&Snapshot, &backup::Progress) -> Result<T, backup::Error> + Send + 'static,
) -> Result<T> {
    let mut interruption = pin!(interruption()?);
    let mut interrupted = false;
    let bar = Progress::Bytes.start(kind.title);
    bar.set_length(snapshot.size() * kind.passes);
    let progress = Arc::new(backup::Progress::default());
    let mut job = tokio::task::spawn_blocking({
        let progress = progress.clone();
        move || job(&snapshot, &progress)
    });
    loop {
        tokio::select! {
            result = &mut job => return Ok(result.map_err(std::io::Error::from)??),
            () = &mut interruption, if !interrupted => {
                interrupted = true;
                progress.stop();
            }
            () = tokio::time::sleep(output::REDRAW_INTERVAL) => bar.set_position(progress.bytes()),
        }
    }
}

fn print_status(status: Status, out: Output) -> Result {
    let Status { hash, revision, total_keys, total_size, version } = status;
    if out.format == Format::Fields {
        let fields =
            format!("\"Hash\" : {hash}\n\"Revision\" : {revision}\n\"Keys\" : {total_keys}\n\"Size\" : {total_size}\n");
        return output::write(fields.as_bytes());
    }
    let json = Object::default()
        .field("hash", &hash)
        .field("revision", &revision)
        .field("totalKey", &total_keys)
        .field("totalSize", &total_size)
        .field_unless_zero("version", &version);
    let row = vec![format!("{hash:x}"), revision.to_string(), total_keys.to_string(), output::format_size(total_size)];
    out.print_rows(&json, &["hash", "revision", "total keys", "total size"], &[row])
}
