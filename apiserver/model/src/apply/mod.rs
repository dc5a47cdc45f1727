//! Server-side apply, and the record of which manager owns which field: `metadata.managedFields`.
//!
//! Every write calls one of two functions before admission:
//! - [`apply`] merges an applied configuration into the object. The manager comes to own exactly the fields that it
//!   names, and fields that it has stopped naming are removed unless another manager owns them. Changing another
//!   manager's field is a conflict.
//! - [`track`] handles any other write. The manager takes over each field that it changes, and never conflicts.
//!
//! If an object has owners in other [`Versions`] than the writer's, use [`apply_across`] and [`track_across`] instead.
//! Built-in and custom kinds differ only in how their [`MergeSchema`] is made.
//!
//! The results must equal those of upstream's structured-merge-diff, because both may write the same stored objects.

mod applying;
mod compile;
mod configuration;
mod conflicts;
mod difference;
mod entries;
mod field_set;
mod last_applied;
mod merge_schema;
mod overlay;
mod prune;
mod scale;
#[cfg(test)]
mod tests;
mod tracking;
mod versions;

pub use applying::{MergeError, apply, merge};
pub use entries::is_well_formed;
pub use merge_schema::MergeSchema;
pub use scale::{from_scale, to_scale};
pub use tracking::{restore_timestamps, track};
pub use versions::{ConversionFuture, Versions, apply_across, track_across};

/// The longest name that is derived from a user agent.
const MAX_MANAGER_BYTES: usize = 128;

/// Who makes a write, and through which version and subresource.
#[derive(Clone, Copy, Default)]
pub struct FieldManager<'a> {
    /// The name under which the write is recorded. See [`manager_name`].
    pub manager: &'a str,
    /// The version of the request. The manager's fields are recorded by their paths in this version.
    pub api_version: &'a str,
    /// The subresource of the request, or empty for the main resource.
    pub subresource: &'a str,
    /// The dotted paths of the fields that this write cannot change, and so cannot come to own, such as `status`.
    pub reset_fields: &'a [&'a str],
}

/// The request's `fieldManager` parameter or, if that is empty, the name of the program in its `User-Agent` header.
pub fn manager_name(field_manager: &str, user_agent: &str) -> String {
    if !field_manager.is_empty() {
        return field_manager.to_owned();
    }
    let program = user_agent.split('/').next().unwrap_or_default();
    let mut name: String = program.chars().filter(|character| !character.is_control()).collect();
    name.truncate(name.floor_char_boundary(MAX_MANAGER_BYTES));
    name
}
