//! Reads the state and the changes out of a file.
//!
//! Opening a file checks all of it, so a restore learns of damage before it has written anything.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};

use crate::bolt::{Bucket, Cursor, Database, NamedBucket, Record};
use crate::checksum::{self, Sha256};
use crate::{Change, Error, HashCheck, OtherKind, Result, State, schema};

/// The limit on all that is read into a [`State`]. It has room for some three million leases.
const MAX_STATE_BYTES: usize = 64 << 20;
/// How many keys one pass of [`Reader::find_superseded`] tracks. Their table takes about 75 MiB at its peak.
const KEYS_PER_PASS: u64 = 1_500_000;

/// A file that has been checked whole.
pub struct Reader {
    database: Database,
    key_bucket: Bucket,
    state: State,
    status: Status,
    /// How many records the `key` bucket has.
    change_count: u64,
    /// How many of those records are at or before the compacted revision.
    pub(crate) compacted_change_count: u64,
    file_size: u64,
    /// The SHA-256 that ends the file, if it was checked.
    verified_hash: Option<Sha256>,
}

/// What `etcdutl snapshot status` prints, counted as etcd 3.5 does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// The CRC-32C of every bucket's name and records.
    pub hash: u32,
    /// The revision of the last record. After a compaction it may be below [`State::revision`].
    pub revision: i64,
    /// The records of all buckets, and not only of the `key` bucket.
    pub total_keys: u64,
    /// The bytes of the database's pages.
    pub total_size: u64,
    /// The storage version, which etcd writes from 3.6 on.
    pub version: Option<String>,
}

/// Changes in order of revision. The iterator ends after the first error.
type Changes<'a> = Box<dyn Iterator<Item = Result<Change>> + 'a>;

impl Reader {
    /// Opens a file, and checks its hash, every page and every record.
    pub fn open(path: &Path, hash_check: HashCheck) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Error::OtherKind(OtherKind::NotRegularFile));
        }
        let file = File::open(path)?;
        let file_size = file.metadata()?.len();
        if file_size == 0 {
            return Err(Error::Empty);
        }
        let database = Database::open(file, file_size)?;
        let verified_hash = checksum::verify(database.file(), file_size, hash_check)?;

        let mut buckets = database.buckets()?;
        let (Some(key_position), Some(_)) = (position_of(&buckets, schema::KEY), position_of(&buckets, schema::META))
        else {
            return Err(Error::OtherKind(OtherKind::MissingBuckets));
        };
        let (mut state, version) = read_state(&database, &buckets)?;
        let Scan { status, change_count, compacted_change_count } = Scan::run(&database, &buckets, state.compacted)?;
        state.revision = schema::store_revision(status.revision, state.compacted);

        Ok(Self {
            database,
            key_bucket: buckets.swap_remove(key_position).bucket,
            state,
            status: Status { version, ..status },
            change_count,
            compacted_change_count,
            file_size,
            verified_hash,
        })
    }

    /// Everything in the file but the keys.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The figures that `etcdutl snapshot status` gives for the file.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The SHA-256 of the file, without the copy of it that ends a snapshot.
    pub fn digest(&self) -> Result<Sha256> {
        match self.verified_hash {
            Some(hash) => Ok(hash),
            None => Ok(checksum::hash_database(self.database.file(), self.file_size)?),
        }
    }

    /// Every retained change, in order: all from the compacted revision on, and before that only the puts that were
    /// still current at the compacted revision. Records that an unfinished compaction has yet to remove are left out.
    pub fn changes(&self) -> Result<Changes<'_>> {
        self.retained(self.state.compacted, self.compacted_change_count)
    }

    /// The newest change of each key that exists, in order of revision.
    pub fn current(&self) -> Result<Changes<'_>> {
        self.retained(i64::MAX, self.change_count)
    }

    /// What a compaction to `compacted` leaves, given how many records are at or before that revision.
    fn retained(&self, compacted: i64, compacted_count: u64) -> Result<Changes<'_>> {
        let superseded = self.find_superseded(compacted_count, KEYS_PER_PASS)?;
        let retained = self.all_changes()?.enumerate().filter_map(move |(position, result)| {
            let Ok(change) = &result else { return Some(result) };
            let only_carries_revision = change.kv.key.is_empty();
            let is_compacted = change.main < compacted && (change.tombstone || superseded.contains(position));
            if only_carries_revision || is_compacted {
                None
            } else {
                Some(result)
            }
        });
        Ok(Box::new(retained))
    }

    /// The positions, among the first `count` records, of those whose key changes again within those records.
    ///
    /// To bound memory, the keys are divided among several passes, and each key is known by a digest.
    pub(crate) fn find_superseded(&self, count: u64, keys_per_pass: u64) -> Result<BitSet> {
        let mut superseded = BitSet::with_capacity(count);
        let pass_count = count.div_ceil(keys_per_pass);
        for pass in 0..pass_count {
            let mut newest_positions = HashMap::new();
            for (position, change) in self.all_changes()?.take(count as usize).enumerate() {
                let key_digest = digest(&SHA256, &change?.kv.key);
                let (words, _) = key_digest.as_ref().as_chunks::<8>();
                let key_pass = u64::from_le_bytes(words[0]) % pass_count;
                let key_id = [words[1], words[2]];
                if key_pass == pass
                    && let Some(earlier) = newest_positions.insert(key_id, position)
                {
                    superseded.insert(earlier);
                }
            }
        }
        Ok(superseded)
    }

    fn all_changes(&self) -> Result<AllChanges<'_>> {
        Ok(AllChanges { cursor: Some(self.database.cursor(&self.key_bucket)?) })
    }
}

