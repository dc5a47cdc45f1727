//! The built-in kinds. The generated table gives each its names and schema, and a [`Strategy`] adds the rest.
//! Nothing here does I/O.

use keelson_model::table;

pub mod admission;
mod basic;
pub mod cluster;
pub mod columns;
pub mod common;
mod confidential;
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

pub use confidential::is_confidential;
pub use kind::{Kind, Schema};
pub use strategy::{Change, Scale, SelectableField, Strategy};
pub use unstored::body_kind;

/// Every built-in resource whose objects are stored, in the order of discovery.
pub fn stored() -> impl Iterator<Item = Kind> {
    table::resources()
        .iter()
        .filter_map(|names| Kind::built_in(names, strategy(&names.api_version, &names.plural)?))
}

fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    let families = [
        basic::strategy,
        workloads::strategy,
        network::strategy,
        cluster::strategy,
        rbac::strategy,
        flow::strategy,
        admission::strategy,
    ];
    families.into_iter().find_map(|family| family(api_version, plural))
}

#[cfg(test)]
mod testing;

#[cfg(test)]
mod message_tests;
