//! Short forms of the checks and steps that the kinds' hundreds of fields keep needing.

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use keelson_model::status::Causes;
use serde_json::Value;

pub use keelson_model::names::require;

use crate::common::{self, Place};

pub const MAX_INT32: i64 = i32::MAX as i64;
/// What causes call the object as a whole.
pub const WHOLE: &str = "[]";

pub trait Rules {
    /// The field's value is invalid.
    fn refuse(&mut self, place: Place, why: &str);
    /// The field may not be present.
    fn ban(&mut self, place: Place, why: &str);
    /// The string or list may not be empty. Says whether it is not.
    fn need(&mut self, place: Place) -> bool;
    fn need_each(&mut self, parent: Place, names: &[&str]);
    /// The string follows the rule, even if it is empty.
    fn spelled(&mut self, place: Place, rule: impl Fn(&str) -> Check);
    fn spelled_if_set(&mut self, place: Place, rule: impl Fn(&str) -> Check);
    fn need_spelled(&mut self, place: Place, rule: impl Fn(&str) -> Check);
    fn choice_if_set(&mut self, place: Place, supported: &[&str]);
    fn need_choice(&mut self, place: Place, supported: &[&str]);
    /// The number, if it is present, lies in the inclusive range.
    fn between(&mut self, place: Place, least: i64, most: i64);
    fn none_negative(&mut self, parent: Place, names: &[&str]);
    /// Of the `choices` that `parent` has, the first is returned and the others are forbidden.
    fn first_of(&mut self, parent: Place, choices: &[&'static str], why: &str) -> Option<&'static str>;
}

impl Rules for Causes {
    fn refuse(&mut self, place: Place, why: &str) {
        self.invalid(place, place.value.clone(), why);
    }

    fn ban(&mut self, place: Place, why: &str) {
        if !place.is_null() {
            self.forbidden(place, why);
        }
    }

    fn need(&mut self, place: Place) -> bool {
        let empty = place.text().is_empty() && place.items().is_empty();
        if empty {
            self.required(place, "");
        }
        !empty
    }

    fn need_each(&mut self, parent: Place, names: &[&str]) {
        for name in names {
            self.need(parent.field(name));
        }
    }

    fn spelled(&mut self, place: Place, rule: impl Fn(&str) -> Check) {
        self.check(place, place.text(), rule);
    }

    fn spelled_if_set(&mut self, place: Place, rule: impl Fn(&str) -> Check) {
        if !place.is_null() {
            self.spelled(place, rule);
        }
    }

    fn need_spelled(&mut self, place: Place, rule: impl Fn(&str) -> Check) {
        if self.need(place) {
            self.spelled(place, rule);
        }
    }

    fn choice_if_set(&mut self, place: Place, supported: &[&str]) {
        if !place.is_null() {
            self.one_of(place, place.text(), supported);
        }
    }

    fn need_choice(&mut self, place: Place, supported: &[&str]) {
        if self.need(place) {
            self.one_of(place, place.text(), supported);
        }
    }

    fn between(&mut self, place: Place, least: i64, most: i64) {
        if place.as_i64().is_some_and(|number| !(least..=most).contains(&number)) {
            self.refuse(place, &format!("must be between {least} and {most}, inclusive"));
        }
    }

    fn none_negative(&mut self, parent: Place, names: &[&str]) {
        names.iter().for_each(|name| common::not_negative(parent.field(name), self));
    }

    fn first_of(&mut self, parent: Place, choices: &[&'static str], why: &str) -> Option<&'static str> {
        let mut present = choices.iter().copied().filter(|choice| !parent[choice].is_null());
        let first = present.next();
        present.for_each(|extra| self.forbidden(parent.field(extra), why));
        first
    }
}

/// Whether `check` raises nothing.
pub fn passes(check: impl FnOnce(&mut Causes)) -> bool {
    let mut causes = Causes::default();
    check(&mut causes);
    causes.is_empty()
}

/// Says whether the list is short enough.
pub fn at_most(list: Place, max: usize, causes: &mut Causes) -> bool {
    let fits = list.items().len() <= max;
    if !fits {
        causes.too_many(list, list.items().len(), max);
    }
    fits
}

pub fn domain_and_path(text: &str) -> Check {
    const FORM: &str = "must be a domain-prefixed path (such as \"acme.io/foo\")";
    let (domain, path) = text.split_once('/').ok_or(FORM)?;
    names::dns_subdomain(domain)?;
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    require(!path.is_empty() && path.bytes().all(fits), FORM)
}

pub fn no_backsteps(path: &str) -> Check {
    require(path.split('/').all(|part| part != ".."), "must not contain '..'")
}

/// A path that stays below where it starts.
pub fn descending_path(path: &str) -> Check {
    require(!path.starts_with('/'), "must be a relative path")?;
    no_backsteps(path)
}

/// A file in a volume, where the kubelet keeps the names that begin with two dots for itself.
pub fn volume_file(path: &str) -> Check {
    descending_path(path)?;
    require(!path.starts_with(".."), "must not start with '..'")
}

/// A DNS subdomain, or the beginning of one.
pub fn subdomain_prefix(text: &str) -> Check {
    match text.strip_suffix('-') {
        Some(stem) if !stem.is_empty() => {
            names::dns_subdomain(&format!("{}a", &stem[..stem.floor_char_boundary(stem.len() - 1)]))
        }
        _ => names::dns_subdomain(text),
    }
}

/// Calls `visit` on each value at a dotted path, in which a list stands for each of its items.
pub fn visit_mut(value: &mut Value, path: &str, visit: &mut impl FnMut(&mut Value)) {
    if let Value::Array(items) = value {
        items.iter_mut().for_each(|item| visit_mut(item, path, visit));
    } else if path.is_empty() {
        visit(value);
    } else {
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        if let Some(inner) = value.get_mut(key) {
            visit_mut(inner, rest, visit);
        }
    }
}

/// Whether `holds` of any value at such a path.
pub fn any_at(value: &Value, path: &str, holds: &impl Fn(&Value) -> bool) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => items.iter().any(|item| any_at(item, path, holds)),
        _ if path.is_empty() => holds(value),
        _ => {
            let (key, rest) = path.split_once('.').unwrap_or((path, ""));
            any_at(&value[key], rest, holds)
        }
    }
}

/// Removes the field `key` below `path`, unless the stored object has one: its feature is off.
pub fn drop_unless_used(object: &mut Value, old: Option<&Value>, path: &str, key: &str) {
    if !old.is_some_and(|old| any_at(old, path, &|parent| !parent[key].is_null())) {
        visit_mut(object, path, &mut |parent| drop(parent.take_field(key)));
    }
}

/// Filters a list, and removes it if nothing is left.
pub fn retain(parent: &mut Value, key: &str, keep: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(items)) = parent.get_mut(key) {
        items.retain(keep);
        if items.is_empty() {
            parent.take_field(key);
        }
    }
}

/// The struct in a field, which is made if it is absent.
pub fn section<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if parent[key].is_null() {
        parent[key] = Value::Object(serde_json::Map::new());
    }
    parent.get_mut(key).expect("the field has just been made")
}

/// Fills a string that Go does not keep behind a pointer, for which empty means absent.
pub fn or_text(parent: &mut Value, key: &str, text: &str) {
    if parent[key].text().is_empty() {
        parent.set(key, text);
    }
}
