//! Runs a campaign: `keelson-sim FIRST-SEED COUNT` runs that many seeds, and prints each failure and what they reached.

use std::process::ExitCode;
use std::time::Instant;

use keelson_sim::Counts;

/// A campaign of at least this many runs must reach everything that is counted.
const THOROUGH_RUNS: u64 = 100;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let [Ok(first_seed), Ok(runs)] = arguments[..] else {
        eprintln!("usage: keelson-sim FIRST-SEED COUNT");
        return ExitCode::from(2);
    };
    campaign(first_seed, runs)
}

fn campaign(first_seed: u64, runs: u64) -> ExitCode {
    let mut counts = Counts::default();
    let mut failures = 0;
    let began = Instant::now();
    for seed in first_seed..first_seed.saturating_add(runs) {
        match keelson_sim::run(seed) {
            Ok(report) => counts.merge(&report.counts),
            Err(failure) => {
                println!("{failure}");
                failures += 1;
            }
        }
    }
    println!("{counts}{failures} of {runs} runs failed, in {:.1?}", began.elapsed());

    let never_reached = if runs >= THOROUGH_RUNS {
        counts.never_reached()
    } else {
        Vec::new()
    };
    for name in &never_reached {
        println!("never reached: {name}");
    }
    if failures == 0 && never_reached.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
