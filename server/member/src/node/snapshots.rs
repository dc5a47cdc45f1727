//! Snapshots for followers that the log no longer reaches. The driver carries the bytes.
//!
//! Receiving one is slow, and meanwhile a new leader may append entries that commit. So Raft decides again once the
//! engine is at rest, and the install follows at once, with no message in between.

use keelson_api::Error;
use keelson_engine::{self as engine, Staged};
use keelson_raft::{LogId, MemberId, Term};

use super::{Fault, Member, OutgoingSnapshot, Reply, Waiter};
use crate::state::State;

pub(super) struct Install<W> {
    from: MemberId,
    term: Term,
    staged: Staged,
    waiter: W,
}

impl<W: Waiter> Member<W> {
    pub(super) fn send_snapshot(&mut self, to: MemberId) {
        self.begin_catch_up(to);
        let writer = self.log.engine.snapshot(self.state.encode());
        self.out.snapshots.push(OutgoingSnapshot { to, term: self.raft.term(), writer });
    }

    fn wants_snapshot(&self, from: MemberId, term: Term, last: LogId) -> bool {
        self.raft.wants_snapshot(from, term, last, &self.log)
    }

    pub(super) fn offer_snapshot(&self, from: MemberId, term: Term, last: LogId) -> Reply {
        let wanted = self.install.is_none() && self.wants_snapshot(from, term, last);
        if wanted {
            Reply::Staging(Box::new(self.log.engine.stage()))
        } else {
            self.done()
        }
    }

    pub(super) fn install_snapshot(&mut self, from: MemberId, term: Term, staged: Staged, waiter: W) {
        if let Some(replaced) = self.install.replace(Install { from, term, staged, waiter }) {
            self.out.replies.push((replaced.waiter, Err(Error::LeaderChanged)));
        }
    }

    pub(super) fn try_install(&mut self) -> Result<(), Fault> {
        let idle = self.log.engine.is_idle();
        let Some(Install { from, term, staged, waiter }) = self.install.take_if(|_| idle) else {
            return Ok(());
        };
        let applied = staged.applied();
        let state = State::load(staged.state().clone(), self.state.leases.clock);
        let Some(state) = state.filter(|_| self.wants_snapshot(from, term, applied)) else {
            self.out.replies.push((waiter, Err(Error::LeaderChanged)));
            return Ok(());
        };
        let hard = self.raft.hard_state();
        match self.log.engine.install(staged, hard) {
            Ok(()) => {}
            Err(engine::Error::DiskFull { .. }) => {
                self.out.replies.push((waiter, Err(Error::NoSpace)));
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        }
        tracing::info!(index = applied.index.0, "installed the leader's snapshot");
        (self.state, self.changed) = (state, true);
        self.stats.snapshots_installed += 1;
        self.raft.report_snapshot_installed(self.membership(), &mut self.log);
        self.raft.report_synced(self.raft.hard_state(), applied);
        self.fail_offered_writes();
        self.out.replies.push((waiter, Ok(self.done())));
        Ok(())
    }
}
