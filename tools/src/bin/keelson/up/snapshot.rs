//! `keelson up --from-snapshot`: a backup as the API server's store.
//!
//! The file is restored into a temporary store, of which the API server sees one revision for ever. The copy's leases
//! expire as usual. That makes later revisions, which nobody is shown.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, pb};
use keelson_apiserver::{Reply, Store};
use keelson_backup::{HashCheck, Plan, Progress, Snapshot};
use keelson_engine::Revision;
use keelson_store::Session;

use super::Flags;

/// A snapshot that has been restored into a data directory.
pub struct Restored {
    /// The revision that the API server is to show. It is within `revisions`.
    pub shown_revision: Revision,
    revisions: RangeInclusive<Revision>,
}

impl Restored {
    /// A line that tells the user which revisions there are to choose from.
    pub fn describe(&self) -> String {
        format!(
            "The snapshot holds revisions {} to {}. This is revision {}, read-only.\n",
            self.revisions.start(),
            self.revisions.end(),
            self.shown_revision,
        )
    }
}

/// Restores `file` into `directory`. Gives `None` if `stop` completes first.
pub async fn restore(
    file: &Path,
    flags: &Flags,
    directory: PathBuf,
    stop: impl Future<Output = ()>,
) -> Result<Option<Restored>> {
    let file = file.to_owned();
    let hash_check = if flags.skip_hash_check {
        HashCheck::Skip
    } else {
        HashCheck::Required
    };
    let asked_revision = flags.revision.map(Revision);
    let progress = Arc::new(Progress::default());

    let mut restoring = tokio::task::spawn_blocking({
        let progress = Arc::clone(&progress);
        move || {
            let snapshot = Snapshot::open(&file, hash_check)?;
            let revisions = snapshot.revisions();
            let shown_revision = asked_revision.unwrap_or(*revisions.end());
            ensure!(
                revisions.contains(&shown_revision),
                "{} does not hold revision {shown_revision}: it has {} to {}",
                file.display(),
                revisions.start(),
                revisions.end(),
            );
            keelson_backup::restore(&snapshot, &directory, &Plan::default(), &progress)?;
            Ok(Restored { shown_revision, revisions })
        }
    });
    tokio::select! {
        restored = &mut restoring => restored?.map(Some),
        () = stop => {
            // The directory is about to be removed, so the restore must have stopped writing to it.
            progress.stop();
            _ = restoring.await;
            Ok(None)
        }
    }
}

/// A store that reads at one revision, and refuses every write.
pub struct SnapshotStore {
    pub session: Session,
    pub revision: i64,
}

impl SnapshotStore {
    fn header(&self) -> Option<pb::ResponseHeader> {
        Some(pb::ResponseHeader { revision: self.revision, ..Default::default() })
    }
}

fn refuse_write<T>() -> Reply<'static, T> {
    Box::pin(async { Err(Error::Other(Code::FailedPrecondition, "a snapshot is read-only".into())) })
}

impl Store for SnapshotStore {
    fn range(&self, mut request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse> {
        Box::pin(async move {
            match request.revision {
                ..=0 => request.revision = self.revision,
                later if later > self.revision => return Err(Error::FutureRevision),
                _ => {}
            }
            Ok(pb::RangeResponse { header: self.header(), ..self.session.range(request).await? })
        })
    }

    fn txn(&self, _: pb::TxnRequest) -> Reply<'_, pb::TxnResponse> {
        refuse_write()
    }

    fn compact(&self, _: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse> {
        refuse_write()
    }

    fn lease_grant(&self, _: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse> {
        refuse_write()
    }

    fn status(&self) -> Reply<'_, pb::StatusResponse> {
        Box::pin(self.session.status(pb::StatusRequest {}))
    }

    /// No key ever changes, so each request is answered with just the revision.
    fn watch(
        &self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> Reply<'_, BoxStream<'static, Result<pb::WatchResponse, Error>>> {
        let header = self.header();
        let answer = move |request: pb::WatchRequest| {
            let created = matches!(request.request_union, Some(RequestUnion::CreateRequest(_)));
            Ok(pb::WatchResponse { header, created, ..Default::default() })
        };
        Box::pin(async move { Ok(requests.map(answer).boxed()) })
    }
}
