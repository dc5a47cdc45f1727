//! When the others' word that this member does not belong among them stops it.
//!
//! The one that says so may itself be the stale one. A member that is refused can do no harm, so stopping only tells
//! the operator, and can wait for certainty. It never takes out a member of a working majority.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelson_engine::Revision;
use keelson_member::state::Cluster;
use keelson_member::{Fault, Published};
use keelson_raft::MemberId;

use super::first_peers::has_seen_election;
use super::history::UNRECORDED;
use super::wire::Verdict;
use crate::Error;

/// For how many election timeouts a member that one other calls removed goes on looking for a leader.
const LEADERLESS_ELECTIONS: u32 = 5;

/// What matters about this member when it is rejected.
pub(super) struct Situation<'a> {
    cluster: &'a Cluster,
    has_leader: bool,
    /// It has no data, and has taken part in no election.
    is_blank: bool,
    election: Duration,
    now: Instant,
}

impl<'a> Situation<'a> {
    pub fn new(state: &'a Published, election: Duration) -> Self {
        Self {
            cluster: &state.cluster,
            has_leader: state.stats.leader.is_some(),
            is_blank: !has_seen_election(state) && state.view.revision() <= Revision::FIRST,
            election,
            now: Instant::now(),
        }
    }
}

/// The members whose last answer was a rejection, each with the time since which this one has also had no leader.
#[derive(Default)]
pub(super) struct Rejections(BTreeMap<MemberId, Instant>);

impl Rejections {
    /// Notes a member's answer to a call, or that it gave none. Returns why this member must stop, if it must.
    pub fn note(&mut self, from: MemberId, verdict: Option<Verdict>, situation: &Situation) -> Option<Error> {
        let reason = match verdict {
            Some(Verdict::Removed) => Error::from(Fault::Removed),
            Some(Verdict::LostData) => Error::from(Fault::LostData),
            Some(Verdict::OtherHistory) => Error::OtherHistory,
            Some(Verdict::Welcome | Verdict::Refused) | None => {
                self.0.remove(&from);
                return None;
            }
        };
        let leaderless_since = self.0.entry(from).or_insert(situation.now);
        if situation.has_leader {
            *leaderless_since = situation.now;
        }
        let is_stranded = situation.now >= *leaderless_since + situation.election * LEADERLESS_ELECTIONS;

        let voters = situation.cluster.voters().count();
        let rejecting = situation.cluster.voters().filter(|voter| self.0.contains_key(&voter.id())).count();
        let by_majority = rejecting > voters / 2;
        // Two members that had lost their directories would otherwise elect each other, and serve an empty store.
        let has_nothing_to_lose = situation.is_blank && verdict != Some(Verdict::OtherHistory);
        // Too few may be left to make a majority. One that we have on record has answered from our own history.
        let is_on_record = situation.cluster.member(from).is_some_and(|member| member.incarnation != UNRECORDED);
        let is_left_behind = verdict == Some(Verdict::Removed) && is_on_record && is_stranded;
        (by_majority || has_nothing_to_lose || is_left_behind).then_some(reason)
    }
}

#[cfg(test)]
mod tests {
    use keelson_member::state::MemberRecord;

    use super::*;

    const ELECTION: Duration = Duration::from_secs(1);
    const REJECTIONS: [Verdict; 3] = [Verdict::Removed, Verdict::LostData, Verdict::OtherHistory];

    fn cluster(voters: u64, incarnation: u64) -> Cluster {
        let record = |id| (id, MemberRecord { id, incarnation, ..MemberRecord::default() });
        Cluster { members: (1..=voters).map(record).collect(), ..Cluster::default() }
    }

    fn leaderless(cluster: &Cluster) -> Situation<'_> {
        Situation { cluster, has_leader: false, is_blank: false, election: ELECTION, now: Instant::now() }
    }

    #[test]
    fn only_a_majority_that_rejects_at_one_time_stops_a_member() {
        let cluster = cluster(5, 7);
        for verdict in REJECTIONS.map(Some) {
            let mut rejections = Rejections::default();
            let situation = leaderless(&cluster);
            for (from, verdict) in [(2, verdict), (2, verdict), (3, verdict), (9, verdict), (2, None), (4, verdict)] {
                assert!(rejections.note(MemberId(from), verdict, &situation).is_none());
            }
            assert!(rejections.note(MemberId(5), verdict, &situation).is_some());
        }
    }

    #[test]
    fn one_word_stops_a_member_that_has_nothing_to_lose() {
        let cluster = cluster(3, UNRECORDED);
        let blank = Situation { is_blank: true, ..leaderless(&cluster) };
        let stops = REJECTIONS.map(|verdict| Rejections::default().note(MemberId(2), Some(verdict), &blank).is_some());
        assert_eq!(stops, [true, true, false]);
    }

    #[test]
    fn one_word_of_removal_stops_a_member_only_if_it_is_from_its_own_history_and_no_leader_comes() {
        let stops = |verdict, incarnation, has_leader| {
            let cluster = cluster(3, incarnation);
            let mut situation = Situation { has_leader, ..leaderless(&cluster) };
            let mut rejections = Rejections::default();
            assert!(rejections.note(MemberId(2), Some(verdict), &situation).is_none());
            situation.now += ELECTION * LEADERLESS_ELECTIONS;
            rejections.note(MemberId(2), Some(verdict), &situation).is_some()
        };
        assert!(stops(Verdict::Removed, 7, false));
        assert!(!stops(Verdict::Removed, 7, true));
        assert!(!stops(Verdict::Removed, UNRECORDED, false));
        assert!(!stops(Verdict::LostData, 7, false));
        assert!(!stops(Verdict::OtherHistory, 7, false));
    }
}
