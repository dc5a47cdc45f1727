//! Snapshots, for followers that need entries which the leader's log no longer has. The driver carries the bytes.
//!
//! A follower is first offered the snapshot, then receives it into a staging area, and then installs it. Receiving is
//! slow, and meanwhile a new leader may append entries that commit. So Raft decides again whether it wants the snapshot
//! once the engine is idle, and the install follows at once, with no message in between.

use keelson_api::Error;
use keelson_engine::{self as engine, Staged};
use keelson_raft::{LogId, MemberId, Term};

use super::{Fault, Member, OutgoingSnapshot, Reply, Waiter};
use crate::state::State;

/// A snapshot that has been received whole, and waits for the engine's I/O to end.
pub(super) struct PendingInstall<W> {
    leader: MemberId,
    term: Term,
    staged: Staged,
    waiter: W,
}

impl<W: Waiter> Member<W> {
    pub(super) fn send_snapshot(&mut self, follower: MemberId) {
        self.begin_catch_up(follower);
        let writer = self.log.engine.snapshot(self.state.encode());
        self.outputs.snapshots.push(OutgoingSnapshot { to: follower, term: self.raft.term(), writer });
    }

    pub(super) fn handle_snapshot_offer(&mut self, leader: MemberId, term: Term, last: LogId, waiter: W) {
        let is_wanted = self.pending_install.is_none() && self.raft.wants_snapshot(leader, term, last, &self.log);
        let reply = if is_wanted {
            Reply::Staging(Box::new(self.log.engine.stage()))
        } else {
            self.done()
        };
        self.reply(waiter, Ok(reply));
    }

    /// Takes a snapshot that has been received. It replaces any other that waits to be installed.
    pub(super) fn queue_install(&mut self, leader: MemberId, term: Term, staged: Staged, waiter: W) {
        if let Some(replaced) = self.pending_install.replace(PendingInstall { leader, term, staged, waiter }) {
            self.reply(replaced.waiter, Err(Error::LeaderChanged));
        }
    }

    /// Installs the pending snapshot, if there is one and the engine is idle.
    pub(super) fn try_install_snapshot(&mut self) -> Result<(), Fault> {
        if !self.log.engine.is_idle() {
            return Ok(());
        }
        let Some(PendingInstall { leader, term, staged, waiter }) = self.pending_install.take() else {
            return Ok(());
        };

        let last = staged.applied();
        let state = match State::decode(staged.state().clone(), self.state.leases.clock()) {
            Some(state) if self.raft.wants_snapshot(leader, term, last, &self.log) => state,
            _ => {
                self.reply(waiter, Err(Error::LeaderChanged));
                return Ok(());
            }
        };
        // Later entries cannot lead to an earlier revision, unless the two members' data have diverged. Readers and
        // watchers rely on the revision never going back, and this member may have the only good copy.
        let revision = self.log.engine.view().revision();
        if staged.revision() < revision {
            tracing::error!(
                revision = revision.0,
                snapshot_revision = staged.revision().0,
                "refused the leader's snapshot, which would take the revision back; the members' data have diverged"
            );
            self.reply(waiter, Err(Error::Corrupt));
            return Ok(());
        }
        match self.log.engine.install(staged, self.raft.hard_state()) {
            Ok(()) => {}
            Err(engine::Error::DiskFull { .. }) => {
                self.reply(waiter, Err(Error::NoSpace));
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        }
        tracing::info!(index = last.index.0, "installed the leader's snapshot");
        let applied = self.log.engine.applied();
        assert!(
            applied == last,
            "a snapshot through entry {last} was installed, but entry {applied} is the last applied"
        );

        self.state = state;
        self.needs_publish = true;
        self.stats.snapshots_installed += 1;
        self.raft.report_snapshot_installed(self.membership(), &mut self.log);
        // The install has made the term and the vote durable along with the snapshot.
        self.raft.report_synced(self.raft.hard_state(), last);
        self.fail_offered_writes();
        self.reply(waiter, Ok(self.done()));
        Ok(())
    }
}
