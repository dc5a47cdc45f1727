//! The engine as its owner sees it: the log on one side, and the applied state on the other.
//!
//! An entry passes through these calls, in this order:
//!
//! 1. [`Log::append`] adds it in memory.
//! 2. [`Engine::next_write`] puts it in a batch, [`LogWrite::run`] writes and syncs that, and [`Engine::finish_write`]
//!    takes the outcome.
//! 3. Once it is committed, [`Engine::next_to_apply`] gives it back, and the owner makes its changes in a [`Txn`].
//! 4. [`Engine::release_log`] forgets it as an entry. Its values stay where they are, for as long as the index needs
//!    them.
//!
//! Beside that, the owner calls [`Engine::do_index_work`], [`Engine::next_task`] and [`Engine::allow_retries`].

use bytes::Bytes;
use keelson_raft::{HardState, Index, LogId};

use crate::checkpoint::Checkpoints;
use crate::defrag::{Defrag, DefragOutcome, DefragTicket};
use crate::files::Files;
use crate::log::{CommitSync, Log, LogWrite, Rotation, SyncedBatch, SyncedEntry, WriteOutcome};
use crate::new_files::FileNumbers;
use crate::space::Space;
use crate::txn::Txn;
use crate::view::View;
use crate::{Error, Revision};

/// Sizes and limits. They are not stored, so they may differ from one start to the next.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of a segment. A larger batch or value gets a segment of its own.
    pub segment_bytes: usize,
    /// A checkpoint is due once this many entries were applied since the last. That bounds the replay at a start.
    pub checkpoint_entries: u64,
    /// A checkpoint is also due once the entries that were applied since the last hold this many bytes.
    pub checkpoint_bytes: u64,
    /// At most this many applied entries are kept for members that are behind. Past it they need a snapshot.
    pub retained_entries: u64,
    /// At most this many log segments, beside the newest, are kept for members that are behind.
    pub retained_segments: u32,
    /// The space that is set aside for a full disk. It must be enough for the deletes, the checkpoint and the pass of
    /// defragmentation that make room again.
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

/// An open store. [`Engine::open`] makes one.
///
/// After any error but [`Error::DiskFull`], the owner must drop the engine and open the directory again.
pub struct Engine {
    pub(crate) options: Options,
    pub(crate) files: Files,
    pub(crate) file_numbers: FileNumbers,
    /// The manifest's `salt` and `identity`, which every later manifest repeats.
    pub(crate) salt: u32,
    pub(crate) identity: Bytes,

    pub(crate) log: Log,
    /// The state as of the log's last applied entry.
    pub(crate) view: View,
    /// Counts exactly the versions in `view`.
    pub(crate) space: Space,

    pub(crate) checkpoints: Checkpoints,
    pub(crate) defrag: Defrag,
    /// See [`Engine::set_extra_log_retention`].
    pub(crate) extra_log_bytes: Option<u64>,
    /// Whether versions that were compacted away may still be in the index.
    pub(crate) is_sweeping: bool,
    /// Whether a task has been handed out and not finished. It stays set after a task fails, so that none follows.
    pub(crate) is_task_running: bool,
    pub(crate) holds_reserve: bool,
    pub(crate) backoff: Backoff,
}

/// Keeps work that ran out of room from spinning: it waits for the next [`Engine::allow_retries`].
#[derive(Default)]
pub(crate) struct Backoff {
    pub writes_must_wait: bool,
    pub tasks_must_wait: bool,
    /// Allows one attempt to claim the reserve again.
    pub may_claim_reserve: bool,
}

impl Engine {
    /// The bytes that were given to [`Staging::create`](crate::Staging::create) when the directory was made.
    pub fn identity(&self) -> &Bytes {
        &self.identity
    }

    /// The entries that are held, synced or not.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// The log, for [`Log::append`].
    pub fn log_mut(&mut self) -> &mut Log {
        &mut self.log
    }

    /// The state as of the last applied entry. Readers on other threads take a clone.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// The next batch for the log, which records `hard_state` too. There is none while another is in flight, while the
    /// log waits for room, or if nothing needs to be made durable.
    pub fn next_write(&mut self, hard_state: HardState, commit_sync: CommitSync) -> Option<LogWrite> {
        if self.backoff.writes_must_wait {
            return None;
        }
        let rotation = if self.defrag.full.awaits_rotation(self.log.newest_segment()) {
            Rotation::Now
        } else {
            Rotation::WhenFull
        };
        self.log.next_write(hard_state, commit_sync, rotation)
    }

