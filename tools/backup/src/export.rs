//! Turns a snapshot of Keelson's into one that `etcdutl snapshot restore` accepts.
//!
//! Ours is in order of key, and etcd's in order of revision. So the versions wait in a file with no name, and only
//! their places in it are sorted in memory.

use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use keelson_api::mvcc::KeyValue;
use keelson_etcdfile::{Change, Writer};
use prost::Message;

use crate::snapshot::{Snapshot, Versions};
use crate::{Progress, Result, etcd, failed, parent, unusable};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    main: i64,
    sub: u32,
    offset: u64,
    length: u32,
}

/// Nothing may exist at `out`, and nothing does unless this succeeds.
pub fn export(snapshot: &Snapshot, out: &Path, progress: &Progress) -> Result {
    if snapshot.is_etcd() {
        return Err(unusable(&snapshot.path, "it is a snapshot of etcd already"));
    }
    let refused = |error| unusable(out, error);
    let mut writer = Writer::create(out).map_err(refused)?;
    let waiting = tempfile::tempfile_in(parent(out)).map_err(failed(out))?;

    let mut spool = BufWriter::with_capacity(1 << 20, &waiting);
    let mut places = Vec::new();
    let mut offset = 0;
    snapshot.read(Versions::All, progress, |record| {
        let bytes = etcd::key_value(record).encode_to_vec();
        places.push(Place {
            main: record.mod_revision.0,
            sub: record.sub_revision,
            offset,
            length: bytes.len() as u32,
        });
        offset += bytes.len() as u64;
        spool.write_all(&bytes).map_err(failed(out))
    })?;
    spool.flush().map_err(failed(out))?;

    places.sort_unstable();
    for Place { main, sub, offset, length } in places {
        let mut bytes = vec![0; length as usize];
        waiting.read_exact_at(&mut bytes, offset).map_err(failed(out))?;
        let kv = KeyValue::decode(Bytes::from(bytes)).map_err(|error| unusable(out, error))?;
        progress.advance(kv.key.len() + kv.value.len())?;
        writer
            .push(&Change { main, sub: sub.into(), tombstone: kv.version == 0, kv })
            .map_err(refused)?;
    }
    writer
        .finish(&etcd::state(snapshot.revision, snapshot.compacted, &snapshot.state))
        .map_err(refused)
}
