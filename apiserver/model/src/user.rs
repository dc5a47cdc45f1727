//! Who a request comes from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::ValueExt;

/// The group whose members may do anything.
pub const MASTERS: &str = "system:masters";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|each| each == group)
    }

    /// As a `UserInfo`, the form that reviews, webhooks and audit events carry.
    pub fn info(&self) -> Value {
        let mut info = json!({});
        info.set("username", Some(self.name.as_str()).filter(|name| !name.is_empty()));
        info.set("uid", Some(self.uid.as_str()).filter(|uid| !uid.is_empty()));
        info.set("groups", Some(self.groups.as_slice()).filter(|groups| !groups.is_empty()));
        info.set("extra", (!self.extra.is_empty()).then(|| json!(self.extra)));
        info
    }
}
