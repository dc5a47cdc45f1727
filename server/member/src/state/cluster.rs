//! The members of the cluster, and the rules for changing them.
//!
//! There are two kinds of rule. [`Cluster::after_change`] depends only on replicated state, and runs on every member
//! when the change is applied. The other checks depend on who is up, and only the leader runs them, before it appends
//! the change.

use std::collections::BTreeMap;

use keelson_api::{Error, pb};
use keelson_raft::{FollowerProgress, Index, MemberId, Membership};

use crate::command::Op;

/// A learner may be promoted once it is within this many entries of the commit index.
const MAX_PROMOTION_LAG: u64 = 10_000;
const MAX_LEARNERS: usize = 1;
/// The incarnation of a member that has not announced itself yet.
const NO_INCARNATION: u64 = 0;

/// The members, past and present.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cluster {
    /// The voters and learners, by id.
    #[prost(btree_map = "fixed64, message", tag = 1)]
    pub members: BTreeMap<u64, MemberRecord>,
    /// The ids of members that have been removed. They may never be used again.
    #[prost(fixed64, repeated, tag = 2)]
    pub removed: Vec<u64>,
}

/// What the cluster knows of one member.
#[derive(Clone, PartialEq, prost::Message)]
pub struct MemberRecord {
    /// The stored form of [`MemberRecord::id`].
    #[prost(fixed64, tag = 1)]
    pub id: u64,
    /// The name for people to read. A member that has been added has none until it has started.
    #[prost(string, tag = 2)]
    pub name: String,
    /// Where the other members reach it.
    #[prost(string, repeated, tag = 3)]
    pub peer_urls: Vec<String>,
    /// Where clients reach it. Empty until it has started.
    #[prost(string, repeated, tag = 4)]
    pub client_urls: Vec<String>,
    /// Whether it receives the log without voting.
    #[prost(bool, tag = 5)]
    pub learner: bool,
    /// The [`Identity::incarnation`](crate::Identity::incarnation) of its data directory. Zero until it has started.
    #[prost(fixed64, tag = 6)]
    pub incarnation: u64,
}

impl MemberRecord {
    /// The member that the record describes.
    pub fn id(&self) -> MemberId {
        MemberId(self.id)
    }

    pub(crate) fn has_incarnation(&self) -> bool {
        self.incarnation != NO_INCARNATION
    }

    /// Whether a data directory with this incarnation may be this member. The first one that is announced stands.
    pub(crate) fn accepts_incarnation(&self, incarnation: u64) -> bool {
        !self.has_incarnation() || self.incarnation == incarnation
    }

    /// As in etcd, a member counts as started once it has a name.
    fn has_started(&self) -> bool {
        !self.name.is_empty()
    }
}

impl From<&MemberRecord> for pb::Member {
    fn from(record: &MemberRecord) -> Self {
        let MemberRecord { id, name, peer_urls, client_urls, learner, .. } = record.clone();
        Self { id, name, peer_ur_ls: peer_urls, client_ur_ls: client_urls, is_learner: learner }
    }
}

impl Cluster {
    /// The record of a current member, voter or learner.
    pub fn member(&self, id: MemberId) -> Option<&MemberRecord> {
        self.members.get(&id.0)
    }

    /// The ids of the current members, in rising order.
    pub fn member_ids(&self) -> impl Iterator<Item = MemberId> {
        self.members.keys().copied().map(MemberId)
    }

    /// The members that count for a quorum.
    pub fn voters(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.values().filter(|member| !member.learner)
    }

    fn learners(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.values().filter(|member| member.learner)
    }

    pub(crate) fn is_voter(&self, id: MemberId) -> bool {
        self.voters().any(|voter| voter.id() == id)
    }

    /// Whether this member is a quorum by itself. There may be learners beside it.
    pub fn is_only_voter(&self, id: MemberId) -> bool {
        self.voters().map(MemberRecord::id).eq([id])
    }

