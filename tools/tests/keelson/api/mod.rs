//! The API server, through its real binary.

mod apply;
pub mod cluster;
mod controllers;
mod differential;
pub mod kinds;
pub mod up;
