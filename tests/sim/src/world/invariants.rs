//! Checks of what no client can see, made as it happens: Raft's guarantees, and that members pass through the same
//! states. They compare members with each other and with their own past, which no assertion within a member can do.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_check::Hash;
use keelson_engine::{Log, Revision};
use keelson_member::Published;
use keelson_member::state::Cluster;
use keelson_raft::{Index, LogId, MemberId, Term};

use super::{Notice, World};
use crate::{Count, Failure, Verdict};

/// What any member has ever been seen to do.
#[derive(Default)]
pub(super) struct Observed {
    /// The machine that led each term.
    leaders: BTreeMap<Term, usize>,
    /// The term of each committed entry, by index. It is zero where no member was seen with the entry.
    committed_terms: Vec<Term>,
    /// What was published as of each applied index, if anything was.
    states: Vec<Option<State>>,
}

/// The part of what a member publishes that must be the same on every member.
#[derive(Debug, PartialEq)]
struct State {
    revision: Revision,
    compacted: Revision,
    cluster: Arc<Cluster>,
    alarms: usize,
}

/// The term and the vote on a member's disk.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Vote {
    term: Term,
    voted_for: Option<MemberId>,
}

impl Vote {
    /// The term may rise, and a vote may be cast. Nothing else may change.
    fn may_follow(self, earlier: Vote) -> bool {
        self == earlier || self.term > earlier.term || (self.term == earlier.term && earlier.voted_for.is_none())
    }
}

/// Where a member's Raft stood before a step.
#[derive(Default)]
pub(super) struct RaftPosition {
    last: LogId,
    base: Index,
    /// The term of the newest committed entry.
    commit_term: Term,
    is_leader: bool,
}

/// The element at `index`, for which the list grows if need be.
fn slot<T: Default>(list: &mut Vec<T>, index: Index) -> &mut T {
    let position = index.0 as usize;
    if position >= list.len() {
        list.resize_with(position + 1, T::default);
    }
    &mut list[position]
}

impl World {
    pub(super) fn raft_position(&self, machine: usize) -> RaftPosition {
        let Some(process) = self.process(machine) else {
            return RaftPosition::default();
        };
        let raft = process.member.raft();
        let log = process.member.engine().log();
        RaftPosition {
            last: log.last(),
            base: log.base().index,
            commit_term: log.term(raft.commit_index()).unwrap_or_default(),
            is_leader: raft.is_leader(),
        }
    }

    /// Checks a member that has just replicated, and notes what its step has reached.
    pub(super) fn check_raft(&mut self, machine: usize, before: RaftPosition) -> Verdict {
        let Some(process) = self.process(machine) else { return Ok(()) };
        let raft = process.member.raft();
        let is_leader = raft.is_leader();
        let term = raft.term();
        let commit = raft.commit_index();
        let has_committed = commit > process.checked_commit;

        let log = process.member.engine().log();
        let vote = Vote { term: log.hard_state().term, voted_for: log.hard_state().vote };
        // The log is released only while applying, so a base that rose while replicating is a snapshot's.
        if log.base().index > before.base {
            self.count(Count::Snapshots);
        } else if log.term(before.last.index) != Some(before.last.term) {
            self.count(Count::Superseded);
        }

        let has_voted = self.check_vote(machine, vote)?;
        let was_elected = is_leader && self.check_single_leader(machine, term)?;
        self.check_committed_entries(machine)?;

        let made_first_commit = is_leader && has_committed && before.commit_term < term;
        if has_voted || was_elected || made_first_commit {
            self.notices.push_back(Notice::CriticalMoment(machine));
        }
        // A member that was only just elected may have learned this commit index before it led, and not by counting.
        if is_leader && before.is_leader && has_committed {
            self.check_commit_is_safe(machine, commit)?;
        }
        Ok(())
    }

    /// A member never forgets its term or its vote, even across restarts. Returns whether the vote is a new one.
    fn check_vote(&mut self, machine: usize, vote: Vote) -> Verdict<bool> {
        let earlier = std::mem::replace(&mut self.machines[machine].vote, vote);
        if !vote.may_follow(earlier) {
            return Err(Failure::Raft(format!("machine {machine} had {earlier:x?}, and now has {vote:x?}")));
        }
        Ok(vote != earlier && vote.voted_for.is_some())
    }

