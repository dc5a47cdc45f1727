//! What is particular to each built-in kind: its defaults, validation, warnings and table columns.
//!
//! A [`Kind`] is one version of one resource. The generated table in `keelson-model` gives its names and schema, and a
//! [`Strategy`] adds its behaviour. Custom resources implement the same trait, so one request path serves every kind.
//!
//! Invariants:
//! - Nothing here does I/O. A rule that needs another object belongs to admission or to the registry.
//! - Field errors and warnings have the wording, field paths and order of kube-apiserver's, which the comments call
//!   "upstream". Where a path or a message looks wrong, it is wrong in the same way there.
//!
//! The strategies are grouped in `basic`, [`workloads`], [`network`], [`cluster`], [`rbac`], [`flow`] and
//! [`admission`]. They are written with the helpers in [`common`], [`metadata`], [`columns`], `rules` and `fields`.
//! [`quota`] says what an object counts for under a ResourceQuota.
//!
//! Free functions are named for what they take and give:
//!
//! | Name | What it does |
//! | --- | --- |
//! | `set_*_defaults` | Fills in absent fields |
//! | `validate_*` | Takes a [`FieldRef`](common::FieldRef), and adds field errors to a list |
//! | `check_*` | Takes a string, and returns the rules that it breaks |
//! | `warn_*` | Adds warnings about a valid object |

pub mod admission;
mod basic;
pub mod cluster;
pub mod columns;
pub mod common;
mod confidential;
mod field_ref;
mod fields;
pub mod flow;
mod json_errors;
mod kind;
pub mod metadata;
pub mod network;
pub mod quota;
pub mod rbac;
mod rules;
mod strategy;
mod unstored;
pub mod workloads;

use std::sync::Arc;

use keelson_model::table;

pub use confidential::is_confidential;
pub use kind::{Kind, Schema};
pub use strategy::{Change, Scale, SelectableField, Strategy};
pub use unstored::body_kind;

/// Every built-in resource whose objects are stored, in the order of discovery.
pub fn stored() -> impl Iterator<Item = Kind> {
    table::resources().iter().filter_map(|resource| {
        let strategy = strategy(&resource.api_version, &resource.plural)?;
        Kind::built_in(resource, strategy)
    })
}

fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    let lookups = [
        basic::strategy,
        workloads::strategy,
        network::strategy,
        cluster::strategy,
        rbac::strategy,
        flow::strategy,
        admission::strategy,
    ];
    lookups.into_iter().find_map(|lookup| lookup(api_version, plural))
}

#[cfg(test)]
mod testing;

#[cfg(test)]
mod message_tests;