    /// Whether the id belongs to a current member that does not vote.
    pub fn is_learner(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(|member| member.learner)
    }

    /// Whether the id belonged to a member that has been removed.
    pub fn is_removed(&self, id: MemberId) -> bool {
        self.removed.contains(&id.0)
    }

    /// The members in Raft's terms.
    pub(crate) fn membership(&self) -> Membership {
        Membership {
            voters: self.voters().map(MemberRecord::id).collect(),
            learners: self.learners().map(MemberRecord::id).collect(),
        }
    }

    /// Records what a member says about itself. An announcement from another data directory than the known one is
    /// ignored, or a member that has lost its data could make itself accepted again.
    pub(crate) fn record_announcement(&mut self, announced: MemberRecord) {
        if let Some(member) = self.members.get_mut(&announced.id)
            && member.accepts_incarnation(announced.incarnation)
        {
            member.name = announced.name;
            member.client_urls = announced.client_urls;
            member.incarnation = announced.incarnation;
        }
    }

    /// The cluster after a membership change. Any other operation leaves it as it is.
    pub(crate) fn after_change(&self, op: &Op) -> Result<Self, Error> {
        let mut changed = self.clone();
        match op {
            Op::AddMember(member) => changed.add(member)?,
            Op::RemoveMember(id) => changed.remove(MemberId(*id))?,
            Op::UpdateMember(update) => changed.set_peer_urls(MemberId(update.id), &update.peer_ur_ls)?,
            Op::PromoteMember(id) => changed.promote(MemberId(*id))?,
            Op::KeepOnlyMember(id) => changed.keep_only(MemberId(*id))?,
            _ => {}
        }
        Ok(changed)
    }

    fn add(&mut self, member: &MemberRecord) -> Result<(), Error> {
        let id = member.id();
        if id == MemberId(0) || self.member(id).is_some() || self.is_removed(id) {
            return Err(Error::MemberExists);
        }
        self.check_peer_urls_are_free(id, &member.peer_urls)?;
        if member.learner && self.learners().count() >= MAX_LEARNERS {
            return Err(Error::TooManyLearners);
        }
        self.members.insert(id.0, member.clone());
        Ok(())
    }

    fn remove(&mut self, id: MemberId) -> Result<(), Error> {
        self.members.remove(&id.0).ok_or(Error::MemberNotFound)?;
        if self.voters().next().is_none() {
            return Err(Error::NotEnoughStarted);
        }
        self.removed.push(id.0);
        Ok(())
    }

    fn set_peer_urls(&mut self, id: MemberId, peer_urls: &[String]) -> Result<(), Error> {
        self.member_mut(id)?.peer_urls = peer_urls.to_vec();
        self.check_peer_urls_are_free(id, peer_urls)
    }

    fn promote(&mut self, id: MemberId) -> Result<(), Error> {
        let member = self.member_mut(id)?;
        if !member.learner {
            return Err(Error::NotLearner);
        }
        member.learner = false;
        Ok(())
    }

    fn keep_only(&mut self, id: MemberId) -> Result<(), Error> {
        let kept = self.members.remove(&id.0).ok_or(Error::MemberNotFound)?;
        self.removed.extend(self.members.keys());
        self.members = BTreeMap::from([(id.0, MemberRecord { learner: false, ..kept })]);
        Ok(())
    }

    fn member_mut(&mut self, id: MemberId) -> Result<&mut MemberRecord, Error> {
        self.members.get_mut(&id.0).ok_or(Error::MemberNotFound)
    }

    /// Checks that no member but `id` has any of these URLs.
    fn check_peer_urls_are_free(&self, id: MemberId, peer_urls: &[String]) -> Result<(), Error> {
        let others = self.members.values().filter(|other| other.id() != id);
        let is_taken = others.flat_map(|other| &other.peer_urls).any(|url| peer_urls.contains(url));
        if is_taken { Err(Error::PeerUrlExists) } else { Ok(()) }
    }

