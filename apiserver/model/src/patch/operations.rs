//! JSON patch (RFC 6902), with limits on how far a few operations can grow or deepen a document.

use json_patch::{CopyOperation, MoveOperation, PatchOperation};
use serde::Deserialize;
use serde_json::Value;

use super::Error;
use crate::Fields;
use crate::fields::{MAX_DEPTH, depth};

/// For all copies, and for moves to a deeper place, which must be measured too.
const MAX_COPIED_BYTES: usize = 3 << 20;

pub(super) fn apply(object: &mut Value, steps: &[Value]) -> Result<(), Error> {
    let mut copied = 0;
    for (index, step) in steps.iter().enumerate() {
        let failed = |cause: &dyn ToString| Error::Failed(format!("operation {index} failed: {}", cause.to_string()));
        let Some(step) = strict_form(step, object) else { continue };
        let operation = PatchOperation::deserialize(step).map_err(|error| failed(&error))?;
        let placed = match &operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Move(moved) if moved.path.count() <= moved.from.count() => None,
            PatchOperation::Copy(CopyOperation { from, .. }) | PatchOperation::Move(MoveOperation { from, .. }) => {
                object.pointer(from.as_str()).inspect(|source| copied += source.to_string().len())
            }
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if copied > MAX_COPIED_BYTES {
            return Err(failed(&format!("the patch copies more than {MAX_COPIED_BYTES} bytes")));
        }
        if placed.is_some_and(|value| operation.path().count() + depth(value) > MAX_DEPTH) {
            return Err(failed(&format!("the object would nest more than {MAX_DEPTH} levels")));
        }
        json_patch::patch_unsafe(object, &[operation])
            .map_err(|error| failed(&format!("{} at {:?}", error.kind, error.path.as_str())))?;
    }
    Ok(())
}

/// Kubernetes allows more than the RFC: a key that is absent can be replaced, and reads as null, as does a `value`
/// that is left out; and a negative index counts from the end of its list.
/// `None` for a test that holds by those rules.
fn strict_form(step: &Value, object: &Value) -> Option<Value> {
    let (mut strict, op) = (step.clone(), step["op"].text());
    let is_absent = |key: &str| {
        let parent = step[key].text().rsplit_once('/').and_then(|(parent, _)| object.pointer(parent));
        parent.is_some_and(Value::is_object) && object.pointer(step[key].text()).is_none()
    };
    if op != "test" && step.get("value").is_none() {
        strict["value"] = Value::Null;
    }
    match op {
        "replace" if is_absent("path") => strict["op"] = "add".into(),
        "copy" if is_absent("from") => (strict["op"], strict["value"]) = ("add".into(), Value::Null),
        "test" if is_absent("path") && step["value"].is_null() => return None,
        "add" | "remove" | "replace" => {
            if let Some((parent, back)) = step["path"].text().rsplit_once("/-")
                && let (Some(Value::Array(list)), Ok(back @ 1..)) = (object.pointer(parent), back.parse::<usize>())
                && let Some(index) = (list.len() + usize::from(op == "add")).checked_sub(back)
            {
                strict["path"] = format!("{parent}/{index}").into();
            }
        }
        _ => {}
    }
    Some(strict)
}
