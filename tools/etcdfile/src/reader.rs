//! Reads the logical state out of a file. Opening checks all of it, so a restore learns of damage before it begins.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use crate::bolt::{Bucket, Cursor, Database};
use crate::{Error, Result, Revision, State, schema};

/// Room for some three million leases.
const MAX_STATE_BYTES: usize = 64 << 20;
/// About 75 MiB of table at its peak.
const KEYS_PER_PASS: u64 = 1_500_000;

/// What to do about the SHA-256 that ends a snapshot. Nothing else in the file protects the bytes of a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashCheck {
    Required,
    /// Also takes a copy of `member/snap/db`, which has none.
    IfPresent,
    Skip,
}

/// What `etcdutl snapshot status` prints, counted as etcd 3.5 does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// The CRC-32C of every bucket's name and records.
    pub hash: u32,
    /// Of the last record, so after a compaction it may be below [`State::revision`].
    pub revision: i64,
    /// The records of all buckets, not only keys.
    pub total_keys: u64,
    pub total_size: u64,
    /// The storage version, which etcd writes from 3.6 on.
    pub version: Option<String>,
}

type Retained<'a> = Box<dyn Iterator<Item = Result<Revision>> + 'a>;

pub struct Reader {
    database: Database,
    keys: Bucket,
    state: State,
    status: Status,
    /// How many records `keys` has, and how many of them are at or before the compacted revision.
    records: u64,
    pub(crate) compacted_records: u64,
    size: u64,
    /// The SHA-256 that ends the file, if it was checked.
    checked: Option<[u8; SHA256_OUTPUT_LEN]>,
}

impl Reader {
    pub fn open(path: &Path, hash_check: HashCheck) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Error::OtherKind("it is not a regular file"));
        }
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size == 0 {
            return Err(Error::Empty);
        }
        let database = Database::open(file, size)?;
        let checked = check_hash(database.file(), size, hash_check)?;

        let mut buckets = database.buckets()?;
        let find = |name: &str| buckets.iter().position(|bucket| bucket.0 == name.as_bytes());
        let (Some(keys), Some(_)) = (find(schema::KEY), find(schema::META)) else {
            return Err(Error::OtherKind("it is a bbolt file without etcd's buckets"));
        };
        let (mut state, version) = read_state(&database, &buckets)?;
        let mut status = Status { total_size: database.size(), version, ..Status::default() };
        let mut records = 0;
        let mut compacted_records = 0;
        let mut last = None;
        for (index, (name, bucket)) in buckets.iter().enumerate() {
            status.hash = crc32c::crc32c_append(status.hash, name);
            let mut cursor = database.cursor(bucket)?;
            while let Some(record) = cursor.next()? {
                status.hash = crc32c::crc32c_append(crc32c::crc32c_append(status.hash, &record.0), &record.1);
                status.total_keys += 1;
                if index == keys {
                    let Revision { main, sub, .. } = schema::decode_revision(&record)?;
                    // The keys rise, but a put and a deletion could still share a revision.
                    if last.replace((main, sub)) == Some((main, sub)) {
                        return Err(Error::DamagedRecord { bucket: schema::KEY });
                    }
                    status.revision = main;
                    records += 1;
                    compacted_records += u64::from(main <= state.compacted);
                }
            }
        }
        state.revision = status.revision.max(state.compacted).max(1);
        let keys = buckets.swap_remove(keys).1;
        Ok(Self { database, keys, state, status, records, compacted_records, size, checked })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    /// The SHA-256 of the file, without the copy of it that ends a snapshot.
    pub fn digest(&self) -> Result<[u8; SHA256_OUTPUT_LEN]> {
        self.checked.map_or_else(|| sha256(self.database.file(), self.size), Ok)
    }

    /// Every retained revision, in order: all from the compacted revision on, and before it only the puts that were
    /// still live at it. What an unfinished compaction has yet to remove is left out. Ends after an error.
    pub fn revisions(&self) -> Result<Retained<'_>> {
        self.retained(self.state.compacted, self.compacted_records)
    }

    /// The newest revision of each key that exists, in order.
    pub fn current(&self) -> Result<Retained<'_>> {
        self.retained(i64::MAX, self.records)
    }

    /// What a compaction leaves, given how many records are at or before its revision.
    fn retained(&self, compacted: i64, records: u64) -> Result<Retained<'_>> {
        let replaced = self.find_replaced(records, KEYS_PER_PASS)?;
        let retained = move |(index, revision): (usize, Result<Revision>)| match &revision {
            Ok(Revision { kv, .. }) if kv.key.is_empty() => None,
            Ok(old) if old.main < compacted && (old.tombstone || replaced.contains(index)) => None,
            _ => Some(revision),
        };
        Ok(Box::new(Records(Some(self.database.cursor(&self.keys)?)).enumerate().filter_map(retained)))
    }

    /// The positions, among the first `count` records, of those whose key changes again within them.
    /// To bound memory, each pass over them takes only a share of the keys, and knows each by a digest.
    pub(crate) fn find_replaced(&self, count: u64, keys_per_pass: u64) -> Result<Bits> {
        let mut replaced = Bits(vec![0; count.div_ceil(8) as usize]);
        let passes = count.div_ceil(keys_per_pass);
        for pass in 0..passes {
            let mut newest = HashMap::new();
            let records = Records(Some(self.database.cursor(&self.keys)?));
            for (index, revision) in records.take(count as usize).enumerate() {
                let digest = digest(&SHA256, &revision?.kv.key);
                let words = digest.as_ref().as_chunks().0;
                if u64::from_le_bytes(words[0]) % passes == pass
                    && let Some(earlier) = newest.insert([words[1], words[2]], index)
                {
                    replaced.insert(earlier);
                }
            }
        }
        Ok(replaced)
    }
}

