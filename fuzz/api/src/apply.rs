//! `[OBJECT, CONFIGURATION]`: a create that may bring its own `managedFields`, then server-side applies.

use keelson_model::apply::{apply, from_scale, restore_timestamps, to_scale, track};
use serde_json::{Value, json};

use crate::samples;
use crate::write::Served;

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |configuration: Value| {
        let served = Served::of(&configuration).unwrap();
        let owned = apply(served.shape(), None, &configuration, &served.writer("first", ""), false).unwrap();
        samples::input(&[&owned, &configuration])
    };
    samples::all().into_iter().map(seed).collect()
}

pub fn run(input: &[u8]) -> bool {
    let [object, configuration, ..] = &samples::read(input)[..] else {
        return false;
    };
    Served::of(object).is_some_and(|served| exercise(served, object, configuration))
}

pub(crate) fn exercise(served: &Served, object: &Value, configuration: &Value) -> bool {
    let Some(mut object) = served.decode(object.clone()) else {
        return false;
    };
    track(served.shape(), None, &mut object, &served.writer("creator", ""));
    let Some(mut stored) = served.commit(object, None, "") else {
        return false;
    };
    let scale = json!({"metadata": {"managedFields": to_scale(&stored, "spec.replicas")}});
    from_scale(&mut stored.clone(), &scale, "spec.replicas");

    let mut accepted = false;
    for (manager, force) in [("first", false), ("kubectl", false), ("second", true)] {
        let applied = match apply(served.shape(), Some(&stored), configuration, &served.writer(manager, ""), force) {
            Ok(applied) => applied,
            Err(refusal) => {
                assert!(!force || refusal.code != 409, "a forced apply has a conflict: {refusal}");
                continue;
            }
        };
        accepted = true;
        if let Some(mut next) = served.write(applied, Some(&stored), "") {
            restore_timestamps(served.shape(), &stored, &mut next);
            stored = next;
        }
    }
    accepted
}
