//! Deterministic simulation: whole clusters of real members, with their real engine, Raft and watches, on one thread.
//!
//! A [`World`] is the machines, their disks and clocks, and the network. It drives each member as the server does, and
//! records what clients see. A test can script a world step by step. [`run`] makes one from a seed, puts it under
//! random load and faults, lets it settle, and checks its history.
//!
//! The same seed always gives the same run, so nothing here may read a real clock or iterate over a hash map. Drawing
//! one more random number, or drawing two in another order, changes what every seed does.

mod counts;
mod failure;
pub mod requests;
mod run;
mod settings;
mod world;

pub use counts::{Count, Counts};
pub use failure::{Failure, RunFailure};
pub use run::{OPERATIONS, Report, run};
pub use settings::Settings;
pub use world::{Answer, Stop, World};

/// Simulated time, in microseconds.
pub type Time = u64;
/// One simulated millisecond.
pub const MILLISECOND: Time = 1000;
/// One simulated second.
pub const SECOND: Time = 1000 * MILLISECOND;

/// The result of anything that makes a check on the way.
type Verdict<T = ()> = Result<T, Failure>;

/// True one time in `odds`, and never if `odds` is zero.
fn one_in(random: &mut fastrand::Rng, odds: u32) -> bool {
    odds != 0 && random.u32(..odds) == 0
}

/// One of the choices. Repeating a choice makes it likelier.
fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
