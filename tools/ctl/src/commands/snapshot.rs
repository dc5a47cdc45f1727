//! `snapshot`. All but `save` work on files, and need no store.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Subcommand};
use keelson_api::pb;
use keelson_backup::{self as backup, HashCheck, Plan, Restored, Snapshot, Status, Verified};
use keelson_settings::Url;

use crate::cli::Globals;
use crate::failure::{FAILED, Failure, Result, fail};
use crate::output::json::Object;
use crate::output::{self, Format, Output, Progress};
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
    /// Known only to be refused with the reason.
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
                super::save::run(&file, pb::SnapshotRequest { allow_stale }, &Store::new(globals)?, out).await
            }
            Self::Status { file } => {
                print_status(work(open(&file, HashCheck::IfPresent)?, "Checking", 1, Snapshot::status).await?, out)
            }
            Self::Verify(source) => {
                let verify = |snapshot: &_, progress: &_| backup::verify(snapshot, &std::env::temp_dir(), progress);
                let Verified { revision, hash, keys, versions } = work(source.open()?, "Verifying", 3, verify).await?;
                let json = Object::default().field("revision", &revision.0).field("hash", &hash);
                out.say(
                    &json.field("keys", &keys).field("versions", &versions),
                    format!("Snapshot verified: revision {revision}, {keys} keys in {versions} versions, hash {hash}"),
                )
            }
            Self::Restore(restore) => restore.run(out).await,
            Self::Export { file, to_etcd } => {
                let done = format!("Snapshot exported to {}", to_etcd.display());
                let export = move |snapshot: &_, progress: &_| backup::export(snapshot, &to_etcd, progress);
                work(open(&file, HashCheck::IfPresent)?, "Exporting", 2, export).await?;
                out.line(done)
            }
        }
    }
}

impl Source {
    fn open(&self) -> Result<Snapshot> {
        open(
            &self.file,
            if self.skip_hash_check {
                HashCheck::Skip
            } else {
                HashCheck::Required
            },
        )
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
        let bad = |flag| move |error| Failure::new(FAILED, format!("{flag}: {error}"));
        let urls = self.initial_advertise_peer_urls.split(',').map(|url| Ok(url.parse::<Url>()?.to_string()));
        let urls: std::result::Result<_, keelson_settings::Error> = urls.collect();
        Ok(Plan {
            name: self.name.clone(),
            peer_urls: urls.map_err(bad("--initial-advertise-peer-urls"))?,
            members: keelson_settings::initial_cluster(&self.initial_cluster).map_err(bad("--initial-cluster"))?,
            token: self.initial_cluster_token.clone(),
            bump_revision: self.bump_revision,
        })
    }

    async fn run(self, out: Output) -> Result {
        let plan = self.plan()?;
        let directory = self.data_dir.clone();
        let restore = move |snapshot: &_, progress: &_| backup::restore(snapshot, &directory, &plan, progress);
        let Restored { cluster_id, member_id, revision } = work(self.source.open()?, "Restoring", 1, restore).await?;
        let directory = self.data_dir.display();
        // etcdutl takes any format here, and a finished restore must not end in failure.
        let out = Output { format: if out.format == Format::Json { Format::Json } else { Format::Simple }, ..out };
        out.say(
            &Object::default()
                .field("cluster_id", &cluster_id)
                .field("member_id", &member_id.0)
                .field("revision", &revision.0),
            format!("Restored revision {revision} into {directory}, as member {member_id:x} of cluster {cluster_id:x}"),
        )
    }
}

fn open(file: &Path, hash_check: HashCheck) -> Result<Snapshot> {
    let _spinner = Progress::Waiting.start("Checking");
    Ok(Snapshot::open(file, hash_check)?)
}

/// Runs a job that makes so many passes over the snapshot. SIGINT and SIGTERM let it clean up before it fails.
async fn work<T: Send + 'static>(
    snapshot: Snapshot,
    title: &str,
    passes: u64,
    job: impl FnOnce(&Snapshot, &backup::Progress) -> std::result::Result<T, backup::Error> + Send + 'static,
) -> Result<T> {
    let mut interruption = pin!(super::interruption()?);
    let mut interrupted = false;
    let bar = Progress::Bytes.start(title);
    bar.set_length(snapshot.size() * passes);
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
            () = tokio::time::sleep(Duration::from_millis(100)) => bar.set_position(progress.bytes()),
        }
    }
}

fn print_status(Status { hash, revision, total_keys, total_size, version }: Status, out: Output) -> Result {
    if out.format == Format::Fields {
        let fields =
            format!("\"Hash\" : {hash}\n\"Revision\" : {revision}\n\"Keys\" : {total_keys}\n\"Size\" : {total_size}\n");
        return output::write(fields.as_bytes());
    }
    let json = Object::default()
        .field("hash", &hash)
        .field("revision", &revision)
        .field("totalKey", &total_keys);
    let json = json.field("totalSize", &total_size).unless_zero("version", &version);
    let row = vec![format!("{hash:x}"), revision.to_string(), total_keys.to_string(), output::size(total_size)];
    out.rows(&json, &["hash", "revision", "total keys", "total size"], &[row])
}
