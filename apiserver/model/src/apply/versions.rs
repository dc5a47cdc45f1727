//! Writes to an object that has owners in several versions, in which the same field may have different paths.
//!
//! Each manager's fields are named in the version that it wrote. So a write is compared and pruned in each of those
//! versions, by converting the object. A version that [`Versions`] does not list is taken to have the writer's paths.

use std::pin::Pin;

use serde_json::Value;

use super::applying::PendingApply;
use super::configuration::claimed_fields;
use super::difference::{Difference, Zeros};
use super::entries::Entry;
use super::prune::{prune, restore_applied_empties};
use super::tracking::{DifferencesByVersion, track_with_versions};
use super::{FieldManager, MergeSchema, field_set};
use crate::status::Result;

/// A conversion in progress. It may have to wait for a webhook.
pub type ConversionFuture<'a> = Pin<Box<dyn Future<Output = Result<Value>> + Send + 'a>>;

/// The versions of one resource, other than the writer's, in which an object has owners.
pub trait Versions: Sync {
    /// The `apiVersion` and the schema of each version.
    fn shapes(&self) -> Vec<(&str, &MergeSchema)>;

    /// Converts an object to `api_version`. Both its own version and `api_version` are among these versions or are the
    /// writer's. An object that has that version already is returned as it is.
    fn convert<'a>(&'a self, object: Value, api_version: &'a str) -> ConversionFuture<'a>;
}

#[derive(Clone, Copy)]
struct Version<'a> {
    api_version: &'a str,
    schema: &'a MergeSchema,
}

fn list_versions(versions: &dyn Versions) -> Vec<Version<'_>> {
    versions
        .shapes()
        .into_iter()
        .map(|(api_version, schema)| Version { api_version, schema })
        .collect()
}

/// Like [`track`](super::track), for an object that has owners in other versions.
///
/// If a conversion fails, all versions are taken to have the same paths, so that the object can still be updated.
pub async fn track_across(
    schema: &MergeSchema,
    old: &Value,
    new: &mut Value,
    manager: &FieldManager<'_>,
    versions: &dyn Versions,
) {
    let differences = compare_in_versions(old, new, manager, versions, list_versions(versions)).await;
    track_with_versions(schema, Some(old), new, manager, differences.unwrap_or_default());
}

/// Like [`apply`](super::apply), for an object that has owners in other versions. It fails if a conversion fails.
pub async fn apply_across(
    schema: &MergeSchema,
    live: &Value,
    configuration: &Value,
    manager: &FieldManager<'_>,
    force: bool,
    versions: &dyn Versions,
) -> Result<Value> {
    let mut apply = PendingApply::begin(schema, Some(live), configuration, manager)?;
    if let Some(previous) = apply.take_previous_entry() {
        let writers_version = Version { api_version: manager.api_version, schema };
        if let Some(pruned) = prune_across(&apply, &previous, writers_version, versions).await? {
            apply.object = pruned;
        }
        restore_applied_empties(&schema.root, &mut apply.object, configuration);
    }

    let mut with_owners = list_versions(versions);
    with_owners.retain(|version| apply.others.entries.iter().any(|entry| entry.api_version == version.api_version));
    let differences = compare_in_versions(&apply.live, &apply.object, manager, versions, with_owners).await?;
    apply.finish(differences, force)
}

async fn compare_in_versions(
    old: &Value,
    new: &Value,
    manager: &FieldManager<'_>,
    converter: &dyn Versions,
    versions: Vec<Version<'_>>,
) -> Result<DifferencesByVersion> {
    let mut differences = DifferencesByVersion::new();
    if old == new {
        return Ok(differences);
    }
    for Version { api_version, schema } in versions {
        let old = converter.convert(old.clone(), api_version).await?;
        let new = converter.convert(new.clone(), api_version).await?;
        let difference = Difference::between(&schema.root, &old, &new, Zeros::AsGoWritesThem);
        differences.insert(api_version.to_owned(), difference.without(manager.reset_fields));
    }
    Ok(differences)
}

/// Returns the object without the fields of the manager's `previous` entry that nobody owns in any version, or `None`
/// if it is clear from the first step that there are none.
async fn prune_across(
    apply: &PendingApply<'_>,
    previous: &Entry,
    writers_version: Version<'_>,
    converter: &dyn Versions,
) -> Result<Option<Value>> {
    let mut versions = list_versions(converter);
    versions.push(writers_version);
    let resolve = |api_version: &str| {
        versions
            .iter()
            .copied()
            .find(|version| version.api_version == api_version)
            .unwrap_or(writers_version)
    };
    let owned_in =
        |version: Version| apply.owned_fields(|api_version| resolve(api_version).api_version == version.api_version);

    // First prune in the version of the previous entry, heeding only the owners in that version.
    let previous_version = resolve(&previous.api_version);
    let mut object = converter.convert(apply.object.clone(), previous_version.api_version).await?;
    let mut owned = owned_in(previous_version);
    let mut survivors = object.clone();
    prune(previous_version.schema, &mut survivors, &previous.fields, &owned);
    if survivors == object {
        return Ok(None);
    }

    // Then put back what the owners in each other version own. To do so, start again from the whole object in that
    // version, and remove all but those fields and the survivors so far.
    for &version in &versions {
        if version.api_version == previous_version.api_version {
            continue;
        }
        let root = &version.schema.root;
        let mut kept = owned_in(version);
        field_set::add(&mut kept, claimed_fields(root, &converter.convert(survivors, version.api_version).await?));
        survivors = converter.convert(apply.object.clone(), version.api_version).await?;
        let all_fields = claimed_fields(root, &survivors);
        prune(version.schema, &mut survivors, &all_fields, &kept);
    }

    // The conversions may have lost other fields on the way. So the survivors only decide which of the previous entry's
    // fields stay, and the result is pruned from the whole object.
    let survivors = converter.convert(survivors, previous_version.api_version).await?;
    field_set::add(&mut owned, claimed_fields(&previous_version.schema.root, &survivors));
    prune(previous_version.schema, &mut object, &previous.fields, &owned);
    converter.convert(object, writers_version.api_version).await.map(Some)
}
