//! The engine beside a plain map, through writes, compactions, snapshots, full disks, crashes and reopenings.

use crate::model;

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |seed: u64| {
        let mut bytes = vec![0; 64 << (seed % 6)];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    };
    (0..24).map(seed).collect()
}

pub fn run(bytes: &[u8]) -> bool {
    model::run(bytes, &mut model::Reached::new());
    true
}
