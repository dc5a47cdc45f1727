//! Decides when being rejected by other members stops this one.
//!
//! A rejection says that this member was removed, has lost its data, or is of another history. The member that says so
//! may itself be the stale one. A rejected member can do no harm, since nobody takes its messages, so stopping serves
//! only to tell the operator. It can therefore wait for certainty, and it never takes out a member of a working
//! majority.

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

/// How many election timeouts a member goes on looking for a leader, after a single other member has called it removed.
const LEADERLESS_ELECTIONS: u32 = 5;

/// What matters about this member when it is rejected.
pub(super) struct OwnState<'a> {
    cluster: &'a Cluster,
    has_leader: bool,
    /// Whether this member has no data, and has taken part in no election.
    is_blank: bool,
    election_timeout: Duration,
    now: Instant,
}

impl<'a> OwnState<'a> {
    pub fn new(state: &'a Published, election_timeout: Duration) -> Self {
        Self {
            cluster: &state.cluster,
            has_leader: state.stats.leader.is_some(),
            is_blank: !has_seen_election(state) && state.view.revision() <= Revision::FIRST,
            election_timeout,
            now: Instant::now(),
        }
    }
}

/// The members whose latest answer was a rejection.
#[derive(Default)]
pub(super) struct Rejections {
    /// For each such member, since when it has rejected us and we have also had no leader.
    leaderless_since: BTreeMap<MemberId, Instant>,
}

impl Rejections {
    /// Records a member's verdict on a call, or `None` if it did not answer. Returns why this member must stop, if it
    /// must.
    pub fn record(&mut self, from: MemberId, verdict: Option<Verdict>, own_state: &OwnState) -> Option<Error> {
        let reason = match verdict {
            Some(Verdict::Removed) => Error::from(Fault::Removed),
            Some(Verdict::LostData) => Error::from(Fault::LostData),
            Some(Verdict::OtherHistory) => Error::OtherHistory,
            Some(Verdict::Accepted | Verdict::Refused) | None => {
                self.leaderless_since.remove(&from);
                return None;
            }
        };
        let leaderless_since = self.leaderless_since.entry(from).or_insert(own_state.now);
        if own_state.has_leader {
            *leaderless_since = own_state.now;
        }
        let is_stranded = own_state.now >= *leaderless_since + own_state.election_timeout * LEADERLESS_ELECTIONS;

        let voters = own_state.cluster.voters().count();
        let rejecting = own_state
            .cluster
            .voters()
            .filter(|voter| self.leaderless_since.contains_key(&voter.id()))
            .count();
        let by_majority = rejecting > voters / 2;

        // A blank member stops at a single rejection. Two members that had lost their directories would otherwise elect
        // each other, and serve an empty store.
        let has_nothing_to_lose = own_state.is_blank && verdict != Some(Verdict::OtherHistory);

        // After several removals, too few of the voters that we know may be left to make a majority. Then one member's
        // verdict is enough, if that member is on our record and so answers from our own history.
        let is_on_record = own_state.cluster.member(from).is_some_and(|member| member.incarnation != UNRECORDED);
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

    fn leaderless(cluster: &Cluster) -> OwnState<'_> {
        OwnState {
            cluster,
            has_leader: false,
            is_blank: false,
            election_timeout: ELECTION,
            now: Instant::now(),
        }
    }

    #[test]
    fn only_a_majority_that_rejects_at_one_time_stops_a_member() {
        let cluster = cluster(5, 7);
        for verdict in REJECTIONS.map(Some) {
            let mut rejections = Rejections::default();
            let own_state = leaderless(&cluster);
            for (from, verdict) in [(2, verdict), (2, verdict), (3, verdict), (9, verdict), (2, None), (4, verdict)] {
                assert!(rejections.record(MemberId(from), verdict, &own_state).is_none());
            }
            assert!(rejections.record(MemberId(5), verdict, &own_state).is_some());
        }
    }

    #[test]
    fn one_rejection_stops_a_member_that_has_nothing_to_lose() {
        let cluster = cluster(3, UNRECORDED);
        let blank = OwnState { is_blank: true, ..leaderless(&cluster) };
        let stops =
            REJECTIONS.map(|verdict| Rejections::default().record(MemberId(2), Some(verdict), &blank).is_some());
        assert_eq!(stops, [true, true, false]);
    }

    #[test]
    fn one_report_of_removal_stops_a_member_only_if_it_is_from_its_own_history_and_no_leader_comes() {
        let stops = |verdict, incarnation, has_leader| {
            let cluster = cluster(3, incarnation);
            let mut own_state = OwnState { has_leader, ..leaderless(&cluster) };
            let mut rejections = Rejections::default();
            assert!(rejections.record(MemberId(2), Some(verdict), &own_state).is_none());
            own_state.now += ELECTION * LEADERLESS_ELECTIONS;
            rejections.record(MemberId(2), Some(verdict), &own_state).is_some()
        };
        assert!(stops(Verdict::Removed, 7, false));
        assert!(!stops(Verdict::Removed, 7, true));
        assert!(!stops(Verdict::Removed, UNRECORDED, false));
        assert!(!stops(Verdict::LostData, 7, false));
        assert!(!stops(Verdict::OtherHistory, 7, false));
    }
}
