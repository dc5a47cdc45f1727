//! Deterministic simulation: whole clusters of real members, with their real engine, Raft and watches, on one thread.
//!
//! A [`World`] is the machines, their disks and clocks, and the network. It drives each member as the server does,
//! and records what clients see. A test may script one. [`run`] makes one from a seed, puts it under random load and
//! faults, lets it settle, and checks the history. The same seed gives the same run.

mod counts;
mod run;
mod settings;
pub mod shapes;
mod world;

pub use counts::{Count, Counts};
pub use run::{OPERATIONS, Report, run};
pub use settings::Settings;
pub use world::{Answer, Stop, World};

/// Simulated time, in microseconds.
pub type Time = u64;
pub const MILLISECOND: Time = 1000;
pub const SECOND: Time = 1000 * MILLISECOND;

/// Why a run fails.
#[derive(Debug)]
pub struct Failure(pub String);

type Verdict<T = ()> = Result<T, Failure>;

macro_rules! ensure {
    ($holds:expr, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::Failure(format!($($detail)+)));
        }
    };
}
use ensure;

/// One time in `odds`, and never for zero.
fn one_in(random: &mut fastrand::Rng, odds: u32) -> bool {
    odds != 0 && random.u32(..odds) == 0
}

fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
