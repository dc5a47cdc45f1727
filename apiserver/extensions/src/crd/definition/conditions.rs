//! The conditions in a definition's status.

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::{Value, json};

pub const NAMES_ACCEPTED: &str = "NamesAccepted";
pub const ESTABLISHED: &str = "Established";
pub const TERMINATING: &str = "Terminating";
pub const APPROVED: &str = "KubernetesAPIApprovalPolicyConformant";

/// Whether `status` has a condition of this type whose status is `True`.
pub fn is_true(status: &Value, condition_type: &str) -> bool {
    status["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == condition_type && condition["status"] == "True")
}

/// Adds or replaces a condition. Its `lastTransitionTime` changes only if its status does.
pub fn set(status: &mut Value, condition_type: &str, is_true: bool, reason: &str, message: &str) {
    let mut conditions = status["conditions"].items().to_vec();
    let mut condition = json!({
        "type": condition_type,
        "status": if is_true { "True" } else { "False" },
        "reason": reason,
        "message": message,
        "lastTransitionTime": Time::now().text(),
    });
    match conditions.iter_mut().find(|existing| existing["type"] == condition_type) {
        Some(existing) => {
            if existing["status"] == condition["status"] {
                condition["lastTransitionTime"] = existing["lastTransitionTime"].clone();
            }
            *existing = condition;
        }
        None => conditions.push(condition),
    }
    status.set("conditions", conditions);
}
