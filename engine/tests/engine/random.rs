//! The model, from seeds.

use std::ops::Range;

use crate::model::{self, Reached};

fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    number("KEELSON_SEED").map_or(0..number("KEELSON_SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

#[test]
fn the_engine_agrees_with_a_plain_map() {
    let seeds = seeds(120);
    let mut reached = Reached::new();
    for seed in seeds.clone() {
        println!("seed {seed}");
        let mut bytes = vec![0; 5000];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        model::run(&bytes, &mut reached);
    }
    println!("{reached:#?}");
    assert!(seeds.count() < 100 || (reached.len() == 14 && reached.values().all(|count| *count > 0)));
}

#[test]
fn the_model_takes_any_bytes() {
    for bytes in [&[][..], &[0; 300], &[255; 300], &[127; 300]] {
        model::run(bytes, &mut Reached::new());
    }
}
