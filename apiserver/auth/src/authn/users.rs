//! The names and groups that Kubernetes reserves, and users spelled out in headers.

use std::sync::Arc;

use http::HeaderMap;
use keelson_model::names::{dns_label, dns_subdomain};
use keelson_model::user::User;
use percent_encoding::percent_decode_str;

pub(crate) const ANONYMOUS: &str = "system:anonymous";
pub(crate) const UNAUTHENTICATED: &str = "system:unauthenticated";
const AUTHENTICATED: &str = "system:authenticated";
/// The key in `extra` that tells one of a user's credentials from another.
pub(crate) const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// Adds the group of all who have signed in, unless `user` is said to be one who has not.
pub(crate) fn signed_in(mut user: User) -> Arc<User> {
    if user.name != ANONYMOUS && !user.is_in(AUTHENTICATED) && !user.is_in(UNAUTHENTICATED) {
        user.groups.push(AUTHENTICATED.to_owned());
    }
    Arc::new(user)
}

pub(crate) fn account_user(namespace: &str, name: &str, uid: &str) -> User {
    User {
        name: format!("system:serviceaccount:{namespace}:{name}"),
        uid: uid.to_owned(),
        groups: vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")],
        ..User::default()
    }
}

/// The namespace and name of the service account that a user's name stands for.
pub(crate) fn account_of(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    dns_label(namespace).and(dns_subdomain(name)).ok().map(|()| (namespace, name))
}

pub(crate) fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = String> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// What follows `prefix` in a header's name is a key, with percent escapes.
pub(crate) fn add_extra(user: &mut User, headers: &HeaderMap, prefix: &str) {
    for name in headers.keys() {
        if let Some(key) = name.as_str().strip_prefix(prefix) {
            let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
            user.extra.entry(key).or_default().extend(values(headers, name.as_str()));
        }
    }
}
