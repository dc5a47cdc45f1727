//! Writes to an object that has owners in several versions, whose fields have different paths.
//!
//! Each owner's fields are named in the version that it wrote. So a write is judged in each of those versions, by
//! converting the object. The paths of a version that [`Versions`] does not list are taken to be the writer's.

use std::pin::Pin;

use crate::status::Result;
use serde_json::Value;

use crate::apply::applying::Apply;
use crate::apply::configuration::claims;
use crate::apply::difference::{Difference, Reading};
use crate::apply::entries::Entry;
use crate::apply::merging::{prune, restate_empty};
use crate::apply::tracking::{Elsewhere, track_with};
use crate::apply::{FieldManager, MergeSchema, set};

pub type ConversionFuture<'a> = Pin<Box<dyn Future<Output = Result<Value>> + Send + 'a>>;

/// The versions of one resource, other than the writer's, in which an object has owners.
pub trait Versions: Sync {
    /// Each one's `apiVersion` and shape.
    fn shapes(&self) -> Vec<(&str, &MergeSchema)>;

    /// Converts an object of one of them, or of the writer's version, to another. The same version needs no work.
    fn convert<'a>(&'a self, object: Value, api_version: &'a str) -> ConversionFuture<'a>;
}

/// Like [`track`](crate::apply::track). It cannot fail, so that an object can be updated while its conversion is broken.
pub async fn track_across(
    shape: &MergeSchema,
    old: &Value,
    new: &mut Value,
    writer: &FieldManager<'_>,
    versions: &dyn Versions,
) {
    let elsewhere = compare(old, new, writer, versions, versions.shapes()).await.unwrap_or_default();
    track_with(shape, Some(old), new, writer, elsewhere);
}

/// Like [`apply`](crate::apply::apply).
pub async fn apply_across(
    shape: &MergeSchema,
    live: &Value,
    configuration: &Value,
    writer: &FieldManager<'_>,
    force: bool,
    versions: &dyn Versions,
) -> Result<Value> {
    let mut apply = Apply::begin(shape, Some(live), configuration, writer)?;
    if let Some(earlier) = apply.take_earlier_claim() {
        if let Some(pruned) = prune_across(&apply, &earlier, (writer.api_version, shape), versions).await? {
            apply.object = pruned;
        }
        restate_empty(&shape.root, &mut apply.object, configuration);
    }
    let mut with_owners = versions.shapes();
    with_owners.retain(|(api_version, _)| apply.others.0.iter().any(|entry| entry.api_version == *api_version));
    let elsewhere = compare(&apply.live, &apply.object, writer, versions, with_owners).await?;
    apply.finish(elsewhere, force)
}

async fn compare(
    old: &Value,
    new: &Value,
    writer: &FieldManager<'_>,
    versions: &dyn Versions,
    wanted: Vec<(&str, &MergeSchema)>,
) -> Result<Elsewhere> {
    let mut elsewhere = Elsewhere::new();
    if old == new {
        return Ok(elsewhere);
    }
    for (api_version, shape) in wanted {
        let old = versions.convert(old.clone(), api_version).await?;
        let new = versions.convert(new.clone(), api_version).await?;
        let difference = Difference::between(&shape.root, &old, &new, Reading::AsGo);
        elsewhere.insert(api_version.to_owned(), difference.without(writer.reset_fields));
    }
    Ok(elsewhere)
}

/// The object without what the applier claimed `earlier` and nobody claims now. `None` if there is nothing such.
async fn prune_across(
    apply: &Apply<'_>,
    earlier: &Entry,
    writers: (&str, &MergeSchema),
    versions: &dyn Versions,
) -> Result<Option<Value>> {
    let mut all = versions.shapes();
    all.push(writers);
    let place_of = |api_version: &str| all.iter().copied().find(|each| each.0 == api_version).unwrap_or(writers);
    let owned_in = |api_version: &str| apply.owned(|owners| place_of(owners).0 == api_version);

    let (earlier_version, earlier_shape) = place_of(&earlier.api_version);
    let mut object = versions.convert(apply.object.clone(), earlier_version).await?;
    let mut owned = owned_in(earlier_version);
    let mut survivors = object.clone();
    prune(earlier_shape, &mut survivors, &earlier.fields, &owned);
    if survivors == object {
        return Ok(None);
    }

    // The owners in the other versions were not heard yet. What they own is put back, in one version after another.
    for &(api_version, shape) in &all {
        if api_version == earlier_version {
            continue;
        }
        let mut kept = owned_in(api_version);
        set::add(&mut kept, claims(&shape.root, &versions.convert(survivors, api_version).await?));
        survivors = versions.convert(apply.object.clone(), api_version).await?;
        let present = claims(&shape.root, &survivors);
        prune(shape, &mut survivors, &present, &kept);
    }

    // Only what the applier once claimed may go, whatever else the conversions have lost on the way.
    set::add(&mut owned, claims(&earlier_shape.root, &versions.convert(survivors, earlier_version).await?));
    prune(earlier_shape, &mut object, &earlier.fields, &owned);
    versions.convert(object, writers.0).await.map(Some)
}
