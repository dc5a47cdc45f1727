//! The members, and the rules for changing them.

use std::collections::BTreeMap;

use keelson_api::{Error, pb};
use keelson_raft::{FollowerProgress, Index, MemberId, Membership};

use crate::command::Op;

/// A learner may be promoted once it is within this many entries of the commit index.
const PROMOTION_LAG: u64 = 10_000;
const MAX_LEARNERS: usize = 1;

#[derive(Clone, PartialEq, prost::Message)]
pub struct MemberRecord {
    #[prost(fixed64, tag = 1)]
    pub id: u64,
    /// Empty until an added member has started.
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(string, repeated, tag = 3)]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = 4)]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = 5)]
    pub learner: bool,
    /// Of its data directory. Zero until it has started.
    #[prost(fixed64, tag = 6)]
    pub incarnation: u64,
}

impl MemberRecord {
    /// The member that the record describes.
    pub fn id(&self) -> MemberId {
        MemberId(self.id)
    }
}

impl From<&MemberRecord> for pb::Member {
    fn from(record: &MemberRecord) -> Self {
        let MemberRecord { id, name, peer_urls, client_urls, learner, .. } = record.clone();
        Self { id, name, peer_ur_ls: peer_urls, client_ur_ls: client_urls, is_learner: learner }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Cluster {
    #[prost(btree_map = "fixed64, message", tag = 1)]
    pub members: BTreeMap<u64, MemberRecord>,
    /// Ids that may never come back.
    #[prost(fixed64, repeated, tag = 2)]
    pub removed: Vec<u64>,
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

    /// Whether the id belonged to a member that has been removed.
    pub fn is_removed(&self, id: MemberId) -> bool {
        self.removed.contains(&id.0)
    }

    pub fn voters(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.values().filter(|member| !member.learner)
    }

    pub fn is_only_voter(&self, id: MemberId) -> bool {
        self.voters().map(MemberRecord::id).eq([id])
    }

    pub fn is_learner(&self, id: MemberId) -> bool {
        self.member(id).is_some_and(|member| member.learner)
    }

    pub(crate) fn membership(&self) -> Membership {
        let ids =
            |learner| self.members.values().filter(|each| each.learner == learner).map(MemberRecord::id).collect();
        Membership { voters: ids(false), learners: ids(true) }
    }

    pub(crate) fn announce(&mut self, announced: MemberRecord) {
        // The first incarnation stands, or a member that lost its data could make itself known again.
        let member = self.members.get_mut(&announced.id);
        if let Some(member) = member.filter(|member| [0, announced.incarnation].contains(&member.incarnation)) {
            (member.name, member.client_urls) = (announced.name, announced.client_urls);
            member.incarnation = announced.incarnation;
        }
    }

    /// The cluster after a change of members.
    pub(crate) fn changed(&self, op: &Op) -> Result<Self, Error> {
        let mut next = self.clone();
        let urls_taken = |id: u64, urls: &[String]| {
            let mut others = self.members.values().filter(|other| other.id != id);
            others.any(|other| other.peer_urls.iter().any(|url| urls.contains(url)))
        };
        match op {
            Op::AddMember(new) => {
                if new.id == 0 || self.members.contains_key(&new.id) || self.removed.contains(&new.id) {
                    return Err(Error::MemberExists);
                }
                if urls_taken(new.id, &new.peer_urls) {
                    return Err(Error::PeerUrlExists);
                }
                if new.learner && self.members.len() - self.voters().count() >= MAX_LEARNERS {
                    return Err(Error::TooManyLearners);
                }
                next.members.insert(new.id, new.clone());
            }
            Op::RemoveMember(id) => {
                next.members.remove(id).ok_or(Error::MemberNotFound)?;
                next.voters().next().ok_or(Error::NotEnoughStarted)?;
                next.removed.push(*id);
            }
            Op::UpdateMember(update) => {
                next.members.get_mut(&update.id).ok_or(Error::MemberNotFound)?.peer_urls = update.peer_ur_ls.clone();
                if urls_taken(update.id, &update.peer_ur_ls) {
                    return Err(Error::PeerUrlExists);
                }
            }
            Op::PromoteMember(id) => {
                let member = next.members.get_mut(id).ok_or(Error::MemberNotFound)?;
                if !std::mem::take(&mut member.learner) {
                    return Err(Error::NotLearner);
                }
            }
            Op::KeepOnlyMember(id) => {
                let kept = next.members.remove(id).ok_or(Error::MemberNotFound)?;
                next.removed.extend(next.members.keys());
                next.members = [(*id, MemberRecord { learner: false, ..kept })].into();
            }
            _ => {}
        }
        Ok(next)
    }

    /// Whether the leader, which alone knows who is up, can make this change without risking the quorum.
    pub(crate) fn vet(
        &self,
        op: &Op,
        followers: &[FollowerProgress],
        commit: Index,
        strict: bool,
    ) -> Result<(), Error> {
        let next = self.changed(op)?;
        let follower = |id: MemberId| followers.iter().find(|follower| follower.id == id);
        // The one member that is no follower is the leader.
        let is_up = |id: MemberId| follower(id).is_none_or(|follower| follower.recent_active);
        let has_majority = |counts: &dyn Fn(&MemberRecord) -> bool| {
            next.voters().filter(|voter| counts(voter)).count() > next.voters().count() / 2
        };
        let started = has_majority(&|voter| !voter.name.is_empty());
        let voters = self.voters().count();
        let up = self.voters().filter(|voter| is_up(voter.id())).count();
        match *op {
            Op::PromoteMember(id) => {
                let in_sync = |learner: &FollowerProgress| {
                    learner.match_index > Index::ZERO && learner.match_index.plus(PROMOTION_LAG) >= commit
                };
                if !follower(MemberId(id)).is_some_and(|learner| learner.recent_active && in_sync(learner)) {
                    return Err(Error::LearnerNotReady);
                }
                if strict && !started { Err(Error::NotEnoughStarted) } else { Ok(()) }
            }
            _ if !strict => Ok(()),
            // A second voter is allowed, or no cluster could grow from one.
            Op::AddMember(ref new) if !new.learner && !started && next.voters().count() > 2 => {
                Err(Error::NotEnoughStarted)
            }
            // Those that are up must be a majority with the new one, which a learner is expected to become.
            Op::AddMember(_) if voters > 1 && up <= voters.div_ceil(2) => Err(Error::Unhealthy),
            Op::RemoveMember(id) if self.members[&id].learner => Ok(()),
            Op::RemoveMember(_) if !started => Err(Error::NotEnoughStarted),
            Op::RemoveMember(_) if !has_majority(&|voter| is_up(voter.id())) => Err(Error::Unhealthy),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_added_if_those_that_are_up_stay_a_majority() {
        let record = |id| MemberRecord { id, name: "started".into(), ..Default::default() };
        for (voters, up, allowed) in
            [(1, 1, true), (2, 2, true), (3, 2, false), (4, 3, true), (5, 3, false), (5, 4, true)]
        {
            let cluster = Cluster { members: (1..=voters).map(|id| (id, record(id))).collect(), removed: Vec::new() };
            let follower =
                |id| FollowerProgress { id: MemberId(id), match_index: Default::default(), recent_active: id <= up };
            let followers: Vec<_> = (2..=voters).map(follower).collect();
            for learner in [false, true] {
                let add = Op::AddMember(MemberRecord { id: 9, learner, ..Default::default() });
                assert_eq!(cluster.vet(&add, &followers, Index(1), true).err(), (!allowed).then_some(Error::Unhealthy));
            }
        }
    }
}
