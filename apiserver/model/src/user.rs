//! The identity behind a request, as authentication establishes it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::ValueExt;

/// The group whose members may do anything.
pub const MASTERS: &str = "system:masters";

/// An authenticated user or service account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    /// The name that authorization rules match, such as `system:node:worker-1`.
    pub name: String,
    /// Tells apart users who had the same name at different times. It is empty if the authenticator gives none.
    pub uid: String,
    /// The names of the groups that the user belongs to.
    pub groups: Vec<String>,
    /// Further attributes from the authenticator, such as the pod that a token is bound to.
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// Whether the user is a member of `group`.
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|name| name == group)
    }

    /// The user as a `UserInfo`, which is the form that reviews, webhooks and audit events carry.
    pub fn info(&self) -> Value {
        let mut info = json!({});
        if !self.name.is_empty() {
            info.set("username", self.name.as_str());
        }
        if !self.uid.is_empty() {
            info.set("uid", self.uid.as_str());
        }
        if !self.groups.is_empty() {
            info.set("groups", self.groups.as_slice());
        }
        if !self.extra.is_empty() {
            info.set("extra", json!(self.extra));
        }
        info
    }
}
