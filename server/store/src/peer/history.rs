//! Tells whether two members with the same cluster ID have the same history, so that their logs may mix.
//!
//! IDs follow from flags. Two restores of one backup therefore have the same IDs, and logs that differ under the same
//! terms and indexes. What tells them apart is the random *incarnation* of each data directory.
//!
//! Every member announces its incarnation through the log, and the applied state keeps that as the member's *record*. A
//! record never changes. So two members of one history never disagree about a record, and one of them has all the
//! records that the other has.

use std::collections::BTreeMap;

use keelson_member::state::Cluster;
use keelson_raft::MemberId;

/// The incarnation of each member's data directory.
pub(super) type Incarnations = BTreeMap<MemberId, u64>;

/// Stands for the incarnation of a member whose announcement has not been applied. No real incarnation is zero.
pub(crate) const UNRECORDED: u64 = 0;

/// What one member knows about the directories of its cluster.
pub(super) struct History {
    pub member_id: MemberId,
    /// That of the member's own directory, whether or not it is on record yet.
    pub incarnation: u64,
    /// Every member of the applied state, each with its record or with [`UNRECORDED`].
    pub recorded: Incarnations,
    /// The members that it has let in while it had no records. See [`super::first_peers`].
    pub met: Incarnations,
}

/// How a caller's history stands to the callee's.
#[derive(Debug, PartialEq)]
pub(super) enum Relation {
    /// Nothing shows that the histories differ.
    Compatible,
    /// They differ only in that the callee knows the caller by another directory, so the caller has lost its data.
    CallerReplaced,
    /// They disagree about some other member, or each has a record that the other still lacks.
    Divergent,
}

pub(super) fn recorded_in(cluster: &Cluster) -> Incarnations {
    cluster.members.values().map(|member| (member.id(), member.incarnation)).collect()
}

/// Whether any member's announcement has been applied.
pub(super) fn has_records(recorded: &Incarnations) -> bool {
    recorded.values().any(|incarnation| *incarnation != UNRECORDED)
}

impl History {
    /// Compares a caller's history with this one, which is the callee's.
    pub fn relation_of(&self, caller: &Self) -> Relation {
        let disagree_about = |id: MemberId| match (self.incarnation_of(id), caller.incarnation_of(id)) {
            (Some(ours), Some(theirs)) => ours != theirs,
            _ => false,
        };
        let disagree_about_others = self.recorded.keys().any(|id| *id != caller.member_id && disagree_about(*id));
        // Within one log the announcements have one order, so only one of two members can be ahead.
        let both_are_ahead = self.is_ahead_of(caller) && caller.is_ahead_of(self);
        if disagree_about_others || both_are_ahead {
            Relation::Divergent
        } else if disagree_about(caller.member_id) {
            Relation::CallerReplaced
        } else {
            Relation::Compatible
        }
    }

    /// The directory by which this member knows `id`, if it knows any.
    fn incarnation_of(&self, id: MemberId) -> Option<u64> {
        if id == self.member_id {
            return Some(self.incarnation);
        }
        let recorded = self.recorded.get(&id).filter(|incarnation| **incarnation != UNRECORDED);
        recorded.or(self.met.get(&id)).copied()
    }

    /// Whether this member has applied an announcement that the other has not.
    fn is_ahead_of(&self, other: &Self) -> bool {
        let other_lacks = |id| other.recorded.get(id) == Some(&UNRECORDED);
        self.recorded.iter().any(|(id, incarnation)| *incarnation != UNRECORDED && other_lacks(id))
    }
}

#[cfg(test)]
mod tests {
    use super::Relation::{CallerReplaced, Compatible, Divergent};
    use super::*;

    /// In these incarnations the tens say which restore a directory is of, and the units say which member.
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
    fn another_restore_is_detected_by_a_shared_member_or_by_the_order_of_the_records() {
        let second = history(21, [21, 22, 0]);
        for recorded in [[11, 12, 13], [11, 0, 0], [0, 12, 13], [0, 0, 13]] {
            let stale = history(13, recorded);
            assert_eq!(second.relation_of(&stale), Divergent, "{recorded:?}");
            assert_ne!(stale.relation_of(&second), Compatible, "{recorded:?}");
        }
    }

    #[test]
    fn a_member_without_records_is_compared_by_whom_it_has_met() {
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
