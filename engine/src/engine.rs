//! The engine as its owner sees it: the log on one side, the applied state on the other.

use bytes::Bytes;
use keelson_raft::{HardState, Index, LogId};

use crate::checkpoint::Checkpoints;
use crate::defrag::Defrag;
use crate::log::{Log, LogWrite, SyncedBatch, SyncedEntry, WriteOutcome};
use crate::space::Space;
use crate::txn::Txn;
use crate::values::Numbers;
use crate::view::View;
use crate::{DefragOutcome, DefragTicket, Error, Revision};

#[derive(Clone, Debug)]
pub struct Options {
    pub segment_bytes: usize,
    /// A checkpoint is taken after this many entries or bytes, once no other task runs. That bounds the replay.
    pub checkpoint_entries: u64,
    pub checkpoint_bytes: u64,
    /// At most this much applied log is kept for members that are behind. Past it they need a snapshot.
    pub retained_entries: u64,
    pub retained_segments: u32,
    /// Enough for the deletes, the checkpoint and the round of defragmentation that end a full disk.
    pub reserve_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            segment_bytes: 32 << 20,
            checkpoint_entries: 100_000,
            checkpoint_bytes: 64 << 20,
            retained_entries: 500_000,
            retained_segments: 7,
            reserve_bytes: 48 << 20,
        }
    }
}

/// Whether a new commit index is worth a sync of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitSync {
    /// The commit index is written only along with entries, a term or a vote.
    Deferred,
    /// A commit index that has risen is written even if nothing else is new.
    Immediate,
}

/// Work that ran out of room waits for `Engine::allow_retries`, so that it does not spin.
#[derive(Default)]
pub(crate) struct Retry {
    pub writes_wait: bool,
    pub tasks_wait: bool,
    pub reserve: bool,
}

/// After any error but [`Error::DiskFull`], the owner must drop it and open the directory again.
pub struct Engine {
    pub(crate) options: Options,
    pub(crate) salt: u32,
    pub(crate) identity: Bytes,
    pub(crate) numbers: Numbers,
    pub(crate) log: Log,
    pub(crate) applied: LogId,
    pub(crate) view: View,
    pub(crate) space: Space,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) defrag: Defrag,
    /// See `set_extra_log_retention`.
    pub(crate) extra_log_bytes: Option<u64>,
    /// Whether compacted versions may still be in the index.
    pub(crate) sweeping: bool,
    pub(crate) task_running: bool,
    pub(crate) reserve_held: bool,
    pub(crate) retry: Retry,
}

impl Engine {
    /// What the directory was made with.
    pub fn identity(&self) -> &Bytes {
        &self.identity
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.log
    }

    /// The next batch for the log, unless one is in flight or nothing needs to be durable. A new commit index alone is
    /// written only if `record_commit`.
    pub fn next_write(&mut self, hard: HardState, commit_sync: CommitSync) -> Option<LogWrite> {
        if self.retry.writes_wait {
            return None;
        }
        let anyway = commit_sync == CommitSync::Immediate
            && hard.commit.min(self.log.synced_index()) > self.log.hard_state().commit;
        self.log.next_write(hard, anyway, self.defrag.wants_new_segment(self.log.end().segment))
    }

