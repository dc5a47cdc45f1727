//! Keelson's own snapshot file: the engine's stream, zeros up to a multiple of 512 bytes, and the SHA-256 of all that.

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

use crate::snapshot::{Digest, Versions};
use crate::{Result, failed, unusable};

const ALIGNMENT: u64 = 512;

pub fn describe(file: &File, path: &Path) -> Result<(SnapshotMeta, SavedState)> {
    let meta = SnapshotReader::new(Hashed::new(file)).map_err(|error| unusable(path, error))?.meta().clone();
    let state = SavedState::decode(meta.state.clone());
    Ok((meta, state.map_err(|_| unusable(path, "the file is damaged: its leases and users make no sense"))?))
}

pub fn read(
    file: &File,
    path: &Path,
    hash_check: HashCheck,
    versions: Versions,
    mut each: impl FnMut(&Record) -> Result,
) -> Result<Digest> {
    let mut input = Hashed::new(file);
    let refused = |error| unusable(path, error);
    let mut stream = SnapshotReader::new(&mut input).map_err(refused)?;
    let mut last_key = Bytes::new();
    while let Some(record) = stream.next_record().map_err(refused)? {
        // Each key's newest version comes first.
        if versions == Versions::All || (record.key != last_key && record.version > 0) {
            each(&record)?;
        }
        last_key = record.key;
    }

    let end = input.offset.next_multiple_of(ALIGNMENT);
    let padding = end - input.offset;
    io::copy(&mut (&mut input).take(padding), &mut io::sink()).map_err(failed(path))?;
    let digest = input.digest.finish().as_ref().try_into().expect("it is a SHA-256");
    if hash_check == HashCheck::Skip {
        return Ok(digest);
    }
    let size = file.metadata().map_err(failed(path))?.len();
    let needed = end + SHA256_OUTPUT_LEN as u64;
    if size != needed {
        let problem = if size < needed { "is cut short" } else { "goes on after its end" };
        return Err(unusable(path, format!("the file {problem}: it has {size} bytes, and should have {needed}")));
    }
    let mut stored = Digest::default();
    file.read_exact_at(&mut stored, end).map_err(failed(path))?;
    if stored != digest {
        return Err(unusable(path, keelson_etcdfile::Error::HashMismatch));
    }
    Ok(digest)
}

/// Reads a file from its start, and hashes what it gives.
struct Hashed<'a> {
    file: &'a File,
    offset: u64,
    digest: Context,
}

impl<'a> Hashed<'a> {
    fn new(file: &'a File) -> Self {
        Self { file, offset: 0, digest: Context::new(&SHA256) }
    }
}

impl Read for Hashed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.digest.update(&buffer[..length]);
        self.offset += length as u64;
        Ok(length)
    }
}
