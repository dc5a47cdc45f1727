//! Sets of fields. They are worked on in the form in which they are stored, FieldsV1, so a write decodes nothing.
//!
//! A set is a tree whose keys are steps: `f:NAME` to a field, `k:KEYS` to a keyed item, `v:VALUE` to an item of a set,
//! `i:INDEX` to any other. A node is a member if it is empty or has the key `.`. The root is never one.

use serde_json::{Map, Value};

pub type Set = Map<String, Value>;

const ITSELF: &str = ".";

pub fn field_step(name: &str) -> String {
    ["f:", name].concat()
}

pub fn step(prefix: char, value: &Value) -> String {
    format!("{prefix}:{}", go_json(value))
}

/// JSON with Go's escapes, since steps are compared as text with those that kube-apiserver stored.
pub fn go_json(value: &Value) -> String {
    let json = serde_json::to_string(value).expect("any value is JSON");
    let escaped = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    if !json.contains(escaped) {
        return json;
    }
    escaped
        .iter()
        .fold(json, |json, &each| json.replace(each, &format!("\\u{:04x}", u32::from(each))))
}

pub fn is_member(node: &Set) -> bool {
    node.is_empty() || node.contains_key(ITSELF)
}

pub fn below<'a>(node: &'a Set, step: &str) -> Option<&'a Set> {
    node.get(step)?.as_object()
}

pub fn children(node: &Set) -> impl Iterator<Item = (&String, &Set)> {
    node.iter()
        .filter(|child| child.0 != ITSELF)
        .filter_map(|(step, child)| Some((step, child.as_object()?)))
}

/// Says whether a node is a member, and returns whether there is any reason to keep it.
fn mark(node: &mut Set, member: bool) -> bool {
    node.remove(ITSELF);
    if member && !node.is_empty() {
        node.insert(ITSELF.to_owned(), Set::new().into());
    }
    member || !node.is_empty()
}

/// Hangs `children` under a new step, unless that adds no member.
pub fn attach(set: &mut Set, step: impl FnOnce() -> String, mut children: Set, member: bool) {
    if mark(&mut children, member) {
        set.insert(step(), children.into());
    }
}

pub fn add(set: &mut Set, other: Set) {
    for (step, theirs) in other {
        match (set.get_mut(&step), theirs) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                let member = is_member(ours) || is_member(&theirs);
                add(ours, theirs);
                mark(ours, member);
            }
            (_, theirs) => drop(set.insert(step, theirs)),
        }
    }
}

pub fn subtract(set: &mut Set, other: &Set) {
    for (step, theirs) in children(other) {
        let Some(Value::Object(ours)) = set.get_mut(step) else { continue };
        let member = is_member(ours) && !is_member(theirs);
        subtract(ours, theirs);
        if !mark(ours, member) {
            set.remove(step);
        }
    }
}

pub fn common(left: &Set, right: &Set) -> Set {
    let mut both = Set::new();
    for (step, left) in children(left) {
        if let Some(right) = below(right, step) {
            attach(&mut both, || step.clone(), common(left, right), is_member(left) && is_member(right));
        }
    }
    both
}

/// The set of one field, given by a dotted path.
pub fn only(path: &str) -> Set {
    path.trim_start_matches('.')
        .rsplit('.')
        .fold(Set::new(), |set, name| Set::from_iter([(field_step(name), set.into())]))
}

/// Removes the field at a dotted path, and all below it.
pub fn cut(set: &mut Set, path: &str) {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let step = field_step(name);
    let Some(Value::Object(node)) = set.get_mut(&step) else { return };
    let member = is_member(node);
    if !rest.is_empty() {
        cut(node, rest);
    }
    if rest.is_empty() || !mark(node, member) {
        set.remove(&step);
    }
}

/// A client's set in the one spelling that the functions here expect. `None` if it is malformed.
pub fn normalise(given: &Value) -> Option<Set> {
    let mut set = Set::new();
    if given.is_null() {
        return Some(set);
    }
    for (key, child) in given.as_object()?.iter().filter(|child| child.0 != ITSELF) {
        let step = match key.split_at_checked(2)? {
            ("f:", _) => key.clone(),
            ("k:", json) => step('k', &json.parse().ok().filter(Value::is_object)?),
            ("v:", json) => step('v', &json.parse().ok()?),
            ("i:", index) => step('i', &index.parse::<i64>().ok()?.into()),
            // A kind of step from a later version.
            (prefix, _) if prefix.ends_with(':') => continue,
            _ => return None,
        };
        let mut one = Set::new();
        let children = normalise(child)?;
        let member = children.is_empty() || child.get(ITSELF).is_some();
        attach(&mut one, || step, children, member);
        add(&mut set, one);
    }
    Some(set)
}

/// A step as messages show it: `.name`, `[name="a",port=80]`, `[="a"]` or `[0]`.
pub fn show(step: &str) -> String {
    let parsed = |json: &str| json.parse::<Value>().unwrap_or_default();
    match step.split_at_checked(2).unwrap_or_default() {
        ("f:", name) => format!(".{name}"),
        ("v:", json) => format!("[={}]", parsed(json)),
        ("k:", json) => {
            let keys = parsed(json);
            let pairs = keys.as_object().into_iter().flatten().map(|(name, value)| format!("{name}={value}"));
            format!("[{}]", Vec::from_iter(pairs).join(","))
        }
        (_, index) => format!("[{index}]"),
    }
}

/// Every member as messages show it, the shallower first.
pub fn paths(set: &Set, prefix: &str, found: &mut Vec<String>) {
    let path = |step: &str| format!("{prefix}{}", show(step));
    found.extend(children(set).filter(|child| is_member(child.1)).map(|child| path(child.0)));
    children(set)
        .filter(|child| !child.1.is_empty())
        .for_each(|(step, child)| paths(child, &path(step), found));
}
