//! A snapshot as the API server's store: a restored copy, read at one revision for ever.
//!
//! The copy's leases run out as usual. That makes later revisions, which nobody is shown.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Code, Error, pb};
use keelson_apiserver::{Reply, Store};
use keelson_backup::{HashCheck, Plan, Progress, Snapshot, restore};
use keelson_store::Session;

use super::Flags;

pub struct Frozen {
    pub session: Session,
    pub revision: i64,
}

pub struct Unpacked {
    pub revision: i64,
    held: RangeInclusive<i64>,
}

/// Restores the file into `directory`. Gives nothing if `stop` comes first.
pub async fn unpack(
    file: &Path,
    flags: &Flags,
    directory: PathBuf,
    stop: impl Future<Output = ()>,
) -> Result<Option<Unpacked>> {
    let hash_check = if flags.skip_hash_check {
        HashCheck::Skip
    } else {
        HashCheck::Required
    };
    let file = file.to_owned();
    let wanted = flags.revision;
    let progress = Arc::new(Progress::default());
    let shared = Arc::clone(&progress);
    let mut work = tokio::task::spawn_blocking(move || {
        let snapshot = Snapshot::open(&file, hash_check)?;
        let held = snapshot.revisions();
        let held = held.start().0..=held.end().0;
        let file = file.display();
        let revision = wanted.unwrap_or(*held.end());
        let first = held.start();
        let last = held.end();
        ensure!(held.contains(&revision), "{file} does not hold revision {revision}: it has {first} to {last}");
        restore(&snapshot, &directory, &Plan::default(), &shared)?;
        Ok(Some(Unpacked { revision, held }))
    });
    tokio::select! {
        unpacked = &mut work => unpacked?,
        () = stop => {
            progress.stop();
            drop(work.await);
            Ok(None)
        }
    }
}

impl fmt::Display for Unpacked {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revision = self.revision;
        let first = self.held.start();
        let last = self.held.end();
        writeln!(out, "The snapshot holds revisions {first} to {last}. This is revision {revision}, read-only.")
    }
}

impl Frozen {
    fn header(&self) -> Option<pb::ResponseHeader> {
        Some(pb::ResponseHeader { revision: self.revision, ..Default::default() })
    }
}

fn refused<T>() -> Reply<'static, T> {
    Box::pin(async { Err(Error::Other(Code::FailedPrecondition, "a snapshot is read-only".into())) })
}

impl Store for Frozen {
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
        refused()
    }

    fn compact(&self, _: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse> {
        refused()
    }

    fn lease_grant(&self, _: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse> {
        refused()
    }

    fn status(&self) -> Reply<'_, pb::StatusResponse> {
        Box::pin(self.session.status(pb::StatusRequest {}))
    }

    /// Nothing ever happens, so each request is answered with the revision.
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
