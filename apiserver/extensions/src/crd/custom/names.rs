//! What discovery says of a custom resource, and the order of its versions.

use std::cmp::Reverse;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::schema::Facts;
use keelson_model::table::ApiResource;
use serde_json::Value;

/// How many bytes of a SHA-256 digest make up a `storageVersionHash`.
const STORAGE_HASH_BYTES: usize = 8;

/// The discovery entries of a version: that of the resource, and those of its subresources.
pub fn api_resources(definition: &Value, version: &Value, storage_version: &str) -> (ApiResource, Vec<ApiResource>) {
    let group = definition["spec"]["group"].text();
    let names = &definition["status"]["acceptedNames"];
    let plural = names["plural"].text();
    let kind = names["kind"].text();
    let api_resource = |plural: String, kind: &str, facts: &str| ApiResource {
        api_version: format!("{group}/{}", version["name"].text()),
        plural,
        kind: kind.to_owned(),
        namespaced: definition["spec"]["scope"] == "Namespaced",
        facts: Facts(facts.to_owned()),
    };

    let mut subresources = Vec::new();
    if version["subresources"].get("status").is_some() {
        subresources.push(api_resource(format!("{plural}/status"), kind, "verbs=get,patch,update"));
    }
    if version["subresources"].get("scale").is_some() {
        let facts = "verbs=get,patch,update group=autoscaling version=v1";
        subresources.push(api_resource(format!("{plural}/scale"), "Scale", facts));
    }
    let facts = resource_facts(names, &storage_version_hash(group, storage_version, kind));
    (api_resource(plural.to_owned(), kind, &facts), subresources)
}

/// The text of the resource's [`Facts`], in the syntax of the table of built-in resources.
fn resource_facts(names: &Value, storage_version_hash: &str) -> String {
    let singular = names["singular"].text();
    let list_kind = names["listKind"].text();
    let mut facts = format!(
        "singularName={singular} listKind={list_kind} storageVersionHash={storage_version_hash} \
         verbs=delete,deletecollection,get,list,patch,create,update,watch"
    );
    for key in ["shortNames", "categories"] {
        let values: Vec<_> = names[key].items().iter().map(Value::text).collect();
        if !values.is_empty() {
            facts += &format!(" {key}={}", values.join(","));
        }
    }
    facts
}

fn storage_version_hash(group: &str, version: &str, kind: &str) -> String {
    let hash = digest(&SHA256, format!("{group}/{version}/{kind}").as_bytes());
    BASE64_STANDARD.encode(&hash.as_ref()[..STORAGE_HASH_BYTES])
}

/// A sort key for a version's name, by which the preferred version is the greatest.
///
/// Stable versions rank above betas, and betas above alphas, each by their numbers. Names of any other form rank
/// lowest, and among them the first in the alphabet is preferred.
pub fn version_rank(name: &str) -> impl Ord + '_ {
    (KubeVersion::parse(name), Reverse(name))
}

/// A name such as `v1` or `v2beta3`. The fields are in the order in which they are compared.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KubeVersion {
    stability: Stability,
    major: u64,
    minor: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stability {
    Alpha,
    Beta,
    Stable,
}

impl KubeVersion {
    fn parse(name: &str) -> Option<Self> {
        let number = |digits: &str| if digits.starts_with('+') { None } else { digits.parse().ok() };
        let name = name.strip_prefix('v')?;
        let (stability, major, minor) = if let Some((major, minor)) = name.split_once("beta") {
            (Stability::Beta, major, minor)
        } else if let Some((major, minor)) = name.split_once("alpha") {
            (Stability::Alpha, major, minor)
        } else {
            (Stability::Stable, name, "0")
        };
        Some(Self { stability, major: number(major)?, minor: number(minor)? })
    }
}

/// The warning that each request for a deprecated version gets. The default one suggests a newer version, if any.
pub fn deprecation_warning(spec: &Value, version: &Value) -> Option<String> {
    if let Some(warning) = version["deprecationWarning"].as_str() {
        return Some(warning.to_owned());
    }
    if version["deprecated"] != true {
        return None;
    }
    let name = version["name"].text();
    let is_current = |other: &&Value| other["served"] == true && other["deprecated"] != true;
    let current = spec["versions"].items().iter().filter(is_current).map(|other| other["name"].text());
    let best = current.max_by_key(|other| version_rank(other));

    let qualified = |name: &str| format!("{}/{name} {}", spec["group"].text(), spec["names"]["kind"].text());
    Some(match best {
        Some(best) if version_rank(best) > version_rank(name) => {
            format!("{} is deprecated; use {}", qualified(name), qualified(best))
        }
        _ => format!("{} is deprecated", qualified(name)),
    })
}
