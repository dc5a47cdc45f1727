//! The directories of the members that a new member has let in, before it has applied any announcement.
//!
//! A member that is stopped just then has a term, a vote and perhaps entries, yet no record that shows whose they are.
//! So each caller's incarnation is made durable before its first message is taken. The list counts only between the
//! member's first election and its first record: before that it has taken nothing, and afterwards the records tell.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use keelson_member::Published;
use keelson_raft::{MemberId, Term};
use parking_lot::Mutex;

use super::history::{Incarnations, has_records, recorded_in};

const FILE: &str = "first-peers";
const NEW_FILE: &str = "first-peers.new";
/// A member's id and its incarnation.
const PAIR_BYTES: usize = 16;
/// The term of a founder's first state. Only an election that a majority has agreed to moves a member past it.
const FOUNDING_TERM: Term = Term(1);

pub(super) struct FirstPeers {
    directory: PathBuf,
    /// Never ahead of the file.
    met: Mutex<Incarnations>,
    /// Held across a write, so that readers of `met` do not wait for the disk.
    writing: Mutex<()>,
}

pub(super) fn has_seen_election(state: &Published) -> bool {
    state.stats.term > FOUNDING_TERM
}

fn counts(state: &Published) -> bool {
    has_seen_election(state) && !has_records(&recorded_in(&state.cluster))
}

impl FirstPeers {
    pub fn load(directory: &Path, state: &Published) -> Result<Self, crate::Error> {
        let path = directory.join(FILE);
        let met = if counts(state) { read(&path) } else { Ok(Incarnations::new()) };
        let met = met.map_err(|cause| crate::Error::Cluster(format!("cannot read {}: {cause}", path.display())))?;
        Ok(Self { directory: directory.into(), met: Mutex::new(met), writing: Mutex::default() })
    }

    /// Empty while the list does not count.
    pub fn current(&self, state: &Published) -> Incarnations {
        if counts(state) {
            self.met.lock().clone()
        } else {
            Incarnations::new()
        }
    }

    /// Waits for the disk.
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
    let (pairs, crc) = bytes.as_chunks::<PAIR_BYTES>();
    if crc != crc32fast::hash(pairs.as_flattened()).to_le_bytes() {
        return Err(io::Error::other("it fails its checksum"));
    }
    Ok(pairs
        .iter()
        .map(|pair| pair.as_slice())
        .map(|mut pair| (MemberId(pair.get_u64_le()), pair.get_u64_le()))
        .collect())
}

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
        let directory = std::env::temp_dir().join(format!("keelson-first-peers-{:x}", crate::random_id()));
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
