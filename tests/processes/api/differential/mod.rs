//! Sends the same generated objects, valid and broken, to us and to the real kube-apiserver, and compares the answers:
//! the code, the message, each cause in its order, and the object with its defaults.
//!
//! It runs when `KEELSON_UPSTREAM` names the folder that holds `etcd` and `kube-apiserver`. These choose what it does:
//!
//! | `KEELSON_DIFFERENTIAL_…` | |
//! | --- | --- |
//! | `SEED` | 1 unless set. With an even seed, the cluster has both IP families |
//! | `ROUNDS` | 1 unless set. A round changes each field of a kind, or a quarter of them if it has a pod template |
//! | `KINDS` | Plurals with commas between, such as `pods,jobs`, or `custom` for custom objects. All unless set |
//! | `KUBECONFIG` | A real server that is running already. Nothing that would affect its other users is stored in it |
//! | `WARNINGS` | If set, `Warning` headers are compared too |

mod compare;
mod custom;
mod messages;
mod mutate;
mod servers;
mod trial;
mod values;

use std::io::Write;

use keelson_model::table::ApiResource;
use keelson_model::{ValueExt, text};
use serde_json::Value;

use servers::Pair;
use trial::Trial;
use values::Values;

use crate::objects::stored_kinds;

/// Lists of valid objects. `UNIQUE` stands for a word of this run's own.
const SEEDS: [&str; 4] = [
    include_str!("seeds/workloads.yaml"),
    include_str!("seeds/network.yaml"),
    include_str!("seeds/cluster.yaml"),
    include_str!("seeds/extensions.yaml"),
];

/// The kinds whose answers may not differ at all.
const EXACT: &[&str] = &[
    "pods",
    "podtemplates",
    "replicationcontrollers",
    "replicasets",
    "deployments",
    "statefulsets",
    "daemonsets",
    "jobs",
    "cronjobs",
    "services",
    "customresourcedefinitions",
];

const ANY_KIND: &str = "*";
/// Differences that `docs/compatibility.md` lists: a plural, and a part of the line that reports one.
const KNOWN: &[(&str, &str)] = &[
    ("networkpolicies", "generation upstream has 2, we have 1"),
    ("limitranges", "at .metadata.name upstream has"),
    ("horizontalpodautoscalers", "policies FieldValueRequired"),
    ("persistentvolumeclaims", "\"Requests\": null"),
    (ANY_KIND, "Syntax error: "),
    ("validatingadmissionpolicies", "undefined field 'a'"),
    ("mutatingadmissionpolicies", "undefined field 'a'"),
    ("validatingadmissionpolicies", "only upstream: status.typeChecking"),
    ("flowschemas", "message upstream has \"This FlowSchema references"),
];

/// What one run of the comparison has in common for all kinds.
struct Run {
    seed: u64,
    rounds: u64,
    /// A word for names, which keeps this run's objects apart from those of others on a shared server.
    unique: String,
}

/// The value of the variable `KEELSON_DIFFERENTIAL_NAME`.
fn setting(name: &str) -> Option<String> {
    std::env::var(format!("KEELSON_DIFFERENTIAL_{name}")).ok()
}

fn seeds(unique: &str) -> Vec<Value> {
    let read = |file: &str| text::from_yaml(file.replace("UNIQUE", unique).as_bytes()).unwrap().value;
    SEEDS.into_iter().flat_map(|file| read(file).items().to_vec()).collect()
}

fn is_of(resource: &ApiResource, object: &Value) -> bool {
    object["apiVersion"] == resource.api_version && object["kind"] == resource.kind
}

fn is_exact(plural: &str) -> bool {
    EXACT.contains(&plural)
}

#[test]
fn every_kind_has_a_seed_and_no_exact_kind_has_a_known_difference() {
    let seeds = seeds("x");
    let missing: Vec<_> = stored_kinds().filter(|resource| !seeds.iter().any(|seed| is_of(resource, seed))).collect();
    assert!(missing.is_empty(), "{missing:?}");
    assert!(!KNOWN.iter().any(|(plural, _)| is_exact(plural)));
}

#[tokio::test]
async fn generated_objects_get_the_answers_that_upstream_gives() {
    let number = |name| setting(name).map_or(1, |text| text.parse::<u64>().expect("a number"));
    let seed = number("SEED");
    let rounds = number("ROUNDS");
    let chosen = setting("KINDS");
    // Not `eprintln!`, whose output a passing test hides.
    let log = |line: String| _ = writeln!(std::io::stderr(), "{line}");
    let Some(mut pair) = Pair::start(seed % 2 == 0).await else {
        return;
    };
    let unique = format!("d{:06x}", fastrand::u32(..1 << 24));
    let seeds = seeds(&unique);
    let values = Values::learn(&seeds);
    let run = Run { seed, rounds, unique };
    let is_chosen = |plural: &str| chosen.as_ref().is_none_or(|list| list.split(',').any(|listed| listed == plural));
    let mut tried = 0;
    let mut differing = Vec::new();

    for resource in stored_kinds().filter(|resource| is_chosen(&resource.plural)) {
        let own = seeds.iter().filter(|seed| is_of(resource, seed)).cloned().collect();
        let report = Trial::run(&mut pair, resource, &values, own, &run).await;
        log(format!("{} {}: {report}", resource.api_version, resource.plural));
        if !report.is_clean() {
            differing.push(&*resource.plural);
        }
        tried += 1;
    }

    if is_chosen("custom") {
        let report = custom::run(&mut pair, &run).await;
        log(format!("custom objects: {report}"));
        if !report.is_clean() {
            differing.push("custom");
        }
        tried += 1;
    }
    assert!(tried > 0, "no kind is called {chosen:?}");
    assert!(differing.is_empty(), "with KEELSON_DIFFERENTIAL_SEED={seed}, these differ: {differing:?}");
}
