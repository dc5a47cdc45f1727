//! The API server, through its real binary.

pub mod cluster;
mod differential;
pub mod up;
