//! The URL paths of objects and collections.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The path under which the core group is served.
pub const CORE: &str = "/api/v1";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// The path of a collection under a `group_version` such as `/apis/apps/v1`. An empty `namespace` means none.
pub fn collection(group_version: &str, namespace: &str, plural: &str) -> String {
    let mut path = group_version.to_owned();
    if !namespace.is_empty() {
        path.push_str("/namespaces");
        push_segment(&mut path, namespace);
    }
    push_segment(&mut path, plural);
    path
}

/// The path of the object `name` in a [`collection`].
pub fn object(group_version: &str, namespace: &str, plural: &str, name: &str) -> String {
    let mut path = collection(group_version, namespace, plural);
    push_segment(&mut path, name);
    path
}

fn push_segment(path: &mut String, segment: &str) {
    if !segment.is_empty() {
        path.push('/');
        path.extend(utf8_percent_encode(segment, ESCAPED));
    }
}
