//! What no client can see, checked as it happens: Raft's promises, and that members pass through the same states.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_check::Hash;
use keelson_engine::{Log, Revision};
use keelson_member::Published;
use keelson_raft::{Index, LogId, Term};

use super::{Notice, World};
use crate::{Count, Verdict, ensure};

#[derive(Default)]
pub(super) struct Oracle {
    /// The machine that led each term.
    leaders: BTreeMap<Term, usize>,
    /// The term of each committed entry, or zero.
    committed: Vec<Term>,
    /// What was published as of each applied index.
    states: Vec<Option<State>>,
}

#[derive(Debug, PartialEq)]
struct State {
    revision: Revision,
    compacted: Revision,
    cluster: Arc<keelson_member::state::Cluster>,
    alarms: usize,
}

/// Of a member before its turn.
#[derive(Default)]
pub(super) struct Position {
    last: LogId,
    base: Index,
    commit_term: Term,
    led: bool,
}

fn slot<T: Default>(list: &mut Vec<T>, index: Index) -> &mut T {
    list.resize_with(list.len().max(index.0 as usize + 1), T::default);
    &mut list[index.0 as usize]
}

impl World {
    pub(super) fn position(&self, at: usize) -> Position {
        let Some(process) = &self.machines[at].process else {
            return Position::default();
        };
        let raft = process.member.raft();
        let engine = process.member.engine();
        let log = engine.log();
        Position {
            led: raft.is_leader(),
            last: log.last(),
            base: log.base().index,
            commit_term: log.term(raft.commit_index()).unwrap_or_default(),
        }
    }

    pub(super) fn observe_raft(&mut self, at: usize, before: Position) -> Verdict {
        let machine = &mut self.machines[at];
        let Some(process) = &mut machine.process else { return Ok(()) };
        let raft = process.member.raft();
        let engine = process.member.engine();
        let log = engine.log();
        let term = raft.term();
        let commit = raft.commit_index();

        let old = machine.vote;
        let new = (log.hard_state().term, log.hard_state().vote);
        let kept = new == old || new.0 > old.0 || old == (new.0, None);
        ensure!(kept, "Raft: machine {at} had the term and vote {old:x?}, and now has {new:x?}");
        machine.vote = new;
        let mut delicate = new != old && new.1.is_some();

        if raft.is_leader() {
            let earlier = self.oracle.leaders.insert(term, at);
            ensure!(earlier.is_none_or(|other| other == at), "Raft: {earlier:?} and {at} both lead term {term}");
            self.counts.add(Count::Elections, earlier.is_none().into());
            delicate |= earlier.is_none() || (commit > process.checked && before.commit_term < term);
        }
        for index in process.checked.next().max(log.base().index).through(commit) {
            let known = slot(&mut self.oracle.committed, index);
            let term = log.term(index).unwrap_or_default();
            ensure!(
                [Term::default(), term].contains(known),
                "Raft: entry {index} commits in term {known}, and in {term} on {at}"
            );
            *known = term;
        }
        // By its own count, and not by what it knew before it led.
        let commits = raft.is_leader() && before.led && commit > process.checked;
        process.checked = commit;
        if log.base().index > before.base {
            self.counts.add(Count::Snapshots, 1);
        } else if log.term(before.last.index) != Some(before.last.term) {
            self.counts.add(Count::Superseded, 1);
        }
        self.notices.extend(delicate.then_some(Notice::Delicate(at)));
        if commits { self.check_no_rival(at, commit) } else { Ok(()) }
    }

    /// If the power failed now, nobody without a committed entry could be elected. This finds an early commit without
    /// waiting for the rare run of faults that would lose it.
    fn check_no_rival(&self, leader: usize, commit: Index) -> Verdict {
        let Some(published) = self.published(leader) else { return Ok(()) };
        let log_of = |id| Some(self.machines[self.machine_of(id)?].process.as_ref()?.member.engine().log());
        let logs = || published.cluster.voters().filter_map(|voter| log_of(voter.id()));
        let recency = |log: &Log| (log.term(log.synced_index()), log.synced_index());
        let term = self.oracle.committed.get(commit.0 as usize).copied();
        for rival in
            logs().filter(|log| log.synced_index() < commit || log.term(commit).is_some_and(|it| Some(it) != term))
        {
            let votes = logs().filter(|log| recency(log) <= recency(rival)).count();
            let safe = votes <= published.cluster.voters().count() / 2;
            ensure!(safe, "Raft: {leader} commits entry {commit}, though a member without it could be elected");
        }
        Ok(())
    }

    pub(super) fn observe_published(&mut self, at: usize) -> Verdict {
        let machine = &mut self.machines[at];
        let Some(process) = &machine.process else { return Ok(()) };
        let Published { view, cluster, alarms, stats, .. } = &*process.published;
        if !stats.may_have_gone_back {
            let served = std::mem::replace(&mut machine.served, view.revision());
            ensure!(served <= machine.served, "Read: {at} served revision {served}, and now {}", machine.served);
        }
        // A joining member's list is hearsay.
        if stats.applied == Index::ZERO {
            return Ok(());
        }
        if stats.applied.0 as usize >= self.oracle.states.len() {
            self.roster = cluster.clone();
        }
        let revision = view.revision();
        let compacted = view.compacted();
        let alarms = alarms.list().count();
        let state = State { revision, compacted, cluster: cluster.clone(), alarms };
        match slot(&mut self.oracle.states, stats.applied) {
            Some(known) => ensure!(*known == state, "State: at {} {at} has {state:?}, not {known:?}", stats.applied),
            none => *none = Some(state),
        }
        Ok(())
    }

    /// Asks every member for its hash, at the newest revision that they all have.
    pub fn record_hashes(&mut self) {
        let processes = || self.machines.iter().filter_map(|machine| machine.process.as_ref());
        let newest = processes().map(|process| process.published.view.revision()).min().unwrap_or(Revision::ZERO);
        for process in processes() {
            let view = &process.published.view;
            let revision = newest.max(view.compacted());
            let server = process.number;
            let compacted = view.compacted();
            self.history.hashes.push(Hash {
                server,
                revision: revision.0,
                compacted: compacted.0,
                hash: view.hash(revision),
            });
        }
    }
}
