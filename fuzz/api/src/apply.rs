//! The input is `[OBJECT, CONFIGURATION]`. The object, which may bring its own `managedFields`, is created, and then
//! several managers apply the configuration.

use keelson_model::apply::{apply, from_scale, restore_timestamps, to_scale, track};
use serde_json::{Value, json};

use crate::samples;
use crate::write::Resource;

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |configuration: Value| {
        let resource = Resource::of(&configuration).unwrap();
        let owned =
            apply(resource.merge_schema(), None, &configuration, &resource.field_manager("first", ""), false).unwrap();
        samples::encode_input(&[&owned, &configuration])
    };
    samples::all().into_iter().map(seed).collect()
}

/// Runs one input, and returns whether it was accepted.
pub fn run(input: &[u8]) -> bool {
    let [object, configuration, ..] = &samples::parse_input(input)[..] else {
        return false;
    };
    Resource::of(object).is_some_and(|resource| exercise(resource, object, configuration))
}

/// Returns whether any of the applies was accepted.
pub(crate) fn exercise(resource: &Resource, object: &Value, configuration: &Value) -> bool {
    let Some(mut object) = resource.decode(object.clone()) else {
        return false;
    };
    track(resource.merge_schema(), None, &mut object, &resource.field_manager("creator", ""));
    let Some(mut stored) = resource.commit(object, None, "") else {
        return false;
    };
    let scale = json!({"metadata": {"managedFields": to_scale(&stored, "spec.replicas")}});
    from_scale(&mut stored.clone(), &scale, "spec.replicas");

    let mut accepted = false;
    for (manager, force) in [("first", false), ("kubectl", false), ("second", true)] {
        let applied = match apply(
            resource.merge_schema(),
            Some(&stored),
            configuration,
            &resource.field_manager(manager, ""),
            force,
        ) {
            Ok(applied) => applied,
            Err(status) => {
                assert!(!force || status.code != 409, "a forced apply has a conflict: {status}");
                continue;
            }
        };
        accepted = true;
        if let Some(mut next) = resource.write(applied, Some(&stored), "") {
            restore_timestamps(resource.merge_schema(), &stored, &mut next);
            stored = next;
        }
    }
    accepted
}
