//! What discovery says of a custom resource, and the order of its versions.

use std::cmp::Reverse;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::schema::Facts;
use keelson_model::table::ApiResource;
use serde_json::Value;

/// The resource and its subresources. `stored` names the storage version.
pub fn discovered(definition: &Value, version: &Value, stored: &str) -> (ApiResource, Vec<ApiResource>) {
    let group = definition["spec"]["group"].text();
    let accepted = &definition["status"]["acceptedNames"];
    let [plural, singular, kind, list_kind] =
        ["plural", "singular", "kind", "listKind"].map(|key| accepted[key].text());
    let hash = BASE64_STANDARD.encode(&digest(&SHA256, format!("{group}/{stored}/{kind}").as_bytes()).as_ref()[..8]);
    let mut facts = format!(
        "singularName={singular} listKind={list_kind} storageVersionHash={hash} \
         verbs=delete,deletecollection,get,list,patch,create,update,watch"
    );
    for key in ["shortNames", "categories"].into_iter().filter(|key| !accepted[key].items().is_empty()) {
        facts += &format!(" {key}={}", accepted[key].items().iter().map(Value::text).collect::<Vec<_>>().join(","));
    }
    let names = |plural: String, kind: &str, facts: &str| ApiResource {
        api_version: format!("{group}/{}", version["name"].text()),
        plural,
        kind: kind.to_owned(),
        namespaced: definition["spec"]["scope"] == "Namespaced",
        facts: Facts(facts.to_owned()),
    };
    let subresources = [
        ("status", kind, "verbs=get,patch,update"),
        ("scale", "Scale", "verbs=get,patch,update group=autoscaling version=v1"),
    ];
    let enabled = subresources.into_iter().filter(|(name, ..)| version["subresources"].get(name).is_some());
    let enabled = enabled.map(|(name, kind, facts)| names(format!("{plural}/{name}"), kind, facts)).collect();
    (names(plural.to_owned(), kind, &facts), enabled)
}

/// The greatest is preferred: stable before beta before alpha, each by number, and then all other names by alphabet.
pub fn version_rank(name: &str) -> impl Ord + '_ {
    let number = |text: &str| text.parse::<u64>().ok().filter(|_| !text.starts_with('+'));
    let ranked = name
        .strip_prefix('v')
        .and_then(|rest| match (rest.split_once("beta"), rest.split_once("alpha")) {
            (Some((major, minor)), _) => Some((1, number(major)?, number(minor)?)),
            (_, Some((major, minor))) => Some((0, number(major)?, number(minor)?)),
            _ => Some((2, number(rest)?, 0)),
        });
    (ranked, Reverse(name))
}

pub fn deprecation(spec: &Value, version: &Value) -> Option<String> {
    if let Some(own) = version["deprecationWarning"].as_str() {
        return Some(own.to_owned());
    }
    let full = |name: &str| format!("{}/{name} {}", spec["group"].text(), spec["names"]["kind"].text());
    let name = Some(version["name"].text()).filter(|_| version["deprecated"] == true)?;
    let current = spec["versions"]
        .items()
        .iter()
        .filter(|other| other["served"] == true && other["deprecated"] != true);
    let best = current.map(|other| other["name"].text()).max_by_key(|other| version_rank(other));
    Some(match best.filter(|best| version_rank(best) > version_rank(name)) {
        Some(best) => format!("{} is deprecated; use {}", full(name), full(best)),
        None => format!("{} is deprecated", full(name)),
    })
}
