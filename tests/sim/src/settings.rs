//! The parameters of a world. Each random run draws its own, since no single mix finds every bug.

use keelson_engine::Options;

use crate::{MILLISECOND, Time, one_in, pick};

/// The members' configuration, and how their disks, clocks and network behave.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many members found the cluster. A random run keeps it near that size.
    pub members: usize,
    /// The engine's limits. They are tiny, so that a short run rotates, checkpoints and frees many segments.
    pub options: Options,
    /// The interval between a leader's heartbeats.
    pub heartbeat: Time,
    /// The election timeout.
    pub election: Time,
    /// As `--quota-backend-bytes`.
    pub quota_bytes: u64,
    /// As `--strict-reconfig-check`.
    pub strict_reconfig: bool,
    /// As `--force-new-cluster`, for every member that starts while it is set.
    pub force_new_cluster: bool,
    /// The usual time for a message. Each takes between half and twice that.
    pub network_delay: Time,
    /// The usual time to write and sync a batch of the log, which varies in the same way.
    pub write_delay: Time,
    /// The usual time for a background task, which varies in the same way.
    pub task_delay: Time,
    /// One message in this many is lost, as many are repeated, and as many come late. Zero means none.
    pub message_fault_odds: u32,
    /// One hand-over between threads in this many takes very long. Zero means none.
    pub stall_odds: u32,
    /// The slowest that a machine's clock may run, as a percentage of true time.
    pub min_clock_percent: u64,
}

impl Settings {
    /// Settings under which nothing goes wrong, unless a script makes it.
    pub fn reliable(members: usize) -> Self {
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
            message_fault_odds: 0,
            stall_odds: 0,
            min_clock_percent: 100,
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
                ..Self::reliable(members).options
            },
            quota_bytes: if one_in(random, 10) { 40 << 10 } else { u64::MAX },
            strict_reconfig: random.bool(),
            network_delay: pick(random, &[100, 1000, 4000]),
            write_delay: pick(random, &[200, 2000, 8000]),
            task_delay: pick(random, &[1, 10, 50]) * MILLISECOND,
            message_fault_odds: pick(random, &[0, 300, 40]),
            stall_odds: pick(random, &[0, 1000, 100]),
            min_clock_percent: pick(random, &[100, 70]),
            ..Self::reliable(members)
        }
    }
}
