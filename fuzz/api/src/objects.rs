//! The input is `[OBJECT]` or `[OBJECT, UPDATE]` of a built-in kind. The object is created, and then the update is
//! written to each subresource and to the object itself.

use keelson_model::text;
use serde_json::json;

use crate::samples;
use crate::write::Resource;

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let json_and_yaml =
        |object| [samples::encode_input(&[&object, &object]), text::to_yaml(&json!([object])).unwrap().into()];
    samples::all().into_iter().flat_map(json_and_yaml).collect()
}

/// Runs one input, and returns whether it was accepted.
pub fn run(input: &[u8]) -> bool {
    let items = samples::parse_input(input);
    let Some(resource) = items.first().and_then(Resource::of) else {
        return false;
    };
    let Some(object) = resource.decode(items[0].clone()) else {
        return false;
    };
    resource.exercise_reads(&object);
    let Some(stored) = resource.commit(object, None, "") else {
        return false;
    };
    let yaml = text::to_yaml(&stored).unwrap();
    text::from_yaml(yaml.as_bytes()).expect("our own YAML can be read");

    let Some(update) = items.get(1).and_then(|update| resource.decode(update.clone())) else {
        return true;
    };
    for subresource in &resource.kind.subresources {
        // A subresource of another kind, such as a Scale, does not take the object as its body.
        if subresource.kind == resource.kind.names.kind
            && let Some((_, name)) = subresource.plural.split_once('/')
        {
            resource.commit(update.clone(), Some(&stored), name);
        }
    }
    resource.commit(update, Some(&stored), "");
    true
}
