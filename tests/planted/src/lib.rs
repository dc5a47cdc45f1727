//! Bugs that the simulator can switch on, one at a time, to show that its checks catch them.
//!
//! Each has one site, marked by [`planted!`]. Without the feature `on` that is a constant `false`.

#[cfg(all(feature = "on", not(debug_assertions)))]
compile_error!("a release build must not hold the planted bugs");

/// Whether this bug is switched on.
#[macro_export]
macro_rules! planted {
    ($bug:ident) => {
        $crate::Bug::$bug.is_on()
    };
}

macro_rules! bugs {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Bug { $($name,)* }
        pub const ALL: &[Bug] = &[$(Bug::$name,)*];
    };
}

bugs! {
    SkipLogSync,
    SkipDirectorySync,
    FreeSegmentBeforeCheckpoint,
    SkipValueChecksum,
    AcknowledgeBeforeSync,
    CommitOldTermByCounting,
    VoteForShorterLog,
    ReadBeforeFirstCommit,
    ForgetVote,
    ReadWithoutReadIndex,
    JoinEarlierReadRound,
    TakeForwardTwice,
    ResendAfterSnapshot,
    ExpireRenewedLease,
    ProgressAheadOfEvents,
    SkipEventsWhenBehind,
}

#[cfg(feature = "on")]
thread_local! {
    /// The bug that is on in this thread.
    pub static CHOSEN: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

impl Bug {
    #[inline(always)]
    pub fn is_on(self) -> bool {
        #[cfg(feature = "on")]
        return CHOSEN.get() == Some(self);
        #[cfg(not(feature = "on"))]
        false
    }
}
