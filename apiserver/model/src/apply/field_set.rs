//! Sets of fields. They are worked on in the form in which they are stored, `FieldsV1`, so a write decodes nothing.
//!
//! A set is a tree of JSON objects. Each key is a path element, which names one part of a value:
//!
//! | Element | Names |
//! | --- | --- |
//! | `f:NAME` | A field of an object |
//! | `k:{"name":"a"}` | An item of a list of type `map`, by its key fields |
//! | `v:VALUE` | An item of a list of type `set` |
//! | `i:INDEX` | An item of any other list |
//!
//! A node is a member of the set if it has no children, or if it has the key `.` beside its children. Any other node
//! only leads to members. The root is never a member. Every function here keeps that form, so two sets are equal
//! exactly if their JSON is.

use serde_json::{Map, Value};

use crate::go_format::to_go_json;

/// A set, or one node of a set with everything below it.
pub(super) type FieldSet = Map<String, Value>;

/// The key that makes a node with children a member.
const MEMBER_MARK: &str = ".";

/// The path element for a field of an object.
pub(super) fn field_element(name: &str) -> String {
    ["f:", name].concat()
}

/// The path element for an item with these key fields.
///
/// Elements are compared as text with those that kube-apiserver stored, so their JSON must have Go's escapes.
pub(super) fn key_element(key_fields: &Value) -> String {
    format!("k:{}", to_go_json(key_fields))
}

/// The path element for an item of a set.
pub(super) fn value_element(item: &Value) -> String {
    format!("v:{}", to_go_json(item))
}

/// The name in a path element that names a field.
pub(super) fn field_name(element: &str) -> Option<&str> {
    element.strip_prefix("f:")
}

/// The set whose only member is named by this path element.
pub(super) fn of_element(element: String) -> FieldSet {
    FieldSet::from_iter([(element, FieldSet::new().into())])
}

/// The set whose only member is the field at a dotted path, such as `spec.replicas` or `.spec.replicas`.
pub(super) fn of_path(path: &str) -> FieldSet {
    let mut set = FieldSet::new();
    for name in path.trim_start_matches('.').rsplit('.') {
        set = FieldSet::from_iter([(field_element(name), set.into())]);
    }
    set
}

/// Whether a node other than the root is itself a member.
pub(super) fn is_member(node: &FieldSet) -> bool {
    node.is_empty() || node.contains_key(MEMBER_MARK)
}

pub(super) fn child<'a>(node: &'a FieldSet, element: &str) -> Option<&'a FieldSet> {
    node.get(element)?.as_object()
}

fn children(node: &FieldSet) -> impl Iterator<Item = (&String, &FieldSet)> {
    node.iter()
        .filter(|(element, _)| *element != MEMBER_MARK)
        .filter_map(|(element, child)| Some((element, child.as_object()?)))
}

/// Records whether a node is a member, after its children have changed. Returns false if the node is no member and has
/// no children. The caller must then drop the node, which would otherwise read as a member.
fn set_membership(node: &mut FieldSet, is_member: bool) -> bool {
    node.remove(MEMBER_MARK);
    let has_children = !node.is_empty();
    if is_member && has_children {
        node.insert(MEMBER_MARK.to_owned(), FieldSet::new().into());
    }
    is_member || has_children
}

/// Gives `set` a new node with these children, unless that would add no member. `element` is called only if needed.
pub(super) fn insert(set: &mut FieldSet, element: impl FnOnce() -> String, mut children: FieldSet, is_member: bool) {
    if set_membership(&mut children, is_member) {
        set.insert(element(), children.into());
    }
}

/// Adds the members of `other` to `set`.
pub(super) fn add(set: &mut FieldSet, other: FieldSet) {
    for (element, theirs) in other {
        match (set.get_mut(&element), theirs) {
            (Some(Value::Object(ours)), Value::Object(theirs)) => {
                let is_in_either = is_member(ours) || is_member(&theirs);
                add(ours, theirs);
                set_membership(ours, is_in_either);
            }
            (_, theirs) => {
                set.insert(element, theirs);
            }
        }
    }
}