fn position_of(buckets: &[NamedBucket], name: &str) -> Option<usize> {
    buckets.iter().position(|bucket| bucket.name == name.as_bytes())
}

/// Returns the state, whose revision is still to be set, and the storage version if the file has one.
fn read_state(database: &Database, buckets: &[NamedBucket]) -> Result<(State, Option<String>)> {
    let mut state = State::default();
    let mut version = None;
    let mut total_bytes = 0;
    for name in schema::STATE_BUCKETS {
        let Some(position) = position_of(buckets, name) else { continue };
        let mut cursor = database.cursor(&buckets[position].bucket)?;
        while let Some(Record { key, value }) = cursor.next()? {
            total_bytes += key.len() + value.len();
            if total_bytes > MAX_STATE_BYTES {
                return Err(Error::TooLarge { what: "the leases, users, roles and members", limit: MAX_STATE_BYTES });
            }
            schema::decode_state(&mut state, name, &key, &value).ok_or(Error::DamagedRecord { bucket: name })?;
            if name == schema::META && key == schema::STORAGE_VERSION {
                version = Some(schema::decode_storage_version(&value)?);
            }
        }
    }
    Ok((state, version))
}

/// What one walk over every record of every bucket finds.
#[derive(Default)]
struct Scan {
    status: Status,
    change_count: u64,
    compacted_change_count: u64,
}

impl Scan {
    fn run(database: &Database, buckets: &[NamedBucket], compacted: i64) -> Result<Self> {
        let mut scan = Self::default();
        scan.status.total_size = database.size();
        let mut previous_revision = None;
        for NamedBucket { name, bucket } in buckets {
            scan.add_to_hash(name);
            let holds_changes = name == schema::KEY.as_bytes();
            let mut cursor = database.cursor(bucket)?;
            while let Some(record) = cursor.next()? {
                scan.add_to_hash(&record.key);
                scan.add_to_hash(&record.value);
                scan.status.total_keys += 1;
                if !holds_changes {
                    continue;
                }

                let Change { main, sub, .. } = schema::decode_change(&record)?;
                // The cursor has checked that the keys rise, but a put and a deletion could still share a revision.
                if previous_revision == Some((main, sub)) {
                    return Err(Error::DamagedRecord { bucket: schema::KEY });
                }
                previous_revision = Some((main, sub));
                scan.status.revision = main;
                scan.change_count += 1;
                if main <= compacted {
                    scan.compacted_change_count += 1;
                }
            }
        }
        Ok(scan)
    }

    fn add_to_hash(&mut self, bytes: &[u8]) {
        self.status.hash = crc32c::crc32c_append(self.status.hash, bytes);
    }
}

/// Every record of the `key` bucket, up to the first error.
struct AllChanges<'a> {
    /// `None` after an error.
    cursor: Option<Cursor<'a>>,
}

impl Iterator for AllChanges<'_> {
    type Item = Result<Change>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = self.cursor.as_mut()?.next().transpose()?;
        let change = record.and_then(|record| schema::decode_change(&record));
        if change.is_err() {
            self.cursor = None;
        }
        Some(change)
    }
}

/// A set of positions, at one bit each.
#[derive(Debug, PartialEq)]
pub(crate) struct BitSet(Vec<u8>);

impl BitSet {
    /// An empty set that can hold the positions below `capacity`.
    fn with_capacity(capacity: u64) -> Self {
        Self(vec![0; capacity.div_ceil(8) as usize])
    }

    fn insert(&mut self, position: usize) {
        self.0[position / 8] |= 1 << (position % 8);
    }

    fn contains(&self, position: usize) -> bool {
        self.0.get(position / 8).is_some_and(|byte| byte & (1 << (position % 8)) != 0)
    }
}
