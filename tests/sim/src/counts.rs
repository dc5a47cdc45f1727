//! What runs reached. A campaign that never got somewhere has shown nothing about it.

use std::fmt;

macro_rules! counts {
    ($($name:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Count { $($name,)* }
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; NAMES.len()]);

impl Counts {
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }

    pub(crate) fn add(&mut self, count: Count, amount: u64) {
        self.0[count as usize] += amount;
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }

    pub fn never_reached(&self) -> Vec<&'static str> {
        NAMES.iter().zip(self.0).filter(|(_, count)| *count == 0).map(|(name, _)| *name).collect()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        NAMES.iter().zip(self.0).try_for_each(|(name, count)| writeln!(out, "{count:>12} {name}"))
    }
}
