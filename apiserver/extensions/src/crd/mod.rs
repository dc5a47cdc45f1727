//! Custom resource definitions, and the kinds that they define.
//!
//! `definition` is the strategy of CustomResourceDefinition itself, and `custom` that of each version that one defines.
//! Both work through `schema`, and do no I/O. `serving` keeps the registry in step with the stored definitions.

mod custom;
mod definition;
mod schema;
mod serving;

use std::sync::Arc;

use keelson_kinds::Strategy;

pub use custom::version_rank;
pub use serving::Definitions;

/// Returns the strategy of CustomResourceDefinition if the arguments name that resource, and `None` for any other.
pub fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    if api_version == definition::API_VERSION && plural == definition::PLURAL {
        Some(Arc::new(definition::Definition))
    } else {
        None
    }
}

#[cfg(test)]
mod tests;