    /// Gives `None` if the disk was full. The entries are then still there, for a later write.
    pub fn finish_write(&mut self, written: WriteOutcome) -> Result<Option<SyncedBatch>, Error> {
        let (growth, result) = self.log.written(written);
        if let Some((id, mapping)) = growth.begun {
            self.view.segments.insert(id, mapping);
            // Only a manifest that names the newest segment can show that its file has gone missing.
            self.checkpoints.wanted = true;
        }
        if let Some((id, size)) = growth.newest {
            self.space.segments.entry(id).or_default().size = size as u64;
        }
        match result {
            Err(Error::DiskFull { .. }) => {
                self.retry.writes_wait = !self.give_up_reserve()?;
                if self.retry.writes_wait {
                    self.defrag.log_is_full(self.log.end().segment);
                }
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Lets work that ran out of room try again. To be called now and then.
    pub fn allow_retries(&mut self) {
        self.retry = Retry { reserve: true, ..Retry::default() };
    }

    /// Whether the disk filled, and has not had room for the reserve since. What room is left should then go to
    /// writes that make more.
    pub fn is_disk_full(&self) -> bool {
        !self.reserve_held
    }

    pub fn applied(&self) -> LogId {
        self.applied
    }

    /// The next entry, if it is committed and synced here. It counts as applied from now on, so the caller must make
    /// its changes before anything else.
    pub fn next_to_apply(&mut self, commit: Index) -> Result<Option<SyncedEntry>, Error> {
        if self.applied.index >= commit.min(self.log.synced_index()) {
            return Ok(None);
        }
        let logged = self.log.take(self.applied.index.next())?;
        self.applied = logged.entry.id;
        self.checkpoints.entries += 1;
        self.checkpoints.bytes += logged.entry.data.len() as u64;
        Ok(Some(logged))
    }

    pub fn txn(&mut self) -> Txn<'_> {
        Txn::new(&mut self.view, &mut self.space)
    }

    /// Makes `revision` the oldest readable one. `step` then drops what came before.
    pub fn compact(&mut self, revision: Revision) {
        assert!(self.view.compacted < revision && revision <= self.view.revision, "the revision was not checked");
        (self.view.compacted, self.sweeping) = (revision, true);
    }

    /// Whether every compaction has been carried out in the index.
    pub fn is_swept(&self) -> bool {
        !self.sweeping
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// Says that no other member needs the entries up to `floor`.
    pub fn release_log(&mut self, floor: Index) {
        let limit = match self.extra_log_bytes {
            None => self.retention_limit(),
            Some(bytes) => {
                let extra = u32::try_from(bytes.div_ceil(self.options.segment_bytes as u64)).unwrap_or(u32::MAX);
                self.log.newest_older_than(self.options.retained_segments.saturating_add(extra))
            }
        };
        self.log.release(floor.max(limit).min(self.applied.index));
    }

    /// The newest entry that the limits in [`Options`] let go, even if another member needs it.
    pub fn retention_limit(&self) -> Index {
        let by_count = self.applied.index.minus(self.options.retained_entries);
        by_count.max(self.log.newest_older_than(self.options.retained_segments))
    }

    /// Lets members that are behind hold back this much more log, of any number of entries. `None` ends that.
    pub fn set_extra_log_retention(&mut self, bytes: Option<u64>) {
        self.extra_log_bytes = bytes;
    }

    /// While `size` is above `bytes`, defragmentation also takes segments that are mostly live.
    pub fn set_size_target(&mut self, bytes: u64) {
        self.defrag.size_goal = Some(bytes);
    }

    /// The bytes of retained versions.
    pub fn size_in_use(&self) -> u64 {
        self.space.in_use()
    }

    /// Those, and the values that are compacted away but still on the disk.
    pub fn size(&self) -> u64 {
        self.space.size()
    }

    /// Asks for a pass over every segment, the newest included. Returns the number to give `defragmented`.
    pub fn request_defragmentation(&mut self) -> DefragTicket {
        DefragTicket(self.defrag.ask(self.log.end().segment))
    }

    /// Whether that pass had the room to finish, once it has ended.
    pub fn defragmentation_outcome(&self, ticket: DefragTicket) -> Option<DefragOutcome> {
        let outcome = if self.defrag.failed {
            DefragOutcome::DiskFull
        } else {
            DefragOutcome::Finished
        };
        (self.defrag.ended >= ticket.0).then_some(outcome)
    }

    /// Makes the next task a checkpoint.
    pub fn request_checkpoint(&mut self) {
        self.checkpoints.wanted = true;
    }

    /// Whether no write and no task is in flight.
    pub fn is_idle(&self) -> bool {
        !self.log.is_writing() && !self.task_running
    }

    /// Takes a last checkpoint, which shortens the next start and proves that the log's end was not torn. The engine
    /// must be idle. A full disk is no error here, since the log has everything.
    pub fn close(mut self, state: Bytes) -> Result<(), Error> {
        assert!(self.is_idle(), "work is in flight");
        // The copies that no version points to yet are left out of the manifest, like any unused segment.
        match self.begin_checkpoint(state).run(&mut || false) {
            Err(Error::DiskFull { .. }) => Ok(()),
            result => result,
        }
    }
}
