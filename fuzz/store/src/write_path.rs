//! The engine beside a reference store, through writes, compactions, snapshots, full disks, crashes and restarts.
//!
//! This is the model of the engine's own tests, with the fuzzer making its choices.

use crate::model;

/// Random bytes, of lengths from 64 to 2,048.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for number in 0..24 {
        let mut bytes = vec![0; 64 << (number % 6)];
        fastrand::Rng::with_seed(number).fill(&mut bytes);
        seeds.push(bytes);
    }
    seeds
}

/// Any bytes make a valid run.
pub fn run(bytes: &[u8]) -> bool {
    model::run(bytes, &mut model::Reached::new());
    true
}
