//! When a member that does not lead should campaign. Time decides only that, never what is safe.

use crate::Config;

#[derive(Clone, Debug)]
pub(crate) struct Timer {
    rng: fastrand::Rng,
    heartbeat: u64,
    election: u64,
    /// Ticks until the next campaign.
    remaining: u64,
    /// Ticks since a leader was last heard.
    silence: u64,
    /// Terms begun since a leader was last known.
    failed_terms: u32,
}

impl Timer {
    /// The first campaign comes early, in order of rank. If there is a leader already, the pre-vote fails harmlessly.
    pub fn new(config: &Config, rng: fastrand::Rng, rank: u64) -> Timer {
        let heartbeat = config.heartbeat_ticks.into();
        let election = config.election_ticks.into();
        let mut timer = Timer { rng, heartbeat, election, remaining: 0, silence: 0, failed_terms: 0 };
        timer.remaining = heartbeat * (rank + 1) + timer.rng.u64(..=heartbeat / 2);
        timer
    }

    pub fn tick(&mut self) {
        self.remaining = self.remaining.saturating_sub(1);
        self.silence += 1;
    }

    pub fn expired(&self) -> bool {
        self.remaining == 0
    }

    pub fn heard_recently(&self) -> bool {
        self.silence < self.election
    }

    pub fn heard_leader(&mut self) {
        self.silence = 0;
        self.failed_terms = 0;
        self.wait_about(self.election);
    }

    /// The survivors all notice at about the same time, so they take turns.
    pub fn leader_died(&mut self, rank: u64) {
        self.remaining = 1 + rank * self.heartbeat.div_ceil(3);
    }

    /// A pre-vote costs no sync and disturbs nobody, so it is repeated as often as a heartbeat.
    pub fn await_pre_votes(&mut self) {
        self.wait_about(self.heartbeat.div_ceil(2));
    }

    pub fn term_began(&mut self) {
        self.failed_terms = self.failed_terms.saturating_add(1);
        self.await_election();
    }

    /// Short at first, so that a split vote costs little. It doubles with each failure, so that slow disks and links
    /// get their time.
    pub fn await_election(&mut self) {
        self.wait_about(self.election.min(self.heartbeat << self.failed_terms.clamp(1, 16)));
    }

    fn wait_about(&mut self, ticks: u64) {
        self.remaining = self.rng.u64(ticks..2 * ticks);
    }
}
