//! Runs a campaign: `keelson-sim FIRST COUNT` runs that many seeds, and prints what they reached.

use std::process::ExitCode;
use std::time::Instant;

use keelson_sim::{Counts, Failure};

/// A campaign of at least this many runs must reach everything that is counted.
const THOROUGH_RUNS: u64 = 100;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let passed = match arguments.iter().map(|argument| argument.parse()).collect::<Vec<_>>()[..] {
        [Ok(first), Ok(count)] => campaign(first, count),
        _ => {
            eprintln!("usage: keelson-sim FIRST-SEED COUNT");
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn campaign(first: u64, count: u64) -> bool {
    let mut counts = Counts::default();
    let mut failures = 0;
    let began = Instant::now();
    for seed in first..first.saturating_add(count) {
        match keelson_sim::run(seed) {
            Ok(report) => counts.merge(&report.counts),
            Err(Failure(why)) => {
                println!("{why}");
                failures += 1;
            }
        }
    }
    println!("{counts}{failures} of {count} runs failed, in {:.1?}", began.elapsed());
    let missed = if count >= THOROUGH_RUNS {
        counts.never_reached()
    } else {
        Vec::new()
    };
    missed.iter().for_each(|what| println!("never reached: {what}"));
    failures == 0 && missed.is_empty()
}
