//! Counts of what runs have reached. A campaign that never reached something has shown nothing about it.

use std::fmt;

/// Declares [`Count`] and the printed name of each variant in one list, so that the two cannot drift apart.
macro_rules! counts {
    ($($name:ident $text:literal,)*) => {
        /// Something that a run counts.
        #[derive(Clone, Copy, Debug)]
        pub enum Count {
            $(#[doc = concat!("Printed as \"", $text, "\".")] $name,)*
        }

        const NAMES: &[&str] = &[$($text,)*];
    };
}

counts! {
    Runs "runs",
    Answered "operations answered",
    Unknown "operations of unknown outcome",
    Revisions "revisions",
    Events "watch events",
    ProgressReports "progress reports",
    WatchesCompacted "watches ended by compaction",
    ReadsAlone "reads without a barrier",
    Compactions "compactions",
    Defragmentations "defragmentations",
    LeasesExpired "leases expired",
    Elections "leaders elected",
    Transfers "leadership transfers",
    Snapshots "snapshots installed",
    SegmentsFreed "log segments freed",
    Superseded "suffixes superseded",
    Joined "members joined",
    Removed "members that stopped as removed",
    Kills "kills",
    PowerCuts "power cuts",
    Shutdowns "clean shutdowns",
    IoFaults "crashes at an I/O and failed syncs",
    Torn "torn batches dropped",
    NoSpace "writes refused for space",
    DamageReported "flipped bits reported",
    Partitions "partitions",
    ClockJumps "clock jumps",
    Pauses "pauses and stuck disks",
}

/// A number for each [`Count`], over one run or several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; NAMES.len()]);

impl Counts {
    /// How often the thing has happened.
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub(crate) fn add(&mut self, count: Count, amount: u64) {
        self.0[count as usize] += amount;
    }

    /// Adds the counts of other runs to these.
    pub fn merge(&mut self, other: &Self) {
        for (total, amount) in self.0.iter_mut().zip(other.0) {
            *total += amount;
        }
    }

    /// The printed names of the counts that are zero.
    pub fn never_reached(&self) -> Vec<&'static str> {
        NAMES.iter().zip(self.0).filter(|(_, count)| *count == 0).map(|(name, _)| *name).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, count) in NAMES.iter().zip(self.0) {
            writeln!(out, "{count:>12} {name}")?;
        }
        Ok(())
    }
}
