//! Short forms of the checks and steps that the kinds' hundreds of fields keep needing.

use std::fmt::Display;

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::names::{self, Check, Pattern};
use keelson_model::status::FieldErrors;
use serde_json::Value;

pub use keelson_model::names::require;

use crate::common::{self, FieldRef};

pub const MAX_INT32: i64 = i32::MAX as i64;
/// What causes call the object as a whole.
pub const WHOLE: &str = "[]";

pub trait Rules {
    /// The field's value is invalid.
    fn refuse(&mut self, place: FieldRef, why: impl Display);
    /// As `refuse`, for a string that is empty when it is absent.
    fn refuse_text(&mut self, place: FieldRef, why: impl Display);
    /// Such a string, which an update may not change.
    fn immutable_text(&mut self, place: FieldRef, old: &Value);
    /// As `refuse`, for a struct or a list of them, by the table's name for it.
    fn refuse_typed(&mut self, place: FieldRef, type_name: &str, why: impl Display);
    /// A struct or a list of them, by the table's name for it, that an update may not change.
    fn immutable_typed(&mut self, place: FieldRef, old: &Value, type_name: &str);
    /// The field may not be present.
    fn ban(&mut self, place: FieldRef, why: impl Display);
    /// The string or list may not be empty. Says whether it is not.
    fn need(&mut self, place: FieldRef) -> bool;
    /// As `need`, with upstream's explanation.
    fn need_because(&mut self, place: FieldRef, why: &str) -> bool;
    fn need_each(&mut self, parent: FieldRef, names: &[&str]);
    /// The string follows the rule, even if it is empty.
    fn spelled(&mut self, place: FieldRef, rule: impl Fn(&str) -> Check);
    fn spelled_if_set(&mut self, place: FieldRef, rule: impl Fn(&str) -> Check);
    fn need_spelled(&mut self, place: FieldRef, rule: impl Fn(&str) -> Check);
    fn choice_if_set(&mut self, place: FieldRef, supported: &[&str]);
    fn need_choice(&mut self, place: FieldRef, supported: &[&str]);
    /// The number, if it is present, lies in the inclusive range.
    fn between(&mut self, place: FieldRef, least: i64, most: i64);
    fn none_negative(&mut self, parent: FieldRef, names: &[&str]);
}

impl Rules for FieldErrors {
    fn refuse(&mut self, place: FieldRef, why: impl Display) {
        if !self.is_full() {
            self.invalid(place, place.value.clone(), why);
        }
    }

    fn refuse_text(&mut self, place: FieldRef, why: impl Display) {
        self.invalid(place, place.text(), why);
    }

    fn immutable_text(&mut self, place: FieldRef, old: &Value) {
        if place.text() != old.text() {
            self.refuse_text(place, "field is immutable");
        }
    }

    fn refuse_typed(&mut self, place: FieldRef, type_name: &str, why: impl Display) {
        if !self.is_full() {
            self.invalid(place, BadValue::typed(&place, type_name), why);
        }
    }

    fn immutable_typed(&mut self, place: FieldRef, old: &Value, type_name: &str) {
        if place.is_null() != old.is_null() || !common::semantic_equal(type_name, &place, old) {
            self.refuse_typed(place, type_name, "field is immutable");
        }
    }

    fn ban(&mut self, place: FieldRef, why: impl Display) {
        if !place.is_null() {
            self.forbidden(place, why);
        }
    }

    fn need(&mut self, place: FieldRef) -> bool {
        self.need_because(place, "")
    }

    fn need_because(&mut self, place: FieldRef, why: &str) -> bool {
        let empty = place.text().is_empty() && place.items().is_empty();
        if empty {
            self.required(place, why);
        }
        !empty
    }

    fn need_each(&mut self, parent: FieldRef, names: &[&str]) {
        for name in names {
            self.need(parent.field(name));
        }
    }

    fn spelled(&mut self, place: FieldRef, rule: impl Fn(&str) -> Check) {
        self.check(place, place.text(), rule);
    }

    fn spelled_if_set(&mut self, place: FieldRef, rule: impl Fn(&str) -> Check) {
        if !place.is_null() {
            self.spelled(place, rule);
        }
    }

    fn need_spelled(&mut self, place: FieldRef, rule: impl Fn(&str) -> Check) {
        if self.need(place) {
            self.spelled(place, rule);
        }
    }

    fn choice_if_set(&mut self, place: FieldRef, supported: &[&str]) {
        if !place.is_null() {
            self.one_of(place, place.text(), supported);
        }
    }

    fn need_choice(&mut self, place: FieldRef, supported: &[&str]) {
        if self.need(place) {
            self.one_of(place, place.text(), supported);
        }
    }

    fn between(&mut self, place: FieldRef, least: i64, most: i64) {
        if place.as_i64().is_some_and(|number| !(least..=most).contains(&number)) {
            self.refuse(place, format!("must be between {least} and {most}, inclusive"));
        }
    }

    fn none_negative(&mut self, parent: FieldRef, names: &[&str]) {
        names.iter().for_each(|name| common::not_negative(parent.field(name), self));
    }
}

/// Whether `check` raises nothing.
pub fn passes(check: impl FnOnce(&mut FieldErrors)) -> bool {
    let mut errors = FieldErrors::default();
    check(&mut errors);
    errors.is_empty()
}

/// Says whether the list is short enough.
pub fn at_most(list: FieldRef, max: usize, errors: &mut FieldErrors) -> bool {
    let fits = list.items().len() <= max;
    if !fits {
        errors.too_many(list, list.items().len(), max);
    }
    fits
}

/// Such as `acme.io/foo`.
pub fn domain_and_path(place: FieldRef, errors: &mut FieldErrors) {
    const PATH: Pattern = Pattern { rule: "Invalid path", examples: &[], regex: r"[A-Za-z0-9/\-._~%!$&'()*+,;=:]+" };
    if !errors.need(place) {
        return;
    }
    let parts = place.text().split_once('/').filter(|(domain, path)| !domain.is_empty() && !path.is_empty());
    let Some((domain, path)) = parts else {
        return errors.refuse(place, "must be a domain-prefixed path (such as \"acme.io/foo\")");
    };
    errors.check(place, domain, names::dns_subdomain);
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    errors.check(place, path, |path| PATH.require(path.bytes().all(fits)));
}

pub fn no_backsteps(path: &str) -> Check {
    require(path.split('/').all(|part| part != ".."), "must not contain '..'")
}

/// A path that stays below where it starts.
pub fn descending_path(path: &str) -> Check {
    names::all([require(!path.starts_with('/'), "must be a relative path"), no_backsteps(path)])
}

/// A file in a volume, where the kubelet keeps the names that begin with two dots for itself.
pub fn volume_file(path: &str) -> Check {
    let is_reserved = path.starts_with("..") && !path.starts_with("../");
    names::all([descending_path(path), require(!is_reserved, "must not start with '..'")])
}

/// A DNS subdomain, or the beginning of one.
pub fn subdomain_prefix(text: &str) -> Check {
    names::dns_subdomain(&names::mask_trailing_dash(text))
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

/// For how many seconds a service account's token is asked to last, if that is given.
pub fn token_lifetime(seconds: FieldRef, errors: &mut FieldErrors) {
    match seconds.as_i64() {
        Some(..600) => errors.refuse(seconds, "may not specify a duration less than 10 minutes"),
        Some(long) if long > 1 << 32 => errors.refuse(seconds, "may not specify a duration larger than 2^32 seconds"),
        _ => {}
    }
}
