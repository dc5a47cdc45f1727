//! A sample of random runs, small enough for every test run.

use keelson_sim::{Count, Counts, OPERATIONS, run};

#[test]
fn a_sample_of_runs_is_clean_and_reaches_the_hard_parts() {
    let mut counts = Counts::default();
    for seed in 0..40 {
        let report = run(seed).unwrap();
        assert!(report.counts.get(Count::Answered) >= OPERATIONS, "seed {seed}");
        counts.merge(&report.counts);
    }
    println!("{counts}");
    assert_eq!(counts.never_reached(), [""; 0]);
}

#[test]
fn the_last_voter_recovers_after_forgetting_a_removal() {
    for seed in [2625, 3267] {
        assert!(run(seed).unwrap().counts.get(Count::Answered) >= OPERATIONS, "seed {seed}");
    }
}

#[test]
fn one_seed_gives_one_trace() {
    let [first, again, other] = [100, 100, 101].map(|seed| run(seed).unwrap());
    assert_eq!((first.digest, first.counts), (again.digest, again.counts));
    assert_ne!(first.digest, other.digest);
}
