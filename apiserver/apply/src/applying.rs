//! Server-side apply, from top to bottom.

use keelson_model::Fields;
use keelson_model::status::{Result, Status};
use serde_json::{Value, json};

use crate::configuration::{self, claims};
use crate::difference::{Difference, Reading};
use crate::entries::{Entries, Entry};
use crate::merging::{Pruning, overlay};
use crate::set::{self, Set};
use crate::tracking::{Changes, UNOWNED, record};
use crate::{Shape, Writer, conflicts, last_applied};

/// Who owns the fields of an object that had no record when it was first applied to.
const FIRST_OWNER: &str = "before-first-apply";

/// The object, with its `managedFields`, after `configuration` is applied to `live` or to nothing.
/// It may hold nulls and values in any spelling, so it is to be conformed and defaulted like a client's.
pub fn apply(
    shape: &Shape,
    live: Option<&Value>,
    configuration: &Value,
    writer: &Writer,
    force: bool,
) -> Result<Value> {
    let root = &shape.root;
    check(shape, live, configuration, writer)?;
    let nothing = json!({"apiVersion": configuration["apiVersion"], "kind": configuration["kind"]});
    let mut live = root.as_go(live.unwrap_or(&nothing));
    let stored = live.get_mut("metadata").map(|metadata| metadata.take_field("managedFields"));
    let mut others = Entries::stored(stored.unwrap_or_default());
    if others.0.is_empty() {
        record(shape, &nothing, &live, &mut others, &Writer { manager: FIRST_OWNER, ..*writer });
    }
    others.fit(root, writer.api_version);

    let mut own = Entry::new(writer, true, claims(root, configuration));
    writer.reset_fields.iter().for_each(|path| set::cut(&mut own.fields, path));
    let mut object = live.clone();
    overlay(root, &mut object, configuration);
    if let Some(earlier) = others.take(&own) {
        prune(shape, &mut object, &earlier, &own, &others, writer);
        own.time = earlier.time;
    }

    let is_kubectl = writer.manager == last_applied::MANAGER;
    let changes = Changes::between(shape, &live, &object, &others, writer, Reading::Literally);
    if !force {
        let forgiven = || if is_kubectl { last_applied::unchanged_fields(root, &live) } else { Set::new() };
        conflicts::refuse(&others, &changes, forgiven)?;
    }
    changes.dispossess(&mut others);
    if object != live {
        own.stamp();
    }
    if is_kubectl {
        last_applied::refresh(&mut object, configuration);
    }
    set::subtract(&mut own.fields, &UNOWNED);
    others.0.push(own);
    others.fit(root, writer.api_version);
    others.store(&mut object);
    Ok(object)
}

/// Lays `configuration` over `object` with no regard to owners, as an admission policy does.
/// It may not hold an atomic list or object, which would silently drop what the policy did not know of.
pub fn merge(shape: &Shape, object: &Value, configuration: &Value) -> std::result::Result<Value, String> {
    configuration::check(&shape.root, configuration)?;
    let mut atomic = Vec::new();
    configuration::find_atomic(&shape.root, configuration, "", &mut atomic);
    if !atomic.is_empty() {
        let paths = atomic.join(", ");
        return Err(format!("invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {paths}"));
    }
    let mut merged = object.clone();
    overlay(&shape.root, &mut merged, configuration);
    Ok(merged)
}

fn check(shape: &Shape, live: Option<&Value>, configuration: &Value, writer: &Writer) -> Result<()> {
    let (api_version, kind) = (configuration["apiVersion"].text(), configuration["kind"].text());
    let expected_kind = live.and_then(|live| live["kind"].as_str()).unwrap_or(kind);
    if api_version != writer.api_version || kind.is_empty() || kind != expected_kind {
        return Err(Status::bad_request(format!("invalid object type: {api_version:.256}, Kind={kind:.256}")));
    }
    if !configuration["metadata"]["managedFields"].is_null() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }
    configuration::check(&shape.root, configuration).map_err(|problems| {
        let [namespace, name] = ["namespace", "name"].map(|field| configuration["metadata"][field].text());
        let subject = format!("{namespace:.256}/{name:.256}; {api_version}, Kind={kind:.256}");
        // Upstream's code, though the fault is the client's. It gives no reason, and kubectl then prints the message alone.
        Status {
            reason: "".into(),
            ..Status::internal(format!("failed to create typed patch object ({subject}): {problems}"))
        }
    })
}

/// Removes what the applier claimed `earlier` and nobody claims now, in the version of that claim.
fn prune(shape: &Shape, object: &mut Value, earlier: &Entry, own: &Entry, others: &Entries, writer: &Writer) {
    let mut owned = own.fields.clone();
    others.0.iter().for_each(|entry| set::add(&mut owned, entry.fields.clone()));
    set::add(&mut owned, UNOWNED.clone());
    let Some(twin) = writer.twin.filter(|twin| twin.api_version() == earlier.api_version) else {
        return Pruning::new(&earlier.fields, &owned).run(&shape.root, object);
    };
    // What the applier claims now has other paths in that version: those that change if the claim is left out.
    let (mut there, mut without) = (twin.there(object), object.clone());
    Pruning::new(&own.fields, &UNOWNED).run(&shape.root, &mut without);
    let root = &twin.shape().root;
    set::add(&mut owned, Difference::between(root, &twin.there(&without), &there, Reading::AsGo).written);
    Pruning::new(&earlier.fields, &owned).run(root, &mut there);
    *object = twin.back(there);
}
