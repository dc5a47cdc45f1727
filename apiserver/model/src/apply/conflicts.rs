//! Finds the fields that an apply would take from other managers, and makes the `Status` that names them.

use http::StatusCode;
use serde_json::json;

use super::entries::{Entry, ManagedFields};
use super::field_set::{self, FieldSet};
use super::tracking::Changes;
use crate::status::Status;

/// The fields of one other manager that an apply would change.
struct Conflict {
    owner: String,
    /// There is at least one.
    paths: Vec<String>,
}

/// Fails with a 409 if `changes` write a field that one of `others` owns, unless that field is exempt.
///
/// `exempt_fields` may be costly, and is called only if there would be a conflict without it.
pub(super) fn check(
    others: &ManagedFields,
    changes: &Changes,
    exempt_fields: impl FnOnce() -> FieldSet,
) -> Result<(), Status> {
    let mut contested = Vec::new();
    for entry in &others.entries {
        let fields = field_set::intersection(&entry.fields, &changes.in_version_of(entry).written);
        if !fields.is_empty() {
            contested.push((entry, fields));
        }
    }
    if contested.is_empty() {
        return Ok(());
    }
    contested.sort_by_key(|(entry, _)| entry.identity());

    let exempt_fields = exempt_fields();
    let mut conflicts = Vec::new();
    for (entry, mut fields) in contested {
        field_set::subtract(&mut fields, &exempt_fields);
        let mut paths = Vec::new();
        field_set::describe_members(&fields, "", &mut paths);
        if !paths.is_empty() {
            conflicts.push(Conflict { owner: describe_owner(entry), paths });
        }
    }
    if conflicts.is_empty() {
        Ok(())
    } else {
        Err(conflict_status(&conflicts))
    }
}

fn conflict_status(conflicts: &[Conflict]) -> Status {
    let mut causes = Vec::new();
    let mut lines = Vec::new();
    for Conflict { owner, paths } in conflicts {
        lines.push(format!("conflicts with {owner}:"));
        for path in paths {
            lines.push(format!("- {path}"));
            let message = format!("conflict with {owner}");
            causes.push(json!({"reason": "FieldManagerConflict", "message": message, "field": path}));
        }
    }

    let message = match conflicts {
        [Conflict { owner, paths }] if paths.len() == 1 => {
            format!("Apply failed with 1 conflict: conflict with {owner}: {}", paths[0])
        }
        _ => format!("Apply failed with {} conflicts: {}", causes.len(), lines.join("\n")),
    };
    Status { details: json!({"causes": causes}), ..Status::new(StatusCode::CONFLICT, message) }
}

fn describe_owner(entry: &Entry) -> String {
    let mut owner = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        owner += &format!(" with subresource {:?}", entry.subresource);
    }
    if entry.is_update() {
        owner += &format!(" using {}", entry.api_version);
    }
    owner
}
