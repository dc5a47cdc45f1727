//! The ways in which a run can fail.

use crate::{MILLISECOND, Time};

/// The check that failed, with the facts for whoever replays the run.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// One of Raft's guarantees is broken, though no client may have seen the effect yet.
    #[error("Raft: {0}")]
    Raft(String),
    /// Two members hold different states at the same applied index.
    #[error("State: {0}")]
    State(String),
    /// A member's serializable reads would have gone back in time.
    #[error("Read: {0}")]
    Read(String),
    /// A member stopped, or met damage, although nothing was done to it that would explain that.
    #[error("Fault: {0}")]
    Fault(String),
    /// The cluster does not recover after the faults have stopped, or a member spins.
    #[error("Progress: {0}")]
    Progress(String),
    /// An assertion failed, in the product or in the simulator.
    #[error("Panic: {0}")]
    Panic(String),
    /// What clients saw breaks a rule of `keelson-check`. The text begins with the rule's name.
    #[error("{0}")]
    History(String),
    /// The cluster did not settle, and its history is wrong too. The wrong history is often the cause.
    #[error("{settling}\nand then {history}")]
    Both {
        /// What failed while the cluster was settling.
        settling: Box<Failure>,
        /// What is wrong with the history.
        history: Box<Failure>,
    },
}

/// A random run that failed.
#[derive(Debug, thiserror::Error)]
#[error("seed {seed}, at {} ms: {failure}", time / MILLISECOND)]
pub struct RunFailure {
    /// Replays the run.
    pub seed: u64,
    /// When the failure was noticed. The history is checked only at the end of a run.
    pub time: Time,
    /// The check that failed.
    pub failure: Failure,
}