    /// Election safety: a term has at most one leader. Returns whether this leader is seen for the first time.
    fn check_single_leader(&mut self, leader: usize, term: Term) -> Verdict<bool> {
        match self.observed.leaders.insert(term, leader) {
            None => {
                self.count(Count::Elections);
                Ok(true)
            }
            Some(known) if known == leader => Ok(false),
            Some(other) => Err(Failure::Raft(format!("{other} and {leader} both lead term {term}"))),
        }
    }

    /// State machine safety: all members commit the same entry at each index.
    fn check_committed_entries(&mut self, machine: usize) -> Verdict {
        let Some(process) = &mut self.machines[machine].process else { return Ok(()) };
        let commit = process.member.raft().commit_index();
        let log = process.member.engine().log();
        let first_unchecked = process.checked_commit.next().max(log.base().index);
        for index in first_unchecked.through(commit) {
            let term = log.term(index).unwrap_or_default();
            let known = slot(&mut self.observed.committed_terms, index);
            if *known != Term::default() && *known != term {
                let facts = format!("entry {index} commits in term {known}, and in {term} on {machine}");
                return Err(Failure::Raft(facts));
            }
            *known = term;
        }
        process.checked_commit = commit;
        Ok(())
    }

    /// Leader completeness: if the power failed now, no member without the committed entry could be elected. This finds
    /// a commit that came too early without waiting for the rare run of faults that would lose the entry.
    fn check_commit_is_safe(&self, leader: usize, commit: Index) -> Verdict {
        let Some(published) = self.published(leader) else { return Ok(()) };
        let log_of = |id| Some(self.process(self.machine_of(id)?)?.member.engine().log());
        let voter_logs = || published.cluster.voters().filter_map(|voter| log_of(voter.id()));
        let committed_term = self.observed.committed_terms.get(commit.0 as usize).copied();
        let lacks_entry = |log: &Log| {
            log.synced_index() < commit || log.term(commit).is_some_and(|term| Some(term) != committed_term)
        };
        // Elections compare logs by these two, in this order.
        let last_synced = |log: &Log| (log.term(log.synced_index()), log.synced_index());

        for rival in voter_logs().filter(|log| lacks_entry(log)) {
            let votes = voter_logs().filter(|log| last_synced(log) <= last_synced(rival)).count();
            if votes > published.cluster.voters().count() / 2 {
                let facts = format!("{leader} commits entry {commit}, though a member without it could be elected");
                return Err(Failure::Raft(facts));
            }
        }
        Ok(())
    }

    /// Checks what a member has just published: its revision has not gone back, and its state is every other member's
    /// at the same applied index.
    pub(super) fn check_published(&mut self, machine: usize) -> Verdict {
        let Some(published) = self.published(machine).cloned() else { return Ok(()) };
        let Published { view, cluster, alarms, stats, .. } = &*published;
        let revision = view.revision();
        // A member that may have gone back knows so, and answers no read by itself until it has caught up.
        if !stats.may_have_gone_back {
            let served = std::mem::replace(&mut self.machines[machine].served_revision, revision);
            if revision < served {
                return Err(Failure::Read(format!("{machine} served revision {served}, and now {revision}")));
            }
        }

        // A joining member has applied nothing, and has its list of members from outside the log.
        if stats.applied == Index::ZERO {
            return Ok(());
        }
        let is_newest_state = stats.applied.0 as usize >= self.observed.states.len();
        if is_newest_state {
            self.cluster = cluster.clone();
        }
        let state = State {
            revision,
            compacted: view.compacted(),
            cluster: cluster.clone(),
            alarms: alarms.list().count(),
        };
        match slot(&mut self.observed.states, stats.applied) {
            Some(known) if *known != state => {
                Err(Failure::State(format!("at {} {machine} has {state:?}, not {known:?}", stats.applied)))
            }
            Some(_) => Ok(()),
            empty => {
                *empty = Some(state);
                Ok(())
            }
        }
    }

    /// Adds every running member's hash to the history, at the newest revision that they all have.
    pub fn record_hashes(&mut self) {
        let processes = || self.machines.iter().filter_map(|machine| machine.process.as_ref());
        let common = processes().map(|process| process.published.view.revision()).min().unwrap_or(Revision::ZERO);
        for process in processes() {
            let view = &process.published.view;
            let revision = common.max(view.compacted());
            self.history.hashes.push(Hash {
                server: process.number,
                revision: revision.0,
                compacted: view.compacted().0,
                hash: view.hash(revision),
            });
        }
    }
}
