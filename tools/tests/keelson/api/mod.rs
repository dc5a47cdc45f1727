//! The API server, through its real binary.

pub mod cluster;
pub mod up;
