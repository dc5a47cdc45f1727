//! The `Impersonate-*` headers. Every part of the identity that they spell out is authorized on its own.

use std::sync::Arc;

use http::HeaderMap;
use keelson_model::authorization::Attributes;
use keelson_model::status::{Result, Status};
use keelson_model::user::User;
use keelson_registry::Registry;

use crate::authn::users::{ANONYMOUS, UNAUTHENTICATED, account_of, account_user, add_extra, signed_in, values};

/// Groups and extra values together. Each costs a question to the authorizers.
const MAX_PARTS: usize = 10_000;

/// The user that `requester` asks to act as, if any.
pub async fn impersonate(registry: &Registry, requester: &User, headers: &HeaderMap) -> Result<Option<Arc<User>>> {
    if !headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Ok(None);
    }
    let Some(mut user) = asked_for(headers)? else { return Ok(None) };
    for access in questions(&user) {
        access.require_allowed(requester, registry.authorize(requester, &access).await)?;
    }
    if let Some((namespace, name)) = account_of(&user.name).filter(|_| user.groups.is_empty()) {
        user.groups = account_user(namespace, name, "").groups;
    } else if user.name == ANONYMOUS && !user.is_in(UNAUTHENTICATED) {
        user.groups.push(UNAUTHENTICATED.to_owned());
    }
    Ok(Some(signed_in(user)))
}

fn asked_for(headers: &HeaderMap) -> Result<Option<User>> {
    let [name, uid] =
        ["impersonate-user", "impersonate-uid"].map(|name| values(headers, name).next().unwrap_or_default());
    let mut user = User { name, uid, groups: values(headers, "impersonate-group").collect(), ..User::default() };
    add_extra(&mut user, headers, "impersonate-extra-");
    if user == User::default() {
        Ok(None)
    } else if user.name.is_empty() {
        Err(Status::internal(
            "Internal error occurred: requested groups, a UID or extras without impersonating a user",
        ))
    } else if user.groups.len() + user.extra.values().map(Vec::len).sum::<usize>() > MAX_PARTS {
        Err(Status::bad_request(format!("at most {MAX_PARTS} groups and extra values can be impersonated")))
    } else {
        Ok(Some(user))
    }
}

fn questions(user: &User) -> Vec<Attributes<'_>> {
    let core = Attributes { verb: "impersonate", ..Attributes::default() };
    let newer = Attributes { group: "authentication.k8s.io", version: "v1", ..core };
    let mut questions = vec![match account_of(&user.name) {
        Some((namespace, name)) => Attributes { resource: "serviceaccounts", namespace, name, ..core },
        None => Attributes { resource: "users", name: &user.name, ..core },
    }];
    questions.extend(user.groups.iter().map(|name| Attributes { resource: "groups", name, ..core }));
    for (key, values) in &user.extra {
        questions.extend(values.iter().map(|name| Attributes {
            resource: "userextras",
            subresource: key,
            name,
            ..newer
        }));
    }
    questions.extend((!user.uid.is_empty()).then_some(Attributes { resource: "uids", name: &user.uid, ..newer }));
    questions
}
