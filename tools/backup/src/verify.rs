//! Proves that a snapshot can be restored: restores it, opens the result as a member would, and compares the two.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{Engine, Options, Record, Revision};
use keelson_member::state::SavedState;
use prost::Message;

use crate::restore::{Plan, carried_over, restore};
use crate::snapshot::{Snapshot, Versions};
use crate::{Progress, Result, failed, unusable};

pub struct Verified {
    pub revision: Revision,
    /// What `endpoint hashkv` gives for a Keelson member with this history.
    pub hash: u32,
    pub keys: u64,
    pub versions: u64,
}

/// Works in a directory of its own inside `scratch`, which it removes.
pub fn verify(snapshot: &Snapshot, scratch: &Path, progress: &Progress) -> Result<Verified> {
    let holder = tempfile::Builder::new()
        .prefix("keelctl-verify-")
        .tempdir_in(scratch)
        .map_err(failed(scratch))?;
    let directory = holder.path().join("store");
    restore(snapshot, &directory, &Plan::default(), progress)?;
    compare(snapshot, &directory, progress)
}

pub(crate) fn compare(snapshot: &Snapshot, directory: &Path, progress: &Progress) -> Result<Verified> {
    let differs = |what| unusable(&snapshot.path, format!("the restored store differs from the file in its {what}"));
    let disk = Arc::new(Directory::lock(directory, WriteMethod::Pwrite)?);
    let opened = Engine::open(disk, Options::default())?.ok_or_else(|| differs("manifest"))?;
    let view = opened.engine.view();
    if (view.revision(), view.compacted()) != (snapshot.revision, snapshot.compacted) {
        return Err(differs("revision"));
    }
    let state = SavedState::decode(opened.state.clone());
    if !state.is_ok_and(|state| state == carried_over(&snapshot.state, state.cluster.clone())) {
        return Err(differs("leases or users"));
    }

    let mut in_file = Fingerprint::default();
    let mut in_store = Fingerprint::default();
    let mut keys = 0;
    snapshot.read(Versions::All, progress, |record| {
        let Record { mod_revision, sub_revision, create_revision, version, lease, .. } = *record;
        in_file.add(
            &record.key,
            &record.value,
            [mod_revision.0, sub_revision.into(), create_revision.0, version, lease.0],
        );
        Ok(())
    })?;
    for each in view.versions() {
        progress.advance(each.key().len() + each.value_len())?;
        let numbers =
            [each.mod_revision().0, each.sub_revision().into(), each.create_revision.0, each.version, each.lease.0];
        in_store.add(each.key(), &view.value(each)?, numbers);
        keys += u64::from(each.is_current());
    }
    if in_file != in_store {
        return Err(differs("keys or values"));
    }
    Ok(Verified {
        revision: view.revision(),
        hash: view.hash(view.revision()),
        keys,
        versions: in_store.count,
    })
}

/// Of a set of versions, whatever their order.
#[derive(Default, PartialEq)]
struct Fingerprint {
    count: u64,
    sum: u128,
}

impl Fingerprint {
    fn add(&mut self, key: &[u8], value: &[u8], numbers: [i64; 5]) {
        let mut context = Context::new(&SHA256);
        context.update(numbers.map(i64::to_le_bytes).as_flattened());
        [&key.len().to_le_bytes(), key, value].iter().for_each(|part| context.update(part));
        self.sum = self.sum.wrapping_add(u128::from_le_bytes(context.finish().as_ref().as_chunks().0[0]));
        self.count += 1;
    }
}
