//! The first peers: the incarnations of the members that a new member has let in, before it has any records.
//!
//! A member that is stopped at that stage has a term, a vote and perhaps entries, but no [record](super::history) that
//! shows which history they belong to. So each caller's incarnation is made durable before its first message is taken.
//!
//! The list is in use only between the member's first election and its first record. Before that the member has taken
//! nothing from anyone, and afterwards the records serve instead.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use keelson_member::Published;
use keelson_raft::{MemberId, Term};
use parking_lot::Mutex;

use super::history::{Incarnations, has_records, recorded_in};

/// The list's file: pairs of little-endian `u64`s, and then a CRC-32 of them all.
const FILE: &str = "first-peers";
const NEW_FILE: &str = "first-peers.new";
/// The length of a member's ID and its incarnation.
const PAIR_BYTES: usize = 16;
/// The term of a founder's first state. Only an election that a majority has agreed to moves a member past it.
const FOUNDING_TERM: Term = Term(1);

/// The list, in memory and in the data directory.
pub(super) struct FirstPeers {
    directory: PathBuf,
    /// Holds nothing that is not durable yet.
    met: Mutex<Incarnations>,
    /// Held across a write, so that readers of `met` do not wait for the disk.
    writing: Mutex<()>,
}

pub(super) fn has_seen_election(state: &Published) -> bool {
    state.stats.term > FOUNDING_TERM
}

fn is_in_use(state: &Published) -> bool {
    has_seen_election(state) && !has_records(&recorded_in(&state.cluster))
}

impl FirstPeers {
    /// Reads the list if it is in use. Otherwise the list starts out empty, whatever the file holds.
    pub fn load(directory: &Path, state: &Published) -> Result<Self, crate::Error> {
        let path = directory.join(FILE);
        let met = if is_in_use(state) { read(&path) } else { Ok(Incarnations::new()) };
        let met = met.map_err(|cause| crate::Error::FirstPeers { path, cause })?;
        Ok(Self { directory: directory.into(), met: Mutex::new(met), writing: Mutex::default() })
    }

    /// The list, or nothing while the list is not in use.
    pub fn current(&self, state: &Published) -> Incarnations {
        if is_in_use(state) {
            self.met.lock().clone()
        } else {
            Incarnations::new()
        }
    }

    /// Adds a member and syncs the file, which blocks the calling thread.
    pub fn add(&self, member_id: MemberId, incarnation: u64) -> io::Result<()> {
        let _writing = self.writing.lock();
        let mut met = self.met.lock().clone();
        if met.insert(member_id, incarnation) != Some(incarnation) {
            write(&self.directory, &met)?;
            *self.met.lock() = met;
        }
        Ok(())
    }
}

fn read(path: &Path) -> io::Result<Incarnations> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Incarnations::new()),
        bytes => bytes?,
    };
    let (pairs, checksum) = bytes.as_chunks::<PAIR_BYTES>();
    if checksum != crc32fast::hash(pairs.as_flattened()).to_le_bytes() {
        return Err(io::Error::other("it fails its checksum"));
    }
    let mut met = Incarnations::new();
    for pair in pairs {
        let mut pair = pair.as_slice();
        let member_id = MemberId(pair.get_u64_le());
        met.insert(member_id, pair.get_u64_le());
    }
    Ok(met)
}

/// Replaces the file in one step, so that a crash leaves either the old list or the new one.
fn write(directory: &Path, met: &Incarnations) -> io::Result<()> {
    let mut bytes = Vec::new();
    for (member_id, incarnation) in met {
        bytes.put_u64_le(member_id.0);
        bytes.put_u64_le(*incarnation);
    }
    bytes.put_u32_le(crc32fast::hash(&bytes));

    let new_path = directory.join(NEW_FILE);
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&new_path)?;
    file.write_all(&bytes)?;
    file.sync_all()?;
    std::fs::rename(new_path, directory.join(FILE))?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_read_back_unless_it_is_damaged() {
        let directory = std::env::temp_dir().join(format!("keelson-first-peers-{:x}", crate::random::id()));
        std::fs::create_dir(&directory).unwrap();
        let path = directory.join(FILE);
        assert!(read(&path).unwrap().is_empty());
        let met = Incarnations::from([(MemberId(1), 11), (MemberId(2), 12)]);
        write(&directory, &met).unwrap();
        assert_eq!(read(&path).unwrap(), met);
        let bytes = std::fs::read(&path).unwrap();
        for damaged in [&bytes[1..], &bytes[PAIR_BYTES..], &[]] {
            std::fs::write(&path, damaged).unwrap();
            assert!(read(&path).is_err());
        }
        std::fs::remove_dir_all(directory).unwrap();
    }
}
