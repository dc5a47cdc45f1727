//! A disk in memory that does the worst that `docs/internals/format.md` allows a real one.
//!
//! Each file, and the directory, has two states: what the page cache shows, and what is durable. When the power is cut,
//! each sector written since its file's last sync survives or not by chance, and so does each change to the directory
//! since its last sync. A failed sync forgets that its sectors were dirty, as Linux does.
//!
//! All chance comes from one seed, so the same calls give the same disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::{Disk, File, Mapping};

const SECTOR_BYTES: usize = 512;

/// A simulated directory, with controls for its faults. Clones share one disk.
#[derive(Clone)]
pub struct SimDisk {
    state: Arc<Mutex<State>>,
}

struct State {
    random: fastrand::Rng,
    /// The directory as a process sees it.
    names: Names,
    /// The directory as of its last sync, and the changes to it since.
    durable_names: Names,
    unsynced_changes: Vec<NameChange>,
    /// The most bytes that all files together may hold.
    capacity: u64,
    /// How many operations have changed or synced something.
    operation_count: u64,
    /// Once `operation_count` reaches this, every operation fails, as if the process had died.
    operation_limit: u64,
    fail_next_sync: bool,
}

type Names = BTreeMap<String, Inode>;
type Inode = Arc<Mutex<Contents>>;

/// The bytes of one file.
#[derive(Default)]
struct Contents {
    /// What a process reads.
    cached: Vec<u8>,
    /// What a power cut is sure to leave.
    durable: Vec<u8>,
    /// The numbers of the sectors that were written since the last sync.
    dirty_sectors: BTreeSet<usize>,
}

/// One change to the directory. It is atomic, even if it is a rename and so has both parts.
struct NameChange {
    removed: Option<String>,
    added: Option<(String, Inode)>,
}

impl SimDisk {
    /// An empty disk without a limit on its size. `seed` decides what power cuts leave.
    pub fn new(seed: u64) -> Self {
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            names: Names::new(),
            durable_names: Names::new(),
            unsynced_changes: Vec::new(),
            capacity: u64::MAX,
            operation_count: 0,
            operation_limit: u64::MAX,
            fail_next_sync: false,
        };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    /// How many operations have changed or synced something. Reads do not count.
    pub fn operations(&self) -> u64 {
        self.state.lock().operation_count
    }

    /// Lets this many more operations succeed, and none after them until [`Self::restart`] or [`Self::cut_power`].
    pub fn die_after(&self, operations: u64) {
        let mut state = self.state.lock();
        state.operation_limit = state.operation_count + operations;
    }

    /// Makes the next sync fail, whether it is of a file or of the directory.
    pub fn fail_next_sync(&self) {
        self.state.lock().fail_next_sync = true;
    }

    /// Leaves room for this many more bytes.
    pub fn set_available(&self, bytes: u64) {
        let mut state = self.state.lock();
        state.capacity = state.used_bytes().saturating_add(bytes);
    }

    /// Starts again as after a kill: what the process wrote is still in the cache, synced or not. Faults that were
    /// arranged and have not happened are called off.
    pub fn restart(&self) {
        let mut state = self.state.lock();
        state.operation_limit = u64::MAX;
        state.fail_next_sync = false;
    }

    /// Starts again as after a power cut: of all that was not synced, a random part is lost.
    pub fn cut_power(&self) {
        self.restart();
        let state = &mut *self.state.lock();
        // Each cut has its own odds, so that sometimes nothing survives, and sometimes everything.
        let quarters = state.random.u8(0..=4);
        let mut survives = || state.random.u8(..4) < quarters;

        for change in state.unsynced_changes.drain(..) {
            if survives() {
                change.apply(&mut state.durable_names);
            }
        }
        // Each file gets a new inode, so that the dead process's handles cannot reach it.
        for inode in state.durable_names.values_mut() {
            let contents = inode.lock().after_power_cut(&mut survives);
            *inode = Arc::new(Mutex::new(contents));
        }
        state.names = state.durable_names.clone();
    }

    /// Each file's name and size, in order of name.
    pub fn files(&self) -> Vec<(String, usize)> {
        let state = self.state.lock();
        state.names.iter().map(|(name, inode)| (name.clone(), inode.lock().cached.len())).collect()
    }

    /// Changes an existing file behind the engine's back, durably.
    pub fn damage(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = self.state.lock();
        let contents = &mut *state.names[name].lock();
        change(&mut contents.cached);
        contents.durable = contents.cached.clone();
    }