    /// The checks of `--strict-reconfig-check`: whether a quorum can be expected after `op`, which turns this cluster
    /// into `changed`. `followers` is the leader's knowledge of every other member.
    pub(crate) fn check_quorum_survives(
        &self,
        op: &Op,
        changed: &Self,
        followers: &[FollowerProgress],
    ) -> Result<(), Error> {
        // The one member that is not a follower is the leader itself.
        let is_up = |member: &MemberRecord| find_follower(followers, member.id()).is_none_or(|peer| peer.recent_active);
        let has_started_majority = changed.has_majority(MemberRecord::has_started);
        match *op {
            Op::AddMember(ref added) => {
                // A second voter is always allowed, or no cluster could grow from one.
                if !added.learner && !has_started_majority && changed.voters().count() > 2 {
                    return Err(Error::NotEnoughStarted);
                }
                // The voters that are up must be a majority even with one more voter, as a learner is expected to
                // become.
                let voters = self.voters().count();
                let voters_up = self.voters().filter(|voter| is_up(voter)).count();
                if voters > 1 && !is_majority(voters_up, voters + 1) {
                    return Err(Error::Unhealthy);
                }
                Ok(())
            }
            Op::RemoveMember(id) if self.is_learner(MemberId(id)) => Ok(()),
            Op::RemoveMember(_) | Op::PromoteMember(_) if !has_started_majority => Err(Error::NotEnoughStarted),
            Op::RemoveMember(_) if !changed.has_majority(is_up) => Err(Error::Unhealthy),
            _ => Ok(()),
        }
    }

    /// Whether `predicate` holds for a majority of the voters.
    fn has_majority(&self, predicate: impl Fn(&MemberRecord) -> bool) -> bool {
        let count = self.voters().filter(|voter| predicate(voter)).count();
        is_majority(count, self.voters().count())
    }
}

/// Checks that a learner is up and has nearly all of the log, so that its promotion does not hold up commits.
pub(crate) fn check_learner_is_ready(id: MemberId, followers: &[FollowerProgress], commit: Index) -> Result<(), Error> {
    let learner = find_follower(followers, id).ok_or(Error::LearnerNotReady)?;
    let has_log = learner.match_index > Index::ZERO;
    let is_close = learner.match_index.plus(MAX_PROMOTION_LAG) >= commit;
    if learner.recent_active && has_log && is_close {
        Ok(())
    } else {
        Err(Error::LearnerNotReady)
    }
}

fn find_follower(followers: &[FollowerProgress], id: MemberId) -> Option<&FollowerProgress> {
    followers.iter().find(|follower| follower.id == id)
}

fn is_majority(count: usize, total: usize) -> bool {
    count > total / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Member 1 leads `voters` started members, of which the first `voters_up` are up.
    fn add_member(voters: u64, voters_up: u64, added: MemberRecord) -> Result<(), Error> {
        let record = |id| MemberRecord { id, name: "started".into(), ..Default::default() };
        let cluster = Cluster { members: (1..=voters).map(|id| (id, record(id))).collect(), removed: Vec::new() };
        let followers: Vec<_> = (2..=voters)
            .map(|id| FollowerProgress { id: MemberId(id), match_index: Index::ZERO, recent_active: id <= voters_up })
            .collect();
        let op = Op::AddMember(added);
        cluster.check_quorum_survives(&op, &cluster.after_change(&op)?, &followers)
    }

    #[test]
    fn a_member_is_added_if_those_that_are_up_stay_a_majority() {
        for learner in [false, true] {
            let added = || MemberRecord { id: 9, learner, ..Default::default() };
            for (voters, voters_up) in [(1, 1), (2, 2), (4, 3), (5, 4)] {
                assert_eq!(add_member(voters, voters_up, added()), Ok(()));
            }
            for (voters, voters_up) in [(3, 2), (5, 3)] {
                assert_eq!(add_member(voters, voters_up, added()), Err(Error::Unhealthy));
            }
        }
    }
}
