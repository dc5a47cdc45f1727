//! The keys of objects within their resource.
//!
//! An object's key is `NAMESPACE/NAME`, or `NAME` at the cluster scope. Its key in the store has the resource's prefix
//! in front, as in `/registry/secrets/NAMESPACE/NAME`. Caches and filters know only the short form.

use bytes::Bytes;

/// The key of an object within its resource. `namespace` is empty at the cluster scope.
pub fn object_key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        name.to_owned()
    } else {
        [namespace, "/", name].concat()
    }
}

/// The namespace and the name in an object's key.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

/// What the keys of a namespace's objects begin with. It is empty for `""`, which stands for all namespaces.
pub(crate) fn namespace_prefix(namespace: &str) -> String {
    object_key(namespace, "")
}

/// The first key after all those that begin with `parent` and a slash.
pub(crate) fn end_of_children(parent: &str) -> String {
    // '0' is the character after '/'.
    format!("{parent}0")
}

/// The first possible key after `key`.
pub(crate) fn successor(key: &[u8]) -> Bytes {
    [key, b"\0"].concat().into()
}

/// A run of object keys within one resource.
pub(crate) struct KeyRange {
    /// The first key in the range.
    pub start: String,
    /// The first key after the range, or `None` to go on to the resource's end.
    pub end: Option<String>,
}

impl KeyRange {
    pub const ALL: Self = Self { start: String::new(), end: None };

    /// The keys of one namespace, or of all for `""`.
    pub fn namespace(namespace: &str) -> Self {
        if namespace.is_empty() {
            return Self::ALL;
        }
        Self { start: namespace_prefix(namespace), end: Some(end_of_children(namespace)) }
    }

    pub fn single(key: String) -> Self {
        Self { start: key.clone(), end: Some(key + "\0") }
    }

    pub fn is_empty(&self) -> bool {
        self.end.as_ref().is_some_and(|end| self.start >= *end)
    }
}
