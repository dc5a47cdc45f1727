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

/// The strategy of CustomResourceDefinition, if that is what is asked for.
pub fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    ((api_version, plural) == (definition::API_VERSION, definition::PLURAL))
        .then(|| Arc::new(definition::Definition) as _)
}

#[cfg(test)]
mod tests;
