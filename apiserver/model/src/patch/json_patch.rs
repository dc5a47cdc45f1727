//! JSON patch (RFC 6902), with limits on how far a few operations can grow or deepen a document.
//!
//! Kubernetes allows more than the RFC does, and so does this module:
//! - An absent key can be replaced, and reads as null.
//! - An operation without a `value` has the value null.
//! - A negative index counts from the end of its list.
//!
//! The errors have upstream's wording, with its inconsistent quoting.

use serde_json::Value;

use super::Error;
use super::tree::{Container, KeyError, Node};
use crate::budget::Budget;
use crate::value_ext::{MAX_DEPTH, depth};

/// The most JSON that one patch may copy. A move to a deeper level counts too, because its value must be measured.
const MAX_COPIED_BYTES: usize = 3 << 20;

pub(super) fn apply(object: &mut Value, operations: &[Value]) -> Result<(), Error> {
    let mut editor = Editor { root: Node::Closed(object.take()), copied_bytes: 0, budget: Budget::for_request() };
    for operation in operations {
        editor.apply(operation)?;
    }
    *object = editor.root.into_value();
    Ok(())
}

/// A document that is being patched. Every `path` and `from` in its methods is a JSON pointer.
struct Editor {
    root: Node,
    copied_bytes: usize,
    /// Charged for the values that `copy` operations duplicate.
    budget: Budget,
}

impl Editor {
    fn apply(&mut self, operation: &Value) -> Result<(), Error> {
        let op = operation["op"].as_str().unwrap_or("unknown");
        let pointer = |name: &str| match operation[name].as_str() {
            Some(pointer) => Ok(pointer),
            None => Err(Error::Failed(format!("{op} operation failed to decode {name}: missing value"))),
        };
        match op {
            "add" => self.add(pointer("path")?, &operation["value"]),
            "remove" => self.remove(pointer("path")?),
            "replace" => self.replace(pointer("path")?, &operation["value"]),
            "move" => self.move_value(pointer("from")?, pointer("path")?),
            "copy" => self.copy(pointer("from")?, pointer("path")?),
            "test" => self.test(pointer("path")?, &operation["value"]),
            _ => Err(Error::Failed(format!("Unexpected kind: {op}"))),
        }
    }

    fn add(&mut self, path: &str, value: &Value) -> Result<(), Error> {
        check_depth(path, value)?;
        let (parent, key) = self.find_parent(path).ok_or_else(|| missing("add", &format!("path: \"{path}\"")))?;
        parent.add(&key, Node::Closed(value.clone())).map_err(|error| bad_key("add", path, error))
    }

    fn remove(&mut self, path: &str) -> Result<(), Error> {
        let (parent, key) = self.find_parent(path).ok_or_else(|| missing("remove", &format!("path: \"{path}\"")))?;
        parent.remove(&key).map_err(|error| bad_key("remove", path, error))?;
        Ok(())
    }

    fn replace(&mut self, path: &str, value: &Value) -> Result<(), Error> {
        check_depth(path, value)?;
        let replacement = Node::Closed(value.clone());
        if path.is_empty() {
            self.root = replacement;
            return Ok(());
        }
        let (parent, key) = self.find_parent(path).ok_or_else(|| missing("replace", &format!("path: {path}")))?;
        match parent.get(&key).map_err(|_| missing("replace", &format!("key: {path}")))? {
            Some(node) => *node = replacement,
            None => parent.add(&key, replacement).map_err(|error| bad_key("replace", path, error))?,
        }
        Ok(())
    }

    fn move_value(&mut self, from: &str, path: &str) -> Result<(), Error> {
        let (parent, key) = self.find_parent(from).ok_or_else(|| missing("move", &format!("from path: {from}")))?;
        let node = parent.remove(&key).map_err(|error| bad_key("move", &key, error))?;
        if pointer_depth(path) > pointer_depth(from) {
            self.check_copy(path, &node.to_value())?;
        }
        self.add_at_destination("move", path, node)
    }

    fn copy(&mut self, from: &str, path: &str) -> Result<(), Error> {
        let (parent, key) = self.find_parent(from).ok_or_else(|| missing("copy", &format!("from path: {from}")))?;
        let source = parent.get(&key).map_err(|error| bad_key("copy", from, error))?;
        let value = source.map_or(Value::Null, |node| node.to_value());
        self.check_copy(path, &value)?;
        self.budget.charge_contents(&value).map_err(|error| Error::Failed(error.to_string()))?;
        self.add_at_destination("copy", path, Node::Closed(value))
    }

    fn test(&mut self, path: &str, expected: &Value) -> Result<(), Error> {
        let holds = if path.is_empty() {
            self.root.equals(expected)
        } else {
            let Some((parent, key)) = self.find_parent(path) else {
                let message = format!("test operation does not apply: is missing path: {path}: missing value");
                return Err(Error::Failed(message));
            };
            match parent.get(&key).map_err(|error| bad_key("test", path, error))? {
                Some(node) => node.equals(expected),
                None => expected.is_null(),
            }
        };
        if holds { Ok(()) } else { Err(Error::TestFailed(path.to_owned())) }
    }

    /// The second half of a `move` or a `copy`.
    fn add_at_destination(&mut self, op: &str, path: &str, node: Node) -> Result<(), Error> {
        let (parent, key) = self.find_parent(path).ok_or_else(|| missing(op, &format!("destination path: {path}")))?;
        parent.add(&key, node).map_err(|error| bad_key(op, path, error))
    }

    /// Counts a part of the document that is to be put at `path`, and checks the limits on size and depth.
    fn check_copy(&mut self, path: &str, value: &Value) -> Result<(), Error> {
        self.copied_bytes += value.to_string().len();
        if self.copied_bytes > MAX_COPIED_BYTES {
            return Err(Error::Failed(format!(
                "Unable to complete the copy, the accumulated size increase of copy is {}, exceeding the limit \
                 {MAX_COPIED_BYTES}",
                self.copied_bytes
            )));
        }
        check_depth(path, value)
    }

    /// Finds the container of the value that `path` points to, and gives the value's key in that container.
    ///
    /// Any text before the first `/` is ignored, as it is upstream.
    fn find_parent(&mut self, path: &str) -> Option<(&mut Container, String)> {
        let (parent_path, last_segment) = path.rsplit_once('/')?;
        let mut container = self.root.open()?;
        for segment in parent_path.split('/').skip(1) {
            let Ok(Some(child)) = container.get(&unescape(segment)) else {
                return None;
            };
            container = child.open()?;
        }
        Some((container, unescape(last_segment)))
    }
}

fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

fn pointer_depth(path: &str) -> usize {
    path.matches('/').count()
}

fn check_depth(path: &str, value: &Value) -> Result<(), Error> {
    if pointer_depth(path) + depth(value) > MAX_DEPTH {
        return Err(Error::Failed(format!("the object would nest more than {MAX_DEPTH} levels")));
    }
    Ok(())
}

/// The error for a pointer that leads nowhere. `pointer` is the pointer with upstream's label for it.
fn missing(op: &str, pointer: &str) -> Error {
    Error::Failed(format!("{op} operation does not apply: doc is missing {pointer}: missing value"))
}

/// The error for a pointer whose last segment does not fit its container.
fn bad_key(op: &str, path: &str, error: KeyError) -> Error {
    Error::Failed(format!("error in {op} for path: '{path}': {error}"))
}
