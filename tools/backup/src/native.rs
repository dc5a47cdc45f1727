//! Reads Keelson's own snapshot file.
//!
//! The file is the engine's stream, then zeros up to a multiple of 512 bytes, and then the SHA-256 of all that. etcd's
//! snapshots end in the same way.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use bytes::Bytes;
use keelson_engine::{Record, SnapshotMeta, SnapshotReader};
use keelson_etcdfile::HashCheck;
use keelson_member::state::SavedState;
use prost::Message;

use crate::error::WithPath;
use crate::snapshot::{Digest, Versions};
use crate::{Cause, Result};

const BLOCK_BYTES: u64 = 512;

/// Reads only the start of the file, which describes everything but the keys.
pub(crate) fn read_head(file: &File) -> Result<(SnapshotMeta, SavedState), Cause> {
    let meta = SnapshotReader::new(HashingReader::new(file))?.meta().clone();
    let state = SavedState::decode(meta.state.clone()).map_err(|_| Cause::MalformedState)?;
    Ok((meta, state))
}

/// Reads the whole file, calls `visit` for the chosen versions, and then checks the hash.
pub(crate) fn read_versions(
    file: &File,
    path: &Path,
    hash_check: HashCheck,
    versions: Versions,
    mut visit: impl FnMut(&Record) -> Result,
) -> Result<Digest> {
    let mut input = HashingReader::new(file);
    let mut stream = SnapshotReader::new(&mut input).with_path(path)?;
    let mut previous_key = Bytes::new();
    while let Some(record) = stream.next_record().with_path(path)? {
        // Each key's newest version comes first, and a deletion has version 0.
        if versions == Versions::All || (record.key != previous_key && record.version > 0) {
            visit(&record)?;
        }
        previous_key = record.key;
    }

    let hash_offset = input.offset.next_multiple_of(BLOCK_BYTES);
    let digest = input.finish_at(hash_offset).with_path(path)?;
    if hash_check != HashCheck::Skip {
        check_stored_hash(file, hash_offset, &digest).with_path(path)?;
    }
    Ok(digest)
}

/// Checks that `digest` is at `hash_offset`, and that the file ends with it.
fn check_stored_hash(file: &File, hash_offset: u64, digest: &Digest) -> Result<(), Cause> {
    let size = file.metadata()?.len();
    let expected = hash_offset + SHA256_OUTPUT_LEN as u64;
    if size < expected {
        return Err(Cause::CutShort { size, expected });
    }
    if size > expected {
        return Err(Cause::TrailingBytes { size, expected });
    }

    let mut stored = Digest::default();
    file.read_exact_at(&mut stored, hash_offset)?;
    if stored == *digest { Ok(()) } else { Err(Cause::HashMismatch) }
}

/// Reads a file from its start, and hashes what it reads. It does not move the file's own position.
struct HashingReader<'a> {
    file: &'a File,
    offset: u64,
    hasher: Context,
}

impl<'a> HashingReader<'a> {
    fn new(file: &'a File) -> Self {
        Self { file, offset: 0, hasher: Context::new(&SHA256) }
    }

    /// Reads on to offset `end`, or to the end of the file if that comes first. Returns the hash of all that was read.
    fn finish_at(mut self, end: u64) -> io::Result<Digest> {
        let remaining = end - self.offset;
        io::copy(&mut self.by_ref().take(remaining), &mut io::sink())?;
        Ok(self.hasher.finish().as_ref().try_into().expect("a SHA-256 has 32 bytes"))
    }
}

impl Read for HashingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.hasher.update(&buffer[..length]);
        self.offset += length as u64;
        Ok(length)
    }
}
