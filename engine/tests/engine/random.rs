//! Runs the model from seeds.

use std::ops::Range;

use crate::model::{self, Reached};

const DEFAULT_SEED_COUNT: u64 = 120;
const BYTES_PER_RUN: usize = 5000;
/// This many runs must reach every kind of event that the model counts.
const THOROUGH_SEED_COUNT: usize = 100;
const EVENT_KINDS: usize = 14;

fn seeds() -> Range<u64> {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match variable("KEELSON_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..variable("KEELSON_SEEDS").unwrap_or(DEFAULT_SEED_COUNT),
    }
}

#[test]
fn the_engine_agrees_with_the_reference_store() {
    let seeds = seeds();
    let mut reached = Reached::new();
    for seed in seeds.clone() {
        println!("seed {seed}");
        let mut bytes = vec![0; BYTES_PER_RUN];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        model::run(&bytes, &mut reached);
    }

    println!("{reached:#?}");
    if seeds.count() >= THOROUGH_SEED_COUNT {
        assert_eq!(reached.len(), EVENT_KINDS);
        assert!(reached.values().all(|count| *count > 0));
    }
}

#[test]
fn the_model_takes_any_bytes() {
    for bytes in [&[][..], &[0; 300], &[255; 300], &[127; 300]] {
        model::run(bytes, &mut Reached::new());
    }
}
