//! The API server, through its real binary.

mod admission;
mod apply;
mod audit;
mod authn;
mod authz;
pub mod cluster;
mod connections;
mod controllers;
mod crowds;
mod custom;
mod differential;
mod encryption;
mod envtest;
mod faults;
mod flow;
pub mod kinds;
pub mod mock;
pub mod modes;
mod operator;
mod policy;
mod saved_files;
mod services;
mod takeover;
pub mod up;
mod verbs;
mod workloads;