    /// Counts one operation that changes or syncs something, unless the process is dead by now.
    fn begin_operation(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        if state.operation_count >= state.operation_limit {
            return Err(io::Error::other("simulated crash"));
        }
        state.operation_count += 1;
        Ok(state)
    }
}

impl State {
    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| inode.lock().cached.len() as u64).sum()
    }

    fn available_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes())
    }

    /// The result for a sync that is happening now.
    fn take_sync_result(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.fail_next_sync) {
            return Err(io::Error::other("simulated failed sync"));
        }
        Ok(())
    }
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        if let Some((name, inode)) = &self.added {
            names.insert(name.clone(), inode.clone());
        }
    }
}

impl Contents {
    /// What is left of the file. `survives` is asked about its growth, and then about each dirty sector.
    fn after_power_cut(&mut self, mut survives: impl FnMut() -> bool) -> Self {
        // This changes `self` too. A rename that survived alone can leave two names for one file, and the second must
        // keep at least what the first has.
        if survives() {
            self.durable.resize(self.cached.len(), 0);
        }
        for &sector in &self.dirty_sectors {
            if survives() {
                persist_sector(&self.cached, &mut self.durable, sector);
            }
        }
        Self {
            cached: self.durable.clone(),
            durable: self.durable.clone(),
            dirty_sectors: BTreeSet::new(),
        }
    }
}

/// Makes one sector durable, as far as it lies within the file's durable length.
fn persist_sector(cached: &[u8], durable: &mut [u8], sector: usize) {
    let start = sector * SECTOR_BYTES;
    let end = durable.len().min(start + SECTOR_BYTES);
    if start <= end {
        durable[start..end].copy_from_slice(&cached[start..end]);
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("sim")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state.lock().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.begin_operation()?;
        if state.names.contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let inode = Inode::default();
        state.change_names(NameChange { removed: None, added: Some((name.into(), inode.clone())) });
        Ok(Box::new(SimFile { disk: self.clone(), inode }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let inode = self.state.lock().inode(name)?;
        Ok(Box::new(SimFile { disk: self.clone(), inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.begin_operation()?;
        let inode = state.inode(from)?;
        state.change_names(NameChange { removed: Some(from.into()), added: Some((to.into(), inode)) });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        // Removing a file that is not there changes nothing, so it does not count as an operation.
        self.state.lock().inode(name)?;
        let mut state = self.begin_operation()?;
        state.change_names(NameChange { removed: Some(name.into()), added: None });
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.begin_operation()?;
        state.take_sync_result()?;
        state.unsynced_changes.clear();
        state.durable_names = state.names.clone();
        Ok(())
    }

    fn available_bytes(&self) -> io::Result<u64> {
        Ok(self.state.lock().available_bytes())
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
        let state = self.disk.begin_operation()?;
        let growth = range.end.saturating_sub(self.size()?);
        if growth == 0 {
            return Ok(());
        }
        if growth > state.available_bytes() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.inode.lock().cached.resize(range.end as usize, 0);
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // A write that does not fit takes what room there is, and then fails.
        let max_size = self.disk.available_bytes()?.saturating_add(self.size()?);
        let len = max_size.saturating_sub(offset).min(bytes.len() as u64) as usize;
        let start = offset as usize;
        let end = start + len;
        self.allocate(offset..end as u64)?;

        let mut contents = self.inode.lock();
        contents.cached[start..end].copy_from_slice(&bytes[..len]);
        contents.dirty_sectors.extend(start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        if len < bytes.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let result = self.disk.begin_operation()?.take_sync_result();
        let contents = &mut *self.inode.lock();
        // The sectors count as clean even if the sync fails, so that no later sync saves them.
        let dirty_sectors = std::mem::take(&mut contents.dirty_sectors);
        result?;

        contents.durable.resize(contents.cached.len(), 0);
        for sector in dirty_sectors {
            persist_sector(&contents.cached, &mut contents.durable, sector);
        }
        Ok(())
    }

    fn map(&self, _len: usize, _path: &Path) -> io::Result<Arc<dyn Mapping>> {
        Ok(self.inode.clone())
    }
}

impl Mapping for Mutex<Contents> {
    fn read(&self, range: Range<usize>) -> Option<Bytes> {
        self.lock().cached.get(range).map(Bytes::copy_from_slice)
    }
}
