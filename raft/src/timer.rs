//! When a member that does not lead should campaign. Time decides only that, and never what is safe.

use crate::Config;

/// The wait for an election doubles at most this often, so that the shift cannot overflow.
const MAX_BACKOFF_DOUBLINGS: u32 = 16;

/// The election timer of a follower or a candidate. It stands still while the member leads.
///
/// Where several members would otherwise campaign at the same moment, they take turns by rank. A member's rank is the
/// number of voters that have a lower id.
#[derive(Clone, Debug)]
pub(crate) struct ElectionTimer {
    rng: fastrand::Rng,
    heartbeat_ticks: u64,
    election_ticks: u64,
    /// The member may campaign once this is zero.
    remaining_ticks: u64,
    ticks_since_leader: u64,
    /// How many terms have begun since a leader was last heard.
    terms_without_leader: u32,
}

impl ElectionTimer {
    /// The first campaign comes early, so that a new cluster is soon ready. If the cluster has a leader already, the
    /// pre-vote fails and does no harm.
    pub fn new(config: &Config, mut rng: fastrand::Rng, rank: u64) -> ElectionTimer {
        let heartbeat_ticks = u64::from(config.heartbeat_ticks);
        let jitter = rng.u64(..=heartbeat_ticks / 2);
        ElectionTimer {
            rng,
            heartbeat_ticks,
            election_ticks: config.election_ticks.into(),
            remaining_ticks: heartbeat_ticks * (rank + 1) + jitter,
            ticks_since_leader: 0,
            terms_without_leader: 0,
        }
    }

    pub fn tick(&mut self) {
        self.remaining_ticks = self.remaining_ticks.saturating_sub(1);
        self.ticks_since_leader += 1;
    }

    pub fn has_expired(&self) -> bool {
        self.remaining_ticks == 0
    }

    /// Whether a leader was heard within the shortest election timeout.
    pub fn heard_leader_recently(&self) -> bool {
        self.ticks_since_leader < self.election_ticks
    }

    /// Starts a full election timeout, because the term has a working leader.
    pub fn reset_for_leader(&mut self) {
        self.ticks_since_leader = 0;
        self.terms_without_leader = 0;
        self.reset_randomized(self.election_ticks);
    }

    /// Cuts the timeout short, because the leader is known to be down. All its followers notice at about the same time,
    /// so they campaign a third of a heartbeat apart.
    pub fn reset_for_dead_leader(&mut self, rank: u64) {
        self.remaining_ticks = 1 + rank * self.heartbeat_ticks.div_ceil(3);
    }

    /// Waits for the answers to a pre-vote. A pre-vote costs no sync and disturbs nobody, so it is repeated about as
    /// often as a heartbeat.
    pub fn reset_for_pre_vote(&mut self) {
        self.reset_randomized(self.heartbeat_ticks.div_ceil(2));
    }

    /// Waits for the election of a term that has just begun.
    pub fn reset_for_new_term(&mut self) {
        self.terms_without_leader = self.terms_without_leader.saturating_add(1);
        self.reset_for_election();
    }

    /// Waits for an election to be decided. The wait is short at first, so that a split vote costs little. It doubles
    /// with each term that elects nobody, up to an election timeout, so that slow disks and links get their time.
    pub fn reset_for_election(&mut self) {
        let doublings = self.terms_without_leader.clamp(1, MAX_BACKOFF_DOUBLINGS);
        let backoff_ticks = self.heartbeat_ticks << doublings;
        self.reset_randomized(backoff_ticks.min(self.election_ticks));
    }

    /// Waits between one and two times `ticks`, so that members seldom time out together.
    fn reset_randomized(&mut self, ticks: u64) {
        self.remaining_ticks = self.rng.u64(ticks..2 * ticks);
    }
}
