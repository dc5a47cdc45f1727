//! JSON patch (RFC 6902), with limits on how far a few operations can grow or deepen a document.
//!
//! Kubernetes allows more than the RFC: a key that is absent can be replaced, and reads as null, as does a `value`
//! that is left out; and a negative index counts from the end of its list. Errors have its words too.

use serde_json::Value;

use super::Error;
use super::tree::{Container, KeyError, Node};
use crate::budget::Budget;
use crate::fields::{MAX_DEPTH, depth};

/// For all copies, and for moves to a deeper place, which must be measured too.
const MAX_COPIED_BYTES: usize = 3 << 20;

pub(super) fn apply(object: &mut Value, steps: &[Value]) -> Result<(), Error> {
    let mut editor = Editor { root: Node::Closed(object.take()), copied_bytes: 0, budget: Budget::for_request() };
    for step in steps {
        editor.apply(step)?;
    }
    *object = editor.root.into_value();
    Ok(())
}

struct Editor {
    root: Node,
    copied_bytes: usize,
    budget: Budget,
}

impl Editor {
    fn apply(&mut self, step: &Value) -> Result<(), Error> {
        let op = step["op"].as_str().unwrap_or("unknown");
        let pointer = |name: &str| {
            let absent = || Error::Failed(format!("{op} operation failed to decode {name}: missing value"));
            step[name].as_str().ok_or_else(absent)
        };
        match op {
            "add" => self.add(pointer("path")?, &step["value"]),
            "remove" => self.remove(pointer("path")?),
            "replace" => self.replace(pointer("path")?, &step["value"]),
            "move" => self.relocate(pointer("from")?, pointer("path")?),
            "copy" => self.copy(pointer("from")?, pointer("path")?),
            "test" => self.test(pointer("path")?, &step["value"]),
            _ => Err(Error::Failed(format!("Unexpected kind: {op}"))),
        }
    }

    fn add(&mut self, path: &str, value: &Value) -> Result<(), Error> {
        check_depth(path, value)?;
        let (parent, key) = self.parent(path).ok_or_else(|| missing("add", &format!("path: \"{path}\"")))?;
        parent.add(&key, Node::Closed(value.clone())).map_err(unfit("add", path))
    }

    fn remove(&mut self, path: &str) -> Result<(), Error> {
        let (parent, key) = self.parent(path).ok_or_else(|| missing("remove", &format!("path: \"{path}\"")))?;
        parent.remove(&key).map(drop).map_err(unfit("remove", path))
    }

    fn replace(&mut self, path: &str, value: &Value) -> Result<(), Error> {
        check_depth(path, value)?;
        let new = Node::Closed(value.clone());
        if path.is_empty() {
            self.root = new;
            return Ok(());
        }
        let (parent, key) = self.parent(path).ok_or_else(|| missing("replace", &format!("path: {path}")))?;
        match parent.get(&key).map_err(|_| missing("replace", &format!("key: {path}")))? {
            Some(node) => *node = new,
            None => parent.add(&key, new).map_err(unfit("replace", path))?,
        }
        Ok(())
    }

    fn relocate(&mut self, from: &str, path: &str) -> Result<(), Error> {
        let (parent, key) = self.parent(from).ok_or_else(|| missing("move", &format!("from path: {from}")))?;
        let node = parent.remove(&key).map_err(unfit("move", &key))?;
        if levels(path) > levels(from) {
            self.measure(path, &node.to_value())?;
        }
        self.place("move", path, node)
    }

    fn copy(&mut self, from: &str, path: &str) -> Result<(), Error> {
        let (parent, key) = self.parent(from).ok_or_else(|| missing("copy", &format!("from path: {from}")))?;
        let value = parent.get(&key).map_err(unfit("copy", from))?.map_or(Value::Null, |node| node.to_value());
        self.measure(path, &value)?;
        self.budget.charge_contents(&value).map_err(|exceeded| Error::Failed(exceeded.0))?;
        self.place("copy", path, Node::Closed(value))
    }

    fn test(&mut self, path: &str, value: &Value) -> Result<(), Error> {
        let holds = if path.is_empty() {
            self.root.equals(value)
        } else {
            let absent =
                || Error::Failed(format!("test operation does not apply: is missing path: {path}: missing value"));
            let (parent, key) = self.parent(path).ok_or_else(absent)?;
            parent
                .get(&key)
                .map_err(unfit("test", path))?
                .map_or(value.is_null(), |node| node.equals(value))
        };
        if holds { Ok(()) } else { Err(Error::TestFailed(path.to_owned())) }
    }

    fn place(&mut self, op: &str, path: &str, node: Node) -> Result<(), Error> {
        let (parent, key) = self.parent(path).ok_or_else(|| missing(op, &format!("destination path: {path}")))?;
        parent.add(&key, node).map_err(unfit(op, path))
    }

    /// Accounts for a part of the document that is to be put at `path`.
    fn measure(&mut self, path: &str, value: &Value) -> Result<(), Error> {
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

    /// The container of what `path` names, and its key there. As upstream, this ignores any text before the first `/`.
    fn parent(&mut self, path: &str) -> Option<(&mut Container, String)> {
        let (way, last) = path.rsplit_once('/')?;
        let mut container = self.root.open()?;
        for segment in way.split('/').skip(1) {
            container = container.get(&unescape(segment)).ok()??.open()?;
        }
        Some((container, unescape(last)))
    }
}

fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

fn levels(path: &str) -> usize {
    path.matches('/').count()
}

fn check_depth(path: &str, value: &Value) -> Result<(), Error> {
    if levels(path) + depth(value) > MAX_DEPTH {
        return Err(Error::Failed(format!("the object would nest more than {MAX_DEPTH} levels")));
    }
    Ok(())
}

fn missing(op: &str, what: &str) -> Error {
    Error::Failed(format!("{op} operation does not apply: doc is missing {what}: missing value"))
}

fn unfit(op: &str, path: &str) -> impl FnOnce(KeyError) -> Error {
    move |cause| Error::Failed(format!("error in {op} for path: '{path}': {cause}"))
}
