//! Decides whether a user may do something.
//!
//! The authorizers (`node`, `rbac` and `webhook`) form a [`Chain`], in the order that the flags or a configuration file
//! give. The first one with an opinion decides, and a request on which none has one is refused. Members of
//! `system:masters` are allowed before any authorizer is asked.
//!
//! Clients ask the chain through `access_review` and `rules_review`.

mod access_review;
mod chain;
mod config;
mod flags;
mod node;
mod rbac;
mod rules_review;
mod webhook;

pub use chain::{Actions, Chain};
pub use config::ConfigError;
pub use flags::Flags;
pub use node::{PodReference, ReferenceKind, node_name, pod_references};
pub use rbac::EscalationCheck;
