//! The user names and groups that Kubernetes reserves, and helpers for users that are described in headers.

use std::sync::Arc;

use http::HeaderMap;
use keelson_model::names::{dns_label, dns_subdomain};
use keelson_model::user::User;
use percent_encoding::percent_decode_str;
use serde_json::Value;

pub(super) const ANONYMOUS: &str = "system:anonymous";
pub(super) const UNAUTHENTICATED: &str = "system:unauthenticated";
const AUTHENTICATED: &str = "system:authenticated";
/// The key in a user's `extra` that tells which of the user's credentials a request came with.
pub(super) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

pub(super) fn anonymous() -> User {
    User { name: ANONYMOUS.to_owned(), groups: vec![UNAUTHENTICATED.to_owned()], ..User::default() }
}

/// Adds the group `system:authenticated`, unless `user` is anonymous or explicitly unauthenticated.
pub(super) fn authenticated(mut user: User) -> Arc<User> {
    if user.name != ANONYMOUS && !user.is_in(AUTHENTICATED) && !user.is_in(UNAUTHENTICATED) {
        user.groups.push(AUTHENTICATED.to_owned());
    }
    Arc::new(user)
}

/// Records a JWT's id as the user's credential id, if its `claims` have one.
pub(super) fn add_token_id(user: &mut User, claims: &Value) {
    if let Some(id) = claims["jti"].as_str()
        && !id.is_empty()
    {
        user.extra.insert(CREDENTIAL_ID.to_owned(), vec![format!("JTI={id}")]);
    }
}

/// A service account, seen as a user.
#[derive(Clone, Copy)]
pub(super) struct ServiceAccount<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> ServiceAccount<'a> {
    /// The account that a user name stands for, if the name is well formed.
    pub fn from_user_name(user_name: &'a str) -> Option<Self> {
        let (namespace, name) = user_name.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        let is_valid = dns_label(namespace).is_ok() && dns_subdomain(name).is_ok();
        is_valid.then_some(Self { namespace, name })
    }

    pub fn user_name(self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    pub fn groups(self) -> Vec<String> {
        vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{}", self.namespace)]
    }

    pub fn user(self, uid: &str) -> User {
        User { name: self.user_name(), uid: uid.to_owned(), groups: self.groups(), ..User::default() }
    }
}

/// Every value of the header `name`, in order.
pub(super) fn header_values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = String> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// Adds to `user.extra` the headers whose names begin with `prefix`. The rest of a name is the key, percent-encoded.
pub(super) fn add_extra_headers(user: &mut User, headers: &HeaderMap, prefix: &str) {
    for name in headers.keys() {
        if let Some(key) = name.as_str().strip_prefix(prefix) {
            let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
            user.extra.entry(key).or_default().extend(header_values(headers, name.as_str()));
        }
    }
}
