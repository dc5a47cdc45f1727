//! The members of a cluster, and what counts as a majority of them.

use std::collections::BTreeSet;

use crate::MemberId;

/// The members as of some applied entry. The paper calls this the cluster's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// The members that may campaign, and that count towards a majority.
    pub voters: BTreeSet<MemberId>,
    /// The members that receive the log but count towards no majority.
    pub learners: BTreeSet<MemberId>,
}

impl Membership {
    /// The voters and the learners, in order of id.
    pub(crate) fn members(&self) -> impl Iterator<Item = MemberId> {
        self.voters.union(&self.learners).copied()
    }

    pub(crate) fn contains(&self, id: MemberId) -> bool {
        self.is_voter(id) || self.learners.contains(&id)
    }

    pub(crate) fn is_voter(&self, id: MemberId) -> bool {
        self.voters.contains(&id)
    }

    /// Whether `agrees` holds for more than half of the voters.
    pub(crate) fn has_quorum(&self, agrees: impl Fn(MemberId) -> bool) -> bool {
        let agreeing = self.voters.iter().filter(|&&id| agrees(id)).count();
        agreeing > self.voters.len() / 2
    }

    /// The highest value that a majority of the voters has reached, or the default if there are no voters.
    pub(crate) fn quorum_value<T: Copy + Default + Ord>(&self, value_of: impl Fn(MemberId) -> T) -> T {
        let mut values: Vec<T> = self.voters.iter().map(|&id| value_of(id)).collect();
        // In descending order, the middle value and those before it make the smallest majority.
        values.sort_unstable_by(|a, b| b.cmp(a));
        values.get(values.len() / 2).copied().unwrap_or_default()
    }
}
