//! The API server, through its real binary.

mod apply;
mod authn;
pub mod cluster;
mod controllers;
mod custom;
mod differential;
pub mod kinds;
pub mod mock;
mod services;
pub mod up;
mod workloads;
