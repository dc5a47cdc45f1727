//! The API server, through its real binary.

pub mod cluster;
mod differential;
mod controllers;
pub mod up;
