//! Bootstrap tokens, `ID.SECRET`, with which nodes join. Each is a Secret in `kube-system`.
//!
//! Only the cache is read, since anyone can send such a token.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_model::user::User;
use keelson_storage::Catalog;
use serde_json::Value;

use crate::authn::memo::digest;
use crate::authn::users::signed_in;
use crate::authn::{Outcome, now};

const GROUP: &str = "system:bootstrappers";

pub(crate) fn identify(catalog: &Catalog, token: &str) -> Outcome<Arc<User>> {
    let has_form = |(id, secret): &(&str, &str)| {
        (id.len(), secret.len()) == (6, 16) && id.chars().chain(secret.chars()).all(is_plain)
    };
    let Some((id, secret)) = token.split_once('.').filter(has_form) else {
        return Ok(None);
    };
    let name = format!("bootstrap-token-{id}");
    let Some(secrets) = catalog.resource("v1", "secrets") else {
        return Ok(None);
    };
    let Some(entry) = secrets.cached("kube-system", &name).map_err(|unreadable| unreadable.message)? else {
        return Ok(None);
    };
    let user = judge(entry.shared(), id, secret, now());
    user.map(|user| Some(signed_in(user))).map_err(|why| format!("the Secret {name} {why}"))
}

fn is_plain(each: char) -> bool {
    each.is_ascii_lowercase() || each.is_ascii_digit()
}

fn judge(stored: &Value, id: &str, secret: &str, now: i64) -> Result<User, &'static str> {
    let data = |key: &str| {
        String::from_utf8_lossy(&BASE64_STANDARD.decode(stored["data"][key].text()).unwrap_or_default()).into_owned()
    };
    let expiration = data("expiration");
    let listed = data("auth-extra-groups");
    let extra_groups = listed.split(',').filter(|_| !listed.is_empty());
    let is_extra_group = |group: &str| {
        let rest = group.strip_prefix("system:bootstrappers:").unwrap_or_default();
        rest.len() <= 256 && rest.ends_with(is_plain) && rest.chars().all(|each| is_plain(each) || ":-".contains(each))
    };
    if digest([data("token-id"), data("token-secret")]) != digest([id, secret]) {
        Err("holds another token")
    } else if stored["type"] != "bootstrap.kubernetes.io/token" {
        Err("is not of the type bootstrap.kubernetes.io/token")
    } else if !stored["metadata"]["deletionTimestamp"].is_null() {
        Err("is being deleted")
    } else if !expiration.is_empty() && Time::parse(&expiration).is_none_or(|end| end.seconds() <= now) {
        Err("has expired, or its expiration is not a time in RFC 3339")
    } else if data("usage-bootstrap-authentication") != "true" {
        Err("does not have usage-bootstrap-authentication set to true")
    } else if !extra_groups.clone().all(is_extra_group) {
        Err("has auth-extra-groups that are not of the form system:bootstrappers:NAME")
    } else {
        let groups = BTreeSet::from_iter(extra_groups.chain([GROUP])).into_iter().map(str::to_owned).collect();
        Ok(User { name: format!("system:bootstrap:{id}"), groups, ..User::default() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_part_of_the_secret_counts() {
        let groups = |key: &str, value: &str| {
            let good = [("token-id", "id"), ("token-secret", "s"), ("usage-bootstrap-authentication", "true")];
            let data: Value =
                good.into_iter().chain([(key, value)]).map(|(k, v)| (k, BASE64_STANDARD.encode(v))).collect();
            let stored = json!({"type": "bootstrap.kubernetes.io/token", "data": data});
            judge(&stored, "id", "s", 100).map(|user| user.groups.join(" ")).ok()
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
