//! What a world is made of. Each run draws its own, since no one mix finds every bug.

use keelson_engine::Options;

use crate::{MILLISECOND, Time, one_in, pick};

#[derive(Clone, Debug)]
pub struct Settings {
    pub members: usize,
    pub options: Options,
    pub heartbeat: Time,
    pub election: Time,
    pub quota_bytes: u64,
    pub strict_reconfig: bool,
    pub force_new_cluster: bool,
    /// The usual time for a message, a write to the log, and a background task. Each takes half to twice that.
    pub network_delay: Time,
    pub write_delay: Time,
    pub task_delay: Time,
    /// One message in this many is lost, and as many are repeated or late. Zero is none.
    pub unreliable: u32,
    /// One in this many hand-overs between threads takes long. Zero is none.
    pub stalls: u32,
    /// The slowest that a clock may run, in hundredths of true time.
    pub slowest_clock: u64,
}

impl Settings {
    /// Nothing goes wrong unless a script makes it.
    pub fn calm(members: usize) -> Self {
        Self {
            members,
            options: Options {
                segment_bytes: 16 << 10,
                checkpoint_entries: 100,
                checkpoint_bytes: 64 << 10,
                retained_entries: 50,
                retained_segments: 4,
                reserve_bytes: 16 << 10,
            },
            heartbeat: 30 * MILLISECOND,
            election: 150 * MILLISECOND,
            quota_bytes: u64::MAX,
            strict_reconfig: true,
            force_new_cluster: false,
            network_delay: 200,
            write_delay: 500,
            task_delay: 2 * MILLISECOND,
            unreliable: 0,
            stalls: 0,
            slowest_clock: 100,
        }
    }

    pub(crate) fn random(random: &mut fastrand::Rng) -> Self {
        let members = pick(random, &[1, 3, 3, 3, 5]);
        Self {
            options: Options {
                segment_bytes: pick(random, &[4, 8, 32]) << 10,
                checkpoint_entries: pick(random, &[20, 100, 1000]),
                retained_entries: pick(random, &[5, 40, 1000]),
                retained_segments: pick(random, &[1, 4, 20]),
                ..Self::calm(members).options
            },
            quota_bytes: if one_in(random, 10) { 40 << 10 } else { u64::MAX },
            strict_reconfig: random.bool(),
            network_delay: pick(random, &[100, 1000, 4000]),
            write_delay: pick(random, &[200, 2000, 8000]),
            task_delay: pick(random, &[1, 10, 50]) * MILLISECOND,
            unreliable: pick(random, &[0, 300, 40]),
            stalls: pick(random, &[0, 1000, 100]),
            slowest_clock: pick(random, &[100, 70]),
            ..Self::calm(members)
        }
    }
}