    /// Takes the outcome of a [`LogWrite`], and returns what it made durable.
    ///
    /// It gives `None` if the disk was full. The entries are then still in the log, and a later write will take them.
    pub fn finish_write(&mut self, outcome: WriteOutcome) -> Result<Option<SyncedBatch>, Error> {
        let finished = self.log.finish_write(outcome);

        let newest = self.log.newest_segment_id();
        if let Some(mapping) = finished.new_segment {
            self.view.segments.insert(newest, mapping);
            // Until a manifest lists the new segment, nothing could show that its file has gone missing.
            self.checkpoints.is_requested = true;
        }
        if let Some(size) = finished.newest_segment_size {
            self.space.segments.entry(newest).or_default().size = size as u64;
        }

        match finished.result {
            Ok(batch) => Ok(Some(batch)),
            Err(Error::DiskFull { .. }) => {
                let made_room = self.release_reserve()?;
                if !made_room {
                    self.backoff.writes_must_wait = true;
                    self.defrag.full.log_has_no_room(self.log.newest_segment());
                }
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Lets work that ran out of room try again. The owner calls it at intervals.
    pub fn allow_retries(&mut self) {
        self.backoff = Backoff { writes_must_wait: false, tasks_must_wait: false, may_claim_reserve: true };
    }

    /// Whether the disk filled, and has not had room for the reserve since. What room is left should then go to
    /// writes that make more.
    pub fn is_disk_full(&self) -> bool {
        !self.holds_reserve
    }

    /// The last entry whose changes are in [`Engine::view`].
    pub fn applied(&self) -> LogId {
        self.log.applied()
    }

    /// The entry after the last applied one, if it is at or before `commit` and synced here.
    ///
    /// The entry counts as applied at once, so the caller must make its changes before it calls anything else.
    pub fn next_to_apply(&mut self, commit: Index) -> Result<Option<SyncedEntry>, Error> {
        if self.applied().index >= commit.min(self.log.synced_index()) {
            return Ok(None);
        }
        let synced = self.log.apply_next()?;
        self.checkpoints.note_applied(synced.entry.data.len());
        Ok(Some(synced))
    }

    /// Begins the changes to keys of the entry that is being applied.
    pub fn txn(&mut self) -> Txn<'_> {
        Txn::new(&mut self.view, &mut self.space)
    }

    /// Makes `revision` the oldest readable one. [`Engine::do_index_work`] then sweeps the older versions out of the
    /// index, a few at a time.
    ///
    /// # Panics
    ///
    /// If `revision` is compacted already, or lies in the future.
    pub fn compact(&mut self, revision: Revision) {
        let View { compacted, revision: current, .. } = self.view;
        assert!(
            compacted < revision && revision <= current,
            "a compaction at {revision} is out of range: the store is compacted at {compacted}, and is at {current}"
        );
        self.view.compacted = revision;
        self.is_sweeping = true;
    }

    /// Whether every version that was compacted away has left the index.
    pub fn is_swept(&self) -> bool {
        !self.is_sweeping
    }

    /// Forgets the applied entries up to `unneeded`, which no other member needs any more. It also forgets those that
    /// exceed the limits on retention, whoever needs them.
    pub fn release_log(&mut self, unneeded: Index) {
        let over_limit = match self.extra_log_bytes {
            None => self.retention_limit(),
            Some(bytes) => {
                let extra_segments = bytes.div_ceil(self.options.segment_bytes as u64);
                let extra_segments = u32::try_from(extra_segments).unwrap_or(u32::MAX);
                self.log
                    .last_index_before_segments(self.options.retained_segments.saturating_add(extra_segments))
            }
        };
        let through = unneeded.max(over_limit).min(self.applied().index);
        self.log.release(through);
    }

    /// The newest entry that exceeds the limits in [`Options`], and so may go even if another member needs it.
    pub fn retention_limit(&self) -> Index {
        let by_count = self.applied().index.minus(self.options.retained_entries);
        let by_segments = self.log.last_index_before_segments(self.options.retained_segments);
        by_count.max(by_segments)
    }

    /// Lets members that are behind hold back this many bytes of log beyond [`Options::retained_segments`], however
    /// many entries that is. `None` restores the usual limits.
    pub fn set_extra_log_retention(&mut self, bytes: Option<u64>) {
        self.extra_log_bytes = bytes;
    }

    /// While [`Engine::size`] is above `bytes`, defragmentation also takes segments that are mostly live.
    pub fn set_size_target(&mut self, bytes: u64) {
        self.defrag.size_target = Some(bytes);
    }

    /// The bytes of the retained versions. It falls as a compaction is swept.
    pub fn size_in_use(&self) -> u64 {
        self.space.size_in_use()
    }

    /// The size in use, and the values that were compacted away but are still on the disk. It falls as their segments
    /// are defragmented or removed.
    pub fn size(&self) -> u64 {
        self.space.size()
    }

    /// Asks for a full defragmentation, which considers every segment, the newest log segment included.
    pub fn request_defragmentation(&mut self) -> DefragTicket {
        self.defrag.full.request(self.log.newest_segment())
    }

    /// How the requested defragmentation ended, or `None` if it has not ended yet.
    pub fn defragmentation_outcome(&self, ticket: DefragTicket) -> Option<DefragOutcome> {
        self.defrag.full.outcome(ticket)
    }

    /// Makes a checkpoint due now.
    pub fn request_checkpoint(&mut self) {
        self.checkpoints.is_requested = true;
    }

    /// Whether no write and no task is in flight.
    pub fn is_idle(&self) -> bool {
        !self.log.is_writing() && !self.is_task_running
    }

    /// Takes a last checkpoint with the caller's `state`. That shortens the next start, and proves that the end of the
    /// log was not torn. A full disk is no error here, since the log has everything.
    ///
    /// # Panics
    ///
    /// If the engine is not [idle](Engine::is_idle).
    pub fn close(mut self, state: Bytes) -> Result<(), Error> {
        self.assert_idle("close");
        // Defragmentation may not have switched the index to all of its copies. The originals are then still live, and
        // a segment of nothing but unused copies is left out of the manifest like any other unused one.
        match self.begin_checkpoint(state).run(&mut || false) {
            Ok(()) | Err(Error::DiskFull { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn assert_idle(&self, action: &str) {
        assert!(
            self.is_idle(),
            "cannot {action} while work is in flight (a write: {}, a task: {})",
            self.log.is_writing(),
            self.is_task_running
        );
    }
}