fn check_hash(file: &File, size: u64, hash_check: HashCheck) -> Result<Option<[u8; SHA256_OUTPUT_LEN]>> {
    const HASH_BYTES: u64 = SHA256_OUTPUT_LEN as u64;
    match (hash_check, size % 512) {
        (HashCheck::Skip, _) | (HashCheck::IfPresent, 0) => Ok(None),
        (_, HASH_BYTES) => {
            let mut expected = [0; SHA256_OUTPUT_LEN];
            file.read_exact_at(&mut expected, size - HASH_BYTES)?;
            if sha256(file, size)? == expected {
                Ok(Some(expected))
            } else {
                Err(Error::HashMismatch)
            }
        }
        _ => Err(Error::HashMissing),
    }
}

/// Of the file's whole blocks of 512 bytes.
fn sha256(file: &File, size: u64) -> Result<[u8; SHA256_OUTPUT_LEN]> {
    Ok(crate::sha256(file, size - size % 512)?.as_ref().try_into().expect("it is a SHA-256"))
}

/// Also gives the storage version.
fn read_state(database: &Database, buckets: &[(Vec<u8>, Bucket)]) -> Result<(State, Option<String>)> {
    let mut state = State::default();
    let mut version = None;
    let mut bytes = 0;
    for name in schema::STATE_BUCKETS {
        let Some((_, bucket)) = buckets.iter().find(|bucket| bucket.0 == name.as_bytes()) else {
            continue;
        };
        let mut cursor = database.cursor(bucket)?;
        while let Some((key, value)) = cursor.next()? {
            bytes += key.len() + value.len();
            if bytes > MAX_STATE_BYTES {
                return Err(Error::TooLarge { what: "the leases, users, roles and members", limit: MAX_STATE_BYTES });
            }
            schema::decode_state(&mut state, name, &key, &value).ok_or(Error::DamagedRecord { bucket: name })?;
            if (name, &key[..]) == (schema::META, schema::STORAGE_VERSION) {
                let text = String::from_utf8_lossy(&value).into_owned();
                if !matches!(value[..], [b'3', b'.', b'4'..=b'7', b'.', ..]) {
                    return Err(Error::Version(text));
                }
                version = Some(text);
            }
        }
    }
    Ok((state, version))
}

/// Every record of the `key` bucket, up to the first error.
struct Records<'a>(Option<Cursor<'a>>);

impl Iterator for Records<'_> {
    type Item = Result<Revision>;

    fn next(&mut self) -> Option<Self::Item> {
        let revision = self.0.as_mut()?.next().transpose()?.and_then(|record| schema::decode_revision(&record));
        if revision.is_err() {
            self.0 = None;
        }
        Some(revision)
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Bits(Vec<u8>);

impl Bits {
    fn insert(&mut self, index: usize) {
        self.0[index / 8] |= 1 << (index % 8);
    }

    fn contains(&self, index: usize) -> bool {
        self.0.get(index / 8).is_some_and(|byte| byte & 1 << (index % 8) != 0)
    }
}
