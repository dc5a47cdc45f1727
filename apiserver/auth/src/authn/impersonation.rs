//! The `Impersonate-*` headers, with which one user acts as another.
//!
//! Each part of the identity (the name, every group, every extra value and the UID) is authorized on its own.

use std::sync::Arc;

use http::HeaderMap;
use keelson_model::authorization::Attributes;
use keelson_model::status::{Result, Status};
use keelson_model::user::User;
use keelson_registry::Registry;

use super::users::{ANONYMOUS, ServiceAccount, UNAUTHENTICATED, add_extra_headers, authenticated, header_values};

/// The limit on groups and extra values together, since each costs a call to the authorizers.
const MAX_PARTS: usize = 10_000;

/// Returns the user that `requester` asks to act as, if there is one. Fails unless `requester` may do so.
pub async fn impersonate(registry: &Registry, requester: &User, headers: &HeaderMap) -> Result<Option<Arc<User>>> {
    if !headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Ok(None);
    }
    let Some(mut user) = requested_user(headers)? else { return Ok(None) };
    for attributes in required_permissions(&user) {
        attributes.require_allowed(requester, registry.authorize(requester, &attributes).await)?;
    }

    // The groups that follow from the name need no permission of their own.
    if let Some(account) = ServiceAccount::from_user_name(&user.name)
        && user.groups.is_empty()
    {
        user.groups = account.groups();
    } else if user.name == ANONYMOUS && !user.is_in(UNAUTHENTICATED) {
        user.groups.push(UNAUTHENTICATED.to_owned());
    }
    Ok(Some(authenticated(user)))
}

fn requested_user(headers: &HeaderMap) -> Result<Option<User>> {
    let mut user = User {
        name: header_values(headers, "impersonate-user").next().unwrap_or_default(),
        uid: header_values(headers, "impersonate-uid").next().unwrap_or_default(),
        groups: header_values(headers, "impersonate-group").collect(),
        ..User::default()
    };
    add_extra_headers(&mut user, headers, "impersonate-extra-");

    if user == User::default() {
        return Ok(None);
    }
    if user.name.is_empty() {
        let message = "Internal error occurred: requested groups, a UID or extras without impersonating a user";
        return Err(Status::internal(message));
    }
    let extra_values: usize = user.extra.values().map(Vec::len).sum();
    if user.groups.len() + extra_values > MAX_PARTS {
        return Err(Status::bad_request(format!("at most {MAX_PARTS} groups and extra values can be impersonated")));
    }
    Ok(Some(user))
}

/// What a requester must be allowed to do in order to act as `user`.
fn required_permissions(user: &User) -> Vec<Attributes<'_>> {
    let in_core = Attributes { verb: "impersonate", ..Attributes::default() };
    let in_authentication = Attributes { group: "authentication.k8s.io", version: "v1", ..in_core };

    let mut permissions = vec![match ServiceAccount::from_user_name(&user.name) {
        Some(ServiceAccount { namespace, name }) => {
            Attributes { resource: "serviceaccounts", namespace, name, ..in_core }
        }
        None => Attributes { resource: "users", name: &user.name, ..in_core },
    }];
    for group in &user.groups {
        permissions.push(Attributes { resource: "groups", name: group, ..in_core });
    }
    for (key, values) in &user.extra {
        for value in values {
            permissions.push(Attributes { resource: "userextras", subresource: key, name: value, ..in_authentication });
        }
    }
    if !user.uid.is_empty() {
        permissions.push(Attributes { resource: "uids", name: &user.uid, ..in_authentication });
    }
    permissions
}
