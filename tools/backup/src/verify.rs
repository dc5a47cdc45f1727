//! Proves that a snapshot can be restored: restores it, opens the result as a member would, and compares the two.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{Engine, LeaseId, Options, Record, Revision, Version};
use keelson_member::state::SavedState;
use prost::Message;

use crate::error::WithPath;
use crate::restore::{Plan, restore, state_for_new_cluster};
use crate::snapshot::{Snapshot, Versions};
use crate::{Cause, Progress, Result};

/// What a snapshot that has passed holds.
pub struct Verified {
    /// The store's revision.
    pub revision: Revision,
    /// What `endpoint hashkv` gives for a Keelson member with this history.
    pub hash: u32,
    /// How many keys exist at `revision`.
    pub keys: u64,
    /// How many puts and deletions are retained, of all keys.
    pub versions: u64,
}

/// Restores the snapshot into a temporary directory inside `scratch`, checks the result, and removes it.
pub fn verify(snapshot: &Snapshot, scratch: &Path, progress: &Progress) -> Result<Verified> {
    let temporary = tempfile::Builder::new().prefix("keelctl-verify-").tempdir_in(scratch).with_path(scratch)?;
    let directory = temporary.path().join("store");
    restore(snapshot, &directory, &Plan::default(), progress)?;
    compare(snapshot, &directory, progress)
}

/// Checks that the store in `directory` holds exactly what the snapshot does.
pub(crate) fn compare(snapshot: &Snapshot, directory: &Path, progress: &Progress) -> Result<Verified> {
    let differs_in = |part| Cause::RestoreDiffers(part).at(&snapshot.path);
    let disk = Arc::new(Directory::lock(directory, WriteMethod::Pwrite)?);
    let opened = Engine::open(disk, Options::default())?.ok_or_else(|| differs_in("manifest"))?;
    let view = opened.engine.view();
    if view.revision() != snapshot.revision || view.compacted() != snapshot.compacted {
        return Err(differs_in("revision"));
    }

    let state = SavedState::decode(opened.state.clone());
    let is_state_equal =
        state.is_ok_and(|state| state == state_for_new_cluster(&snapshot.state, state.cluster.clone()));
    if !is_state_equal {
        return Err(differs_in("leases or users"));
    }

    let mut in_file = Fingerprint::default();
    snapshot.read(Versions::All, progress, |record| {
        in_file.add(&record.key, &record.value, Metadata::of_record(record));
        Ok(())
    })?;
    let mut in_store = Fingerprint::default();
    let mut keys = 0;
    for version in view.versions() {
        progress.advance(version.key().len() + version.value_len())?;
        in_store.add(version.key(), &view.value(version)?, Metadata::of_version(version));
        if version.is_current() {
            keys += 1;
        }
    }
    if in_file != in_store {
        return Err(differs_in("keys or values"));
    }

    let revision = view.revision();
    Ok(Verified { revision, hash: view.hash(revision), keys, versions: in_store.count })
}

/// A digest of a set of versions. It does not depend on their order, which differs between etcd's files and the index.
#[derive(Default, PartialEq)]
struct Fingerprint {
    count: u64,
    /// The wrapping sum of the first 128 bits of each version's SHA-256.
    sum: u128,
}

impl Fingerprint {
    fn add(&mut self, key: &[u8], value: &[u8], metadata: Metadata) {
        let mut hasher = Context::new(&SHA256);
        let Metadata { mod_revision, sub_revision, create_revision, version, lease } = metadata;
        let numbers = [mod_revision.0, sub_revision.into(), create_revision.0, version, lease.0];
        hasher.update(numbers.map(i64::to_le_bytes).as_flattened());
        hasher.update(&key.len().to_le_bytes());
        hasher.update(key);
        hasher.update(value);

        let hash = hasher.finish();
        let prefix = hash.as_ref().first_chunk().expect("a SHA-256 has more than 128 bits");
        self.sum = self.sum.wrapping_add(u128::from_le_bytes(*prefix));
        self.count += 1;
    }
}

/// All that a version has beside its key and its value.
struct Metadata {
    mod_revision: Revision,
    sub_revision: u32,
    create_revision: Revision,
    version: i64,
    lease: LeaseId,
}

impl Metadata {
    fn of_record(record: &Record) -> Self {
        let Record { mod_revision, sub_revision, create_revision, version, lease, .. } = *record;
        Self { mod_revision, sub_revision, create_revision, version, lease }
    }

    fn of_version(version: &Version) -> Self {
        Self {
            mod_revision: version.mod_revision(),
            sub_revision: version.sub_revision(),
            create_revision: version.create_revision,
            version: version.version,
            lease: version.lease,
        }
    }
}
