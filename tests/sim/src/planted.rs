//! Switches on each planted bug in turn, and runs seeds until one fails.

use keelson_planted::{ALL, Bug, CHOSEN};
use keelson_sim::{Failure, run};

/// The quick budget, in runs.
const SEEDS: u64 = 500;

pub fn catch_all() -> bool {
    ALL.iter().filter(|bug| !catch(**bug)).count() == 0
}

fn catch(bug: Bug) -> bool {
    CHOSEN.set(Some(bug));
    let caught = (0..SEEDS).find_map(|seed| Some((seed, run(seed).err()?)));
    CHOSEN.set(None);
    let Some((seed, Failure(why))) = caught else {
        println!("MISSED {bug:?} in {SEEDS} runs");
        return false;
    };
    let blamed = run(seed).is_ok();
    let verdict = if blamed { "caught" } else { "FAILS EVEN WITHOUT" };
    println!("{verdict} {bug:?}: {:.150}", why.lines().next().unwrap_or_default());
    blamed
}
