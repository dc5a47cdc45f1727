//! Bootstrap tokens, with which nodes join a cluster. A token is `ID.SECRET`, and is kept in the Secret
//! `bootstrap-token-ID` in `kube-system`.
//!
//! Anyone can send such a token, so only the cache is read, never the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_model::user::User;
use keelson_storage::Catalog;
use serde_json::Value;

use super::token_cache::digest;
use super::unix_now;
use super::users::authenticated;

const GROUP: &str = "system:bootstrappers";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
/// The limit on what follows `system:bootstrappers:` in the name of an extra group.
const MAX_GROUP_SUFFIX_LENGTH: usize = 256;

/// Why a token is refused although there is a Secret for its id.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    /// The stored Secret cannot be decoded. This holds the storage layer's message.
    #[error("{0}")]
    Unreadable(String),
    #[error("the Secret {name} {problem}")]
    Secret { name: String, problem: SecretProblem },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SecretProblem {
    #[error("holds another token")]
    OtherToken,
    #[error("is not of the type bootstrap.kubernetes.io/token")]
    WrongType,
    #[error("is being deleted")]
    Deleting,
    #[error("has expired, or its expiration is not a time in RFC 3339")]
    Expired,
    #[error("does not have usage-bootstrap-authentication set to true")]
    NotForAuthentication,
    #[error("has auth-extra-groups that are not of the form system:bootstrappers:NAME")]
    InvalidGroup,
}

/// Returns `None` if `token` does not have the form of a bootstrap token, or there is no Secret for its id.
pub(super) fn authenticate(catalog: &Catalog, token: &str) -> Result<Option<Arc<User>>, Refusal> {
    let Some((id, secret)) = token.split_once('.') else { return Ok(None) };
    if !is_token_part(id, ID_LENGTH) || !is_token_part(secret, SECRET_LENGTH) {
        return Ok(None);
    }
    let Some(secrets) = catalog.resource("v1", "secrets") else {
        return Ok(None);
    };
    let name = format!("bootstrap-token-{id}");
    let Some(entry) = secrets.cached("kube-system", &name).map_err(|status| Refusal::Unreadable(status.message))?
    else {
        return Ok(None);
    };
    match check_against_secret(entry.shared(), id, secret, unix_now()) {
        Ok(user) => Ok(Some(authenticated(user))),
        Err(problem) => Err(Refusal::Secret { name, problem }),
    }
}

fn check_against_secret(stored: &Value, id: &str, secret: &str, now: i64) -> Result<User, SecretProblem> {
    let data = |key: &str| {
        let bytes = BASE64_STANDARD.decode(stored["data"][key].text()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    // Digests are compared, so that the time taken says nothing about the stored secret.
    if digest([data("token-id"), data("token-secret")]) != digest([id, secret]) {
        return Err(SecretProblem::OtherToken);
    }
    if stored["type"] != "bootstrap.kubernetes.io/token" {
        return Err(SecretProblem::WrongType);
    }
    if !stored["metadata"]["deletionTimestamp"].is_null() {
        return Err(SecretProblem::Deleting);
    }
    let expiration = data("expiration");
    if !expiration.is_empty() && Time::parse(&expiration).is_none_or(|end| end.seconds() <= now) {
        return Err(SecretProblem::Expired);
    }
    if data("usage-bootstrap-authentication") != "true" {
        return Err(SecretProblem::NotForAuthentication);
    }

    let mut groups = BTreeSet::from([GROUP]);
    let extra_groups = data("auth-extra-groups");
    if !extra_groups.is_empty() {
        for group in extra_groups.split(',') {
            if !is_valid_extra_group(group) {
                return Err(SecretProblem::InvalidGroup);
            }
            groups.insert(group);
        }
    }
    let groups = groups.into_iter().map(str::to_owned).collect();
    Ok(User { name: format!("system:bootstrap:{id}"), groups, ..User::default() })
}

fn is_token_part(part: &str, length: usize) -> bool {
    part.len() == length && part.chars().all(is_lowercase_or_digit)
}

/// The fixed prefix keeps whoever may write such a Secret from joining a group such as `system:masters`.
fn is_valid_extra_group(group: &str) -> bool {
    let Some(suffix) = group.strip_prefix("system:bootstrappers:") else { return false };
    suffix.len() <= MAX_GROUP_SUFFIX_LENGTH
        && suffix.ends_with(is_lowercase_or_digit)
        && suffix
            .chars()
            .all(|character| is_lowercase_or_digit(character) || matches!(character, ':' | '-'))
}

fn is_lowercase_or_digit(character: char) -> bool {
    character.is_ascii_lowercase() || character.is_ascii_digit()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_part_of_the_secret_counts() {
        let groups = |key: &str, value: &str| {
            let good = [("token-id", "id"), ("token-secret", "s"), ("usage-bootstrap-authentication", "true")];
            let data: Value = good
                .into_iter()
                .chain([(key, value)])
                .map(|(key, value)| (key, BASE64_STANDARD.encode(value)))
                .collect();
            let stored = json!({"type": "bootstrap.kubernetes.io/token", "data": data});
            check_against_secret(&stored, "id", "s", 100).map(|user| user.groups.join(" ")).ok()
        };
        assert_eq!(groups("expiration", "1970-01-01T00:01:41Z").unwrap(), GROUP);
        assert_eq!(groups("auth-extra-groups", "system:bootstrappers:a:b").unwrap(), format!("{GROUP} {GROUP}:a:b"));
        for (key, value) in [
            ("token-id", "other"),
            ("token-secret", "other"),
            ("usage-bootstrap-authentication", "false"),
            ("expiration", "1970-01-01T00:01:39Z"),
            ("expiration", "never"),
            ("auth-extra-groups", "system:bootstrappers:a,system:masters"),
        ] {
            assert_eq!(groups(key, value), None, "{key}: {value}");
        }
    }
}
