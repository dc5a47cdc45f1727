//! `[OBJECT]` or `[OBJECT, UPDATE]` of a built-in kind: a create, then an update of it and of each subresource.

use keelson_model::text;
use serde_json::json;

use crate::samples;
use crate::write::Served;

pub fn seeds() -> Vec<Vec<u8>> {
    let forms = |object| [samples::input(&[&object, &object]), text::to_yaml(&json!([object])).unwrap().into()];
    samples::all().into_iter().flat_map(forms).collect()
}

pub fn run(input: &[u8]) -> bool {
    let items = samples::read(input);
    let Some(served) = items.first().and_then(Served::of) else {
        return false;
    };
    let Some(object) = served.decode(items[0].clone()) else {
        return false;
    };
    served.show(&object);
    let Some(stored) = served.commit(object, None, "") else {
        return false;
    };
    let yaml = text::to_yaml(&stored).unwrap();
    text::from_yaml(yaml.as_bytes()).expect("our own YAML can be read");

    let Some(update) = items.get(1).and_then(|update| served.decode(update.clone())) else {
        return true;
    };
    let updatable = served.kind.subresources.iter().filter(|names| names.kind == served.kind.names.kind);
    for subresource in updatable.filter_map(|names| Some(names.plural.split_once('/')?.1)).chain([""]) {
        served.commit(update.clone(), Some(&stored), subresource);
    }
    true
}
