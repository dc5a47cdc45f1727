//! What a campaign reached. One that never got somewhere has shown nothing about it.

use std::collections::BTreeMap;
use std::fmt;

use clap::ValueEnum;

use crate::{Fault, Settings};

/// A campaign of at least this many faults must also reach what takes luck.
const THOROUGH_FAULTS: usize = 40;

macro_rules! counts {
    ($($name:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Count { $($name,)* }
        const NAMES: &[(Count, &str)] = &[$((Count::$name, $text),)*];
    };
}

counts! {
    KilledAgain "kills during a restart",
    Resets "peer connections reset",
    Stalls "peer transfers held up",
    Elections "elections seen",
    Snapshots "snapshots installed",
    Answered "operations answered",
    Refused "operations refused",
    Failed "operations that failed, outcome unknown",
    TimedOut "operations that timed out, outcome unknown",
    Creates "creates",
    Updates "updates",
    Deletes "deletes",
    Conflicts "failed comparisons",
    Gets "gets",
    Lists "lists of several pages",
    Compactions "compactions",
    Defragmentations "defragmentations",
    Expiries "leases that expired with keys",
    Events "watch events",
    ProgressReports "progress reports",
    WatchesResumed "watches resumed",
    WatchesCompacted "watches ended by compaction",
    Hashes "hashes taken",
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub(crate) faults: BTreeMap<Fault, u64>,
    others: BTreeMap<Count, u64>,
}

impl Counts {
    pub fn faults(&self, kind: Fault) -> u64 {
        self.faults.get(&kind).copied().unwrap_or(0)
    }

    pub(crate) fn get(&self, count: Count) -> u64 {
        self.others.get(&count).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, count: Count, amount: u64) {
        *self.others.entry(count).or_default() += amount;
    }

    pub(crate) fn require(&self, counts: &[Count]) -> anyhow::Result<()> {
        let missed = NAMES.iter().filter(|(count, _)| counts.contains(count) && self.get(*count) == 0);
        let missed: Vec<_> = missed.map(|(_, name)| *name).collect();
        anyhow::ensure!(missed.is_empty(), "the campaign reached too little: no {}", missed.join(", no "));
        Ok(())
    }

    /// Whether the faults had the effects that they are for. Less than one round of every kind owes none.
    pub(crate) fn check_effects(&self, settings: &Settings) -> anyhow::Result<()> {
        if self.faults.len() < Fault::value_variants().len() {
            return Ok(());
        }
        let mut owed = vec![Count::Elections, Count::Resets, Count::Stalls, Count::Failed];
        if settings.store_flags.iter().any(|flag| flag.contains("snapshot-catchup-entries")) {
            owed.push(Count::Snapshots);
        }
        if settings.faults >= THOROUGH_FAULTS {
            owed.extend([Count::Refused, Count::WatchesCompacted]);
        }
        self.require(&owed)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.faults.iter().try_for_each(|(fault, count)| writeln!(out, "{count:>8} {fault}"))?;
        NAMES.iter().try_for_each(|(count, name)| writeln!(out, "{:>8} {name}", self.get(*count)))
    }
}
