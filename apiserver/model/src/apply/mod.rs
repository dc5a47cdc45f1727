//! Server-side apply, and the record of who owns which field: `metadata.managedFields`.
//!
//! Every write calls either [`apply`] or [`track`], before admission. Built-in and custom kinds differ only in how
//! their [`MergeSchema`] is made. An object with owners in other [`Versions`] takes [`apply_across`] or [`track_across`]
//! instead. Nothing here does I/O.

mod applying;
mod configuration;
mod conflicts;
mod difference;
mod entries;
mod last_applied;
mod merging;
mod scale;
mod set;
mod shape;
mod tracking;
mod versions;

pub use applying::{MergeError, apply, merge};
pub use entries::is_well_formed;
pub use scale::{from_scale, to_scale};
pub use shape::MergeSchema;
pub use tracking::{restore_timestamps, track};
pub use versions::{ConversionFuture, Versions, apply_across, track_across};

/// The longest name of a manager, in bytes.
const MAX_MANAGER: usize = 128;

/// Who writes, and through what.
#[derive(Clone, Copy, Default)]
pub struct FieldManager<'a> {
    pub manager: &'a str,
    pub api_version: &'a str,
    pub subresource: &'a str,
    /// Dotted paths that this write cannot change, and so cannot come to own.
    pub reset_fields: &'a [&'a str],
}

/// The `fieldManager` of a request or, without one, the name of its client's program.
pub fn manager_name(field_manager: &str, user_agent: &str) -> String {
    if !field_manager.is_empty() {
        return field_manager.to_owned();
    }
    let program = user_agent.split('/').next().unwrap_or_default();
    let mut name: String = program.chars().filter(|character| !character.is_control()).collect();
    name.truncate(name.floor_char_boundary(MAX_MANAGER));
    name
}

#[cfg(test)]
mod tests;
