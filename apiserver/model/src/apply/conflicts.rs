//! The fields that an apply would take from other managers, and the `Status` that names them.

use crate::status::Status;
use http::StatusCode;
use serde_json::json;

use crate::apply::entries::{Entries, Entry};
use crate::apply::set::{self, Set};
use crate::apply::tracking::Changes;

/// Fails if the changes write a field that one of `others` owns, unless it is `forgiven`.
pub fn refuse(others: &Entries, changes: &Changes, forgiven: impl FnOnce() -> Set) -> Result<(), Status> {
    let contested = others
        .0
        .iter()
        .map(|entry| (entry, set::common(&entry.fields, &changes.seen_by(entry).written)));
    let mut contested: Vec<_> = contested.filter(|each| !each.1.is_empty()).collect();
    if contested.is_empty() {
        return Ok(());
    }
    contested.sort_by_key(|each| each.0.identity());
    let forgiven = forgiven();
    let mut errors = Vec::new();
    let mut lines = Vec::new();
    for (entry, mut fields) in contested {
        let owner = describe(entry);
        let mut paths = Vec::new();
        set::subtract(&mut fields, &forgiven);
        set::paths(&fields, "", &mut paths);
        lines.extend((!paths.is_empty()).then(|| format!("conflicts with {owner}:")));
        lines.extend(paths.iter().map(|path| format!("- {path}")));
        errors.extend(paths.into_iter().map(|path| (format!("conflict with {owner}"), path)));
    }
    let message = match errors.as_slice() {
        [] => return Ok(()),
        [(conflict, path)] => format!("Apply failed with 1 conflict: {conflict}: {path}"),
        _ => format!("Apply failed with {} conflicts: {}", errors.len(), lines.join("\n")),
    };
    let cause = |(message, field)| json!({"reason": "FieldManagerConflict", "message": message, "field": field});
    let details = json!({"causes": Vec::from_iter(errors.into_iter().map(cause))});
    Err(Status { details, ..Status::new(StatusCode::CONFLICT, message) })
}

fn describe(entry: &Entry) -> String {
    let mut owner = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        owner += &format!(" with subresource {:?}", entry.subresource);
    }
    if !entry.applied {
        owner += &format!(" using {}", entry.api_version);
    }
    owner
}
