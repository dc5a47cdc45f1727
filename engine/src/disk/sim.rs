//! A disk in memory that does the worst that `docs/internals/format.md` allows a real one.
//!
//! When power is cut, each sector written since its file's last sync survives or not by chance, and so does each
//! change to the directory since its last sync. A failed sync forgets that its sectors were dirty, as Linux does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::{Disk, File, Mapping};

const SECTOR: usize = 512;

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl Contents {
    fn persist(&mut self, sector: usize) {
        let range = sector * SECTOR..((sector + 1) * SECTOR).min(self.durable.len());
        if let Some(durable) = self.durable.get_mut(range.clone()) {
            durable.copy_from_slice(&self.cached[range]);
        }
    }
}

type Inode = Arc<Mutex<Contents>>;
type Names = BTreeMap<String, Inode>;

/// One change to the directory, which is atomic.
struct NameChange {
    removed: Option<String>,
    added: Option<(String, Inode)>,
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        names.extend(self.added.clone());
    }
}

struct State {
    random: fastrand::Rng,
    names: Names,
    durable_names: Names,
    unsynced: Vec<NameChange>,
    capacity: u64,
    operations: u64,
    /// Every operation from this one on fails, as if the process had died.
    dies_at: u64,
    fail_next_sync: bool,
}

impl State {
    fn change(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    fn available(&self) -> u64 {
        self.capacity
            .saturating_sub(self.names.values().map(|inode| inode.lock().cached.len() as u64).sum())
    }

    fn sync_outcome(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.fail_next_sync) {
            Err(io::Error::other("simulated failed sync"))
        } else {
            Ok(())
        }
    }
}

/// Clones share one disk.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            names: Names::new(),
            durable_names: Names::new(),
            unsynced: Vec::new(),
            capacity: u64::MAX,
            operations: 0,
            dies_at: u64::MAX,
            fail_next_sync: false,
        })))
    }

    /// How many operations have changed or synced something.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// Lets this many more operations succeed, and none after them until `restart` or `cut_power`.
    pub fn die_after(&self, operations: u64) {
        let mut state = self.0.lock();
        state.dies_at = state.operations + operations;
    }

    pub fn fail_next_sync(&self) {
        self.0.lock().fail_next_sync = true;
    }

    /// Leaves room for this many more bytes.
    pub fn set_available(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.capacity = u64::MAX;
        state.capacity = (u64::MAX - state.available()).saturating_add(bytes);
    }

    /// The process was killed: what it wrote is still in the cache, synced or not.
    pub fn restart(&self) {
        let mut state = self.0.lock();
        (state.dies_at, state.fail_next_sync) = (u64::MAX, false);
    }

    pub fn cut_power(&self) {
        self.restart();
        let state = &mut *self.0.lock();
        // Out of four: sometimes nothing survives, and sometimes everything.
        let odds = state.random.u8(0..=4);
        for change in state.unsynced.drain(..) {
            if state.random.u8(..4) < odds {
                change.apply(&mut state.durable_names);
            }
        }
        for inode in state.durable_names.values_mut() {
            let mut old = inode.lock();
            let mut left = Contents {
                cached: old.cached.clone(),
                durable: std::mem::take(&mut old.durable),
                ..Contents::default()
            };
            if state.random.u8(..4) < odds {
                left.durable.resize(left.cached.len(), 0);
            }
            old.dirty
                .iter()
                .filter(|_| state.random.u8(..4) < odds)
                .for_each(|&sector| left.persist(sector));
            // A rename that survived alone can leave two names for one file.
            old.durable = left.durable.clone();
            left.cached = left.durable.clone();
            drop(old);
            *inode = Arc::new(Mutex::new(left));
        }
        state.names = state.durable_names.clone();
    }

    /// Each file's name and size.
    pub fn files(&self) -> Vec<(String, usize)> {
        self.0
            .lock()
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), inode.lock().cached.len()))
            .collect()
    }

    /// Changes a file behind the engine's back.
    pub fn damage(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = self.0.lock();
        let contents = &mut *state.names[name].lock();
        change(&mut contents.cached);
        contents.durable = contents.cached.clone();
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if state.operations >= state.dies_at {
            return Err(io::Error::other("simulated crash"));
        }
        state.operations += 1;
        Ok(state)
    }

    fn inode(state: &State, name: &str) -> io::Result<Inode> {
        state.names.get(name).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("sim")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.operate()?;
        if state.names.contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let inode = Inode::default();
        state.change(NameChange { removed: None, added: Some((name.into(), inode.clone())) });
        Ok(Box::new(SimFile { disk: self.clone(), inode }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(SimFile { disk: self.clone(), inode: Self::inode(&self.0.lock(), name)? }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        let inode = Self::inode(&state, from)?;
        state.change(NameChange { removed: Some(from.into()), added: Some((to.into(), inode)) });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        Self::inode(&self.0.lock(), name)?;
        self.operate()?.change(NameChange { removed: Some(name.into()), added: None });
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.operate()?;
        state.sync_outcome()?;
        state.unsynced.clear();
        state.durable_names = state.names.clone();
        Ok(())
    }

    fn available_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().available())
    }
}

struct SimFile {
    disk: SimDisk,
    inode: Inode,
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.lock().cached.len() as u64)
    }

    fn allocate(&mut self, range: Range<u64>) -> io::Result<()> {
        let state = self.disk.operate()?;
        let size = self.size()?;
        if range.end > size {
            if range.end - size > state.available() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.inode.lock().cached.resize(range.end as usize, 0);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // A write that does not fit takes what room there is.
        let room = self.disk.available_bytes()?.saturating_add(self.size()?).saturating_sub(offset);
        let fits = &bytes[..room.min(bytes.len() as u64) as usize];
        let start = offset as usize;
        let end = offset as usize + fits.len();
        self.allocate(offset..end as u64)?;
        let mut contents = self.inode.lock();
        contents.cached[start..end].copy_from_slice(fits);
        contents.dirty.extend(start / SECTOR..end.div_ceil(SECTOR));
        if fits.len() < bytes.len() {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        let outcome = self.disk.operate()?.sync_outcome();
        let contents = &mut *self.inode.lock();
        let dirty = std::mem::take(&mut contents.dirty);
        outcome?;
        contents.durable.resize(contents.cached.len(), 0);
        dirty.into_iter().for_each(|sector| contents.persist(sector));
        Ok(())
    }

    fn map(&self, _: usize, _: &Path) -> io::Result<Arc<dyn Mapping>> {
        Ok(self.inode.clone())
    }
}

impl Mapping for Mutex<Contents> {
    fn read(&self, range: Range<usize>) -> Option<Bytes> {
        self.lock().cached.get(range).map(Bytes::copy_from_slice)
    }
}
