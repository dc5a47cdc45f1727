//! Counts what happened in a campaign.
//!
//! A campaign in which something never happened has shown nothing about it. So a campaign fails if a count that it is
//! meant to raise stays at zero.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::{Fault, Settings};

/// A campaign of at least this many faults must also produce the events that are rare.
const LONG_CAMPAIGN_FAULTS: usize = 40;

/// Something that is counted, other than a fault. [`LABELS`] says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Count {
    KilledAgain,
    Resets,
    Stalls,
    Elections,
    Snapshots,
    Answered,
    Refused,
    Failed,
    TimedOut,
    Creates,
    Updates,
    Deletes,
    Conflicts,
    Gets,
    Lists,
    Compactions,
    Defragmentations,
    Expiries,
    Events,
    ProgressReports,
    WatchesResumed,
    WatchesCompacted,
    Hashes,
}

/// Every count with its label, in the order in which they are printed.
const LABELS: &[(Count, &str)] = &[
    (Count::KilledAgain, "kills during a restart"),
    (Count::Resets, "peer connections reset"),
    (Count::Stalls, "peer transfers held up"),
    (Count::Elections, "elections seen"),
    (Count::Snapshots, "snapshots installed"),
    (Count::Answered, "operations answered"),
    (Count::Refused, "operations refused"),
    (Count::Failed, "operations that failed, outcome unknown"),
    (Count::TimedOut, "operations that timed out, outcome unknown"),
    (Count::Creates, "creates"),
    (Count::Updates, "updates"),
    (Count::Deletes, "deletes"),
    (Count::Conflicts, "failed comparisons"),
    (Count::Gets, "gets"),
    (Count::Lists, "lists of several pages"),
    (Count::Compactions, "compactions"),
    (Count::Defragmentations, "defragmentations"),
    (Count::Expiries, "leases that expired with keys"),
    (Count::Events, "watch events"),
    (Count::ProgressReports, "progress reports"),
    (Count::WatchesResumed, "watches resumed"),
    (Count::WatchesCompacted, "watches ended by compaction"),
    (Count::Hashes, "hashes taken"),
];

/// How often each fault was injected, and each other thing of interest happened. It displays as one count a line.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    faults: BTreeMap<Fault, u64>,
    others: BTreeMap<Count, u64>,
}

impl Counts {
    /// How many faults of this kind were injected and ended.
    pub fn faults(&self, kind: Fault) -> u64 {
        self.faults.get(&kind).copied().unwrap_or(0)
    }

    pub(crate) fn add_fault(&mut self, kind: Fault) {
        *self.faults.entry(kind).or_default() += 1;
    }

    fn get(&self, count: Count) -> u64 {
        self.others.get(&count).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, count: Count, amount: u64) {
        *self.others.entry(count).or_default() += amount;
    }

    /// Fails if any of these counts is zero.
    pub(crate) fn require(&self, required: &[Count]) -> Result<()> {
        let mut missing = Vec::new();
        for &(count, label) in LABELS {
            if required.contains(&count) && self.get(count) == 0 {
                missing.push(label);
            }
        }
        ensure!(missing.is_empty(), "the campaign reached too little: no {}", missing.join(", no "));
        Ok(())
    }

    /// Checks that the faults had the effects that they are meant to have, provided that every kind was injected.
    pub(crate) fn check_fault_effects(&self, settings: &Settings) -> Result<()> {
        if self.faults.len() < Fault::value_variants().len() {
            return Ok(());
        }
        let mut required = vec![Count::Elections, Count::Resets, Count::Stalls, Count::Failed];
        if settings.store_flags.iter().any(|flag| flag.contains("snapshot-catchup-entries")) {
            required.push(Count::Snapshots);
        }
        if settings.faults >= LONG_CAMPAIGN_FAULTS {
            required.extend([Count::Refused, Count::WatchesCompacted]);
        }
        self.require(&required)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (fault, amount) in &self.faults {
            writeln!(formatter, "{amount:>8} {fault}")?;
        }
        for &(count, label) in LABELS {
            writeln!(formatter, "{:>8} {label}", self.get(count))?;
        }
        Ok(())
    }
}
