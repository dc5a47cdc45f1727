//! Whether two members with the same cluster id have the same history.
//!
//! Ids follow from flags, so two restores of one backup have the same ones, and logs that differ under the same terms
//! and indexes. What tells them apart is the random incarnation of each data directory. Every member announces its own
//! through the log, and a record never changes. So within one history, of any two members' records one includes the
//! other.

use std::collections::BTreeMap;

use keelson_member::state::Cluster;
use keelson_raft::MemberId;

/// From member ids to the incarnations of their directories.
pub(super) type Incarnations = BTreeMap<MemberId, u64>;

/// In place of the incarnation of a member that has not announced itself.
pub(super) const UNRECORDED: u64 = 0;

/// What one member knows about the directories of its cluster.
pub(super) struct History {
    pub member_id: MemberId,
    pub incarnation: u64,
    /// Of every member, from the applied state.
    pub recorded: Incarnations,
    /// Of those that it has heard from, while it has no record. See [`super::first_peers`].
    pub met: Incarnations,
}

/// How a caller's history stands to the callee's.
#[derive(Debug, PartialEq)]
pub(super) enum Relation {
    Compatible,
    /// They differ only in that the callee knows the caller by another directory.
    CallerReplaced,
    Divergent,
}

pub(super) fn recorded_in(cluster: &Cluster) -> Incarnations {
    cluster.members.values().map(|member| (member.id(), member.incarnation)).collect()
}

pub(super) fn has_records(recorded: &Incarnations) -> bool {
    recorded.values().any(|incarnation| *incarnation != UNRECORDED)
}

impl History {
    pub fn relation_of(&self, caller: &Self) -> Relation {
        let differs = |id: &MemberId| match (self.incarnation_of(*id), caller.incarnation_of(*id)) {
            (Some(ours), Some(theirs)) => ours != theirs,
            _ => false,
        };
        let mut others = self.recorded.keys().filter(|id| **id != caller.member_id);
        if others.any(differs) || (self.is_ahead_of(caller) && caller.is_ahead_of(self)) {
            Relation::Divergent
        } else if differs(&caller.member_id) {
            Relation::CallerReplaced
        } else {
            Relation::Compatible
        }
    }

    fn incarnation_of(&self, id: MemberId) -> Option<u64> {
        if id == self.member_id {
            return Some(self.incarnation);
        }
        let recorded = self.recorded.get(&id).filter(|incarnation| **incarnation != UNRECORDED);
        recorded.or(self.met.get(&id)).copied()
    }

    /// Whether this member has applied an announcement that the other has not.
    fn is_ahead_of(&self, other: &Self) -> bool {
        let is_awaited = |id| other.recorded.get(id) == Some(&UNRECORDED);
        self.recorded.iter().any(|(id, incarnation)| *incarnation != UNRECORDED && is_awaited(id))
    }
}

#[cfg(test)]
mod tests {
    use super::Relation::{CallerReplaced, Compatible, Divergent};
    use super::*;

    /// An incarnation's tens are its attempt, and its units its member.
    fn history(incarnation: u64, recorded: [u64; 3]) -> History {
        History {
            member_id: MemberId(incarnation % 10),
            incarnation,
            recorded: (1..).map(MemberId).zip(recorded).collect(),
            met: [].into(),
        }
    }

    #[test]
    fn members_of_one_history_agree_however_far_each_has_come() {
        let states = [[0, 0, 0], [0, 12, 0], [11, 12, 0], [11, 12, 13]];
        for ours in states {
            for theirs in states {
                assert_eq!(history(11, ours).relation_of(&history(13, theirs)), Compatible);
            }
        }
    }

    #[test]
    fn another_attempt_is_told_by_any_directory_that_both_know_or_by_the_order_of_the_records() {
        let second = history(21, [21, 22, 0]);
        for recorded in [[11, 12, 13], [11, 0, 0], [0, 12, 13], [0, 0, 13]] {
            let stale = history(13, recorded);
            assert_eq!(second.relation_of(&stale), Divergent, "{recorded:?}");
            assert_ne!(stale.relation_of(&second), Compatible, "{recorded:?}");
        }
    }

    #[test]
    fn a_member_without_records_is_told_by_whom_it_has_met() {
        let second = history(21, [21, 22, 0]);
        let having_met = |incarnation| History { met: [(MemberId(2), incarnation)].into(), ..history(13, [0; 3]) };
        assert_eq!(second.relation_of(&having_met(12)), Divergent);
        assert_eq!(having_met(12).relation_of(&second), Divergent);
        assert_eq!(second.relation_of(&having_met(22)), Compatible);
    }

    #[test]
    fn a_new_directory_under_a_recorded_id_is_a_replacement() {
        assert_eq!(history(11, [11, 12, 13]).relation_of(&history(23, [0; 3])), CallerReplaced);
    }
}