/// Removes the members of `other` from `set`. Removing a member does not remove the members below it.
pub(super) fn subtract(set: &mut FieldSet, other: &FieldSet) {
    for (element, theirs) in children(other) {
        let Some(Value::Object(ours)) = set.get_mut(element) else { continue };
        let stays_member = is_member(ours) && !is_member(theirs);
        subtract(ours, theirs);
        if !set_membership(ours, stays_member) {
            set.remove(element);
        }
    }
}

pub(super) fn intersection(left: &FieldSet, right: &FieldSet) -> FieldSet {
    let mut result = FieldSet::new();
    for (element, left) in children(left) {
        if let Some(right) = child(right, element) {
            insert(&mut result, || element.clone(), intersection(left, right), is_member(left) && is_member(right));
        }
    }
    result
}

/// Removes the field at a dotted path, and everything below it.
pub(super) fn remove_path(set: &mut FieldSet, path: &str) {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let element = field_element(name);
    let Some(Value::Object(node)) = set.get_mut(&element) else { return };
    if rest.is_empty() {
        set.remove(&element);
        return;
    }
    let was_member = is_member(node);
    remove_path(node, rest);
    if !set_membership(node, was_member) {
        set.remove(&element);
    }
}

/// Brings a client's `fieldsV1` into the form that this module keeps. Returns `None` if it is malformed.
pub(super) fn normalize(given: &Value) -> Option<FieldSet> {
    let mut set = FieldSet::new();
    if given.is_null() {
        return Some(set);
    }
    for (key, given_child) in given.as_object()? {
        if key == MEMBER_MARK {
            continue;
        }
        let element = match key.split_at_checked(2)? {
            ("f:", _) => key.clone(),
            ("k:", json) => key_element(&json.parse().ok().filter(Value::is_object)?),
            ("v:", json) => value_element(&json.parse().ok()?),
            ("i:", index) => format!("i:{}", index.parse::<i64>().ok()?),
            // Upstream skips the kinds of element that a later version may introduce.
            (prefix, _) if prefix.ends_with(':') => continue,
            _ => return None,
        };
        let children = normalize(given_child)?;
        let is_member = children.is_empty() || given_child.get(MEMBER_MARK).is_some();

        // Two keys may be spellings of the same element, so the node is merged instead of inserted.
        let mut branch = FieldSet::new();
        insert(&mut branch, || element, children, is_member);
        add(&mut set, branch);
    }
    Some(set)
}

/// A path element as messages show it: `.name`, `[name="a",port=80]`, `[="a"]` or `[0]`.
pub(super) fn describe_element(element: &str) -> String {
    let parse = |json: &str| json.parse::<Value>().unwrap_or_default();
    match element.split_at_checked(2).unwrap_or_default() {
        ("f:", name) => format!(".{name}"),
        ("v:", json) => format!("[={}]", parse(json)),
        ("k:", json) => {
            let key_fields = parse(json);
            let entries = key_fields.as_object().into_iter().flatten();
            let pairs: Vec<_> = entries.map(|(name, value)| format!("{name}={value}")).collect();
            format!("[{}]", pairs.join(","))
        }
        (_, index) => format!("[{index}]"),
    }
}

/// Adds the path of each member to `paths`, after `prefix`. A node's own members come before those further down.
pub(super) fn describe_members(set: &FieldSet, prefix: &str, paths: &mut Vec<String>) {
    let path_to = |element: &str| format!("{prefix}{}", describe_element(element));
    for (element, child) in children(set) {
        if is_member(child) {
            paths.push(path_to(element));
        }
    }
    for (element, child) in children(set) {
        if !child.is_empty() {
            describe_members(child, &path_to(element), paths);
        }
    }
}
