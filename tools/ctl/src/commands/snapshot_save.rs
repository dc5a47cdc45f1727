//! `snapshot save`. The file gets its name only once it is whole, checked and on disk.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use aws_lc_rs::digest::{self, SHA256, SHA256_OUTPUT_LEN};
use futures_util::{TryStreamExt, stream};
use keelson_api::{Error, methods, pb};

use crate::failure::{FAILED, Failure, INTERRUPTED, Result, fail};
use crate::output::{Output, Progress};
use crate::process::interruption;
use crate::store::Store;

/// A snapshot is a whole number of these blocks, followed by their SHA-256.
const BLOCK_BYTES: u64 = 512;
/// The errors that are about the caller, and say nothing about how far behind the member is.
const LOGIN_ERRORS: [Error; 3] = [Error::AuthFailed, Error::UserEmpty, Error::PermissionDenied];

pub async fn run(file: &Path, request: pb::SnapshotRequest, store: &Store, out: Output) -> Result {
    let saved = tokio::select! {
        saved = store.with_explicit_timeout(save(store, file, request)) => saved,
        () = interruption()? => fail(FAILED, "interrupted; nothing was saved"),
    };
    saved.map_err(|failure| failure.with_code(INTERRUPTED))?;
    out.print_line(format!("Snapshot saved at {}", file.display()))
}

async fn save(store: &Store, path: &Path, request: pb::SnapshotRequest) -> Result {
    if store.endpoints().len() > 1 {
        let endpoints = store.endpoints().join(" ");
        return fail(FAILED, format!("snapshot must be requested to one selected node, not multiple [{endpoints}]"));
    }
    // Renaming over a device such as /dev/null would replace it.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return fail(FAILED, format!("{} is not a regular file", path.display()));
    }

    let file_failure = |error| Failure::new(FAILED, format!("{}: {error}", path.display()));
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    // Only its owner can read the temporary file, and it is removed if dropped.
    let mut file = tempfile::Builder::new()
        .prefix(".keelctl-")
        .suffix(".part")
        .tempfile_in(directory)
        .map_err(file_failure)?;

    let must_confirm_in_stream = !request.allow_stale && !confirm_by_read(store).await?;
    let mut pieces = store.client.stream(&methods::SNAPSHOT, stream::iter([request])).await?;
    let mut check = TrailerCheck::new();
    let bar = Progress::Bytes.start("Saving");
    while let Some(piece) = pieces.try_next().await? {
        if must_confirm_in_stream && !piece.confirmed {
            return fail_unconfirmed("it is a learner");
        }
        file.write_all(&piece.blob).map_err(file_failure)?;
        check.update(&piece.blob);
        bar.set_length(check.size.saturating_add(piece.remaining_bytes));
        bar.set_position(check.size);
    }
    check.finish()?;

    file.as_file().sync_all().map_err(file_failure)?;
    file.persist(path).map_err(|failed| file_failure(failed.error))?;
    File::open(directory).and_then(|directory| directory.sync_all()).map_err(file_failure)
}

/// Makes sure that the member has every acknowledged write, by a linearizable read. etcd would otherwise give a
/// snapshot however far behind the member is.
///
/// Returns false for a learner, which serves no such read. A learner of Keelson's confirms in the snapshot's stream.
async fn confirm_by_read(store: &Store) -> Result<bool> {
    let read = pb::RangeRequest { key: "health".into(), count_only: true, ..Default::default() };
    match store.call(&methods::RANGE, read).await {
        Ok(_) => Ok(true),
        Err(failure) if failure.is_from(&Error::NotForLearner) => Ok(false),
        Err(failure) if failure.unreachable || LOGIN_ERRORS.iter().any(|error| failure.is_from(error)) => Err(failure),
        Err(failure) => fail_unconfirmed(&failure.message),
    }
}

fn fail_unconfirmed<T>(cause: &str) -> Result<T> {
    let advice = "use another member, or --allow-stale if the quorum is lost";
    fail(
        FAILED,
        format!("the member cannot confirm that it has every acknowledged write ({cause}); {advice}"),
    )
}

/// Checks that a stream is whole blocks followed by their SHA-256, without knowing in advance where it ends.
struct TrailerCheck {
    digest: digest::Context,
    /// The last bytes seen, which may be the checksum. They are hashed only once more bytes follow.
    tail: Vec<u8>,
    size: u64,
}

impl TrailerCheck {
    fn new() -> Self {
        Self { digest: digest::Context::new(&SHA256), tail: Vec::new(), size: 0 }
    }

    fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.tail.extend_from_slice(bytes);
        let hashable = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.digest.update(self.tail.drain(..hashable).as_slice());
    }

    fn finish(self) -> Result {
        if self.size < BLOCK_BYTES || self.size % BLOCK_BYTES != SHA256_OUTPUT_LEN as u64 {
            return fail(FAILED, format!("sha256 checksum not found: the snapshot ended after {} bytes", self.size));
        }
        if self.digest.finish().as_ref() != self.tail {
            return fail(FAILED, "the snapshot does not match its sha256 checksum");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(stream: &[u8], piece_bytes: usize) -> Result {
        let mut check = TrailerCheck::new();
        for piece in stream.chunks(piece_bytes) {
            check.update(piece);
        }
        check.finish()
    }

    #[test]
    fn only_a_whole_snapshot_passes_however_it_is_divided() {
        let body: Vec<u8> = (0..1024).map(|index| index as u8).collect();
        let mut stream = [&body, digest::digest(&SHA256, &body).as_ref()].concat();
        for piece_bytes in [1, 31, 32, 33, 1024, 1040, 4096] {
            assert_eq!(check(&stream, piece_bytes), Ok(()));
        }
        for length in 0..stream.len() {
            assert!(check(&stream[..length], 100).is_err(), "cut at {length}");
        }
        assert!(check(digest::digest(&SHA256, &[]).as_ref(), 100).is_err());
        stream[700] ^= 1;
        assert!(check(&stream, 100).unwrap_err().message.contains("does not match"));
    }
}
