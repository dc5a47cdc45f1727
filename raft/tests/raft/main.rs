//! Raft's tests. The scripts and the random runs drive one simulated cluster, which checks safety at every step.

mod assertions;
mod bad_input;
mod checker;
mod cluster;
mod faults;
mod memory_log;
mod random;
mod scripts;
mod wire;
