//! The conditions in a definition's status.

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::{Value, json};

pub const NAMES_ACCEPTED: &str = "NamesAccepted";
pub const ESTABLISHED: &str = "Established";
pub const TERMINATING: &str = "Terminating";
pub const APPROVED: &str = "KubernetesAPIApprovalPolicyConformant";

pub fn holds(status: &Value, name: &str) -> bool {
    status["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == name && condition["status"] == "True")
}

/// The time of the last transition stays unless `holds` differs from before.
pub fn set(status: &mut Value, name: &str, holds: bool, reason: &str, message: &str) {
    let mut conditions = status["conditions"].items().to_vec();
    let mut condition = json!({
        "type": name, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message,
        "lastTransitionTime": Time::now().text(),
    });
    match conditions.iter_mut().find(|before| before["type"] == name) {
        Some(before) => {
            if before["status"] == condition["status"] {
                condition["lastTransitionTime"] = before["lastTransitionTime"].clone();
            }
            *before = condition;
        }
        None => conditions.push(condition),
    }
    status.set("conditions", conditions);
}
