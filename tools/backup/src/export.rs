//! Turns a snapshot of Keelson's into one that `etcdutl snapshot restore` accepts.
//!
//! Keelson's snapshot is in order of key, and etcd's is in order of revision. The values may not fit in memory. So all
//! versions are first copied to a *spool*, a temporary file with no name, and only their positions in it are sorted.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_engine::Revision;
use keelson_etcdfile::{Change, Writer};
use prost::Message;

use crate::error::WithPath;
use crate::snapshot::{Snapshot, Versions};
use crate::{Cause, Progress, Result, directory_of, etcd};

const SPOOL_BUFFER_BYTES: usize = 1 << 20;

/// Writes the snapshot to `output` in etcd's format. Nothing may exist at `output`, and nothing does after a failure.
pub fn export(snapshot: &Snapshot, output: &Path, progress: &Progress) -> Result {
    if snapshot.is_etcd() {
        return Err(Cause::AlreadyEtcd.at(&snapshot.path));
    }
    let mut writer = Writer::create(output).with_path(output)?;
    let spool = tempfile::tempfile_in(directory_of(output)).with_path(output)?;

    let mut spooled_versions = fill_spool(snapshot, &spool, output, progress)?;
    spooled_versions.sort_unstable();
    for spooled in spooled_versions {
        let change = spooled.read(&spool).with_path(output)?;
        progress.advance(change.kv.key.len() + change.kv.value.len())?;
        writer.push(&change).with_path(output)?;
    }

    let state = etcd::export_state(snapshot.revision, snapshot.compacted, &snapshot.state);
    writer.finish(&state).with_path(output)
}

/// Copies every version to the spool. An error in writing is reported for `output`, whose disk the spool is on.
fn fill_spool(snapshot: &Snapshot, spool: &File, output: &Path, progress: &Progress) -> Result<Vec<SpooledVersion>> {
    let mut spool = BufWriter::with_capacity(SPOOL_BUFFER_BYTES, spool);
    let mut spooled_versions = Vec::new();
    let mut offset = 0;
    snapshot.read(Versions::All, progress, |record| {
        let bytes = etcd::export_key_value(record).encode_to_vec();
        spooled_versions.push(SpooledVersion {
            revision: record.mod_revision,
            sub_revision: record.sub_revision,
            offset,
            length: bytes.len() as u32,
        });
        offset += bytes.len() as u64;
        spool.write_all(&bytes).with_path(output)
    })?;
    spool.flush().with_path(output)?;
    Ok(spooled_versions)
}

/// Where a version's encoded `KeyValue` is in the spool. These sort in the order of etcd's file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SpooledVersion {
    revision: Revision,
    sub_revision: u32,
    offset: u64,
    length: u32,
}

impl SpooledVersion {
    fn read(&self, spool: &File) -> Result<Change, Cause> {
        let mut bytes = vec![0; self.length as usize];
        spool.read_exact_at(&mut bytes, self.offset)?;
        let kv = KeyValue::decode(Bytes::from(bytes))?;
        Ok(Change { main: self.revision.0, sub: self.sub_revision.into(), tombstone: kv.version == 0, kv })
    }
}
