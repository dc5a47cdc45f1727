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

use keelson_model::table::{self, ApiResource};
use keelson_model::{ValueExt, text};
use serde_json::Value;

use servers::Pair;
use trial::Trial;
use values::Values;

/// Lists of valid objects. `UNIQUE` stands for a word of this run's own.
const SEEDS: [&str; 4] = [
    include_str!("seeds/workloads.yaml"),
    include_str!("seeds/network.yaml"),
    include_str!("seeds/cluster.yaml"),
    include_str!("seeds/extensions.yaml"),
];

/// These may not differ at all.
const EXACT: &str = "pods podtemplates replicationcontrollers replicasets deployments statefulsets daemonsets jobs \
                     cronjobs services customresourcedefinitions";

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

fn setting(name: &str) -> Option<String> {
    std::env::var(format!("KEELSON_DIFFERENTIAL_{name}")).ok()
}

fn seeds(unique: &str) -> Vec<Value> {
    let read = |file: &str| text::from_yaml(file.replace("UNIQUE", unique).as_bytes()).unwrap().value;
    SEEDS.into_iter().flat_map(|file| read(file).items().to_vec()).collect()
}

fn stored_kinds() -> impl Iterator<Item = &'static ApiResource> {
    table::resources().iter().filter(|names| names.facts.list("verbs").any(|verb| verb == "watch"))
}

fn is_of(names: &ApiResource, object: &Value) -> bool {
    object["apiVersion"] == names.api_version && object["kind"] == names.kind
}

fn is_exact(plural: &str) -> bool {
    EXACT.split(' ').any(|exact| exact == plural)
}

#[test]
fn every_kind_has_a_seed_and_no_exact_kind_has_an_excuse() {
    let seeds = seeds("x");
    let missing: Vec<_> = stored_kinds().filter(|names| !seeds.iter().any(|seed| is_of(names, seed))).collect();
    assert!(missing.is_empty(), "{missing:?}");
    assert!(!KNOWN.iter().any(|known| is_exact(known.0)));
}

#[tokio::test]
async fn generated_objects_get_the_answers_that_upstream_gives() {
    let number = |name| setting(name).map_or(1, |text| text.parse::<u64>().expect("a number"));
    let seed = number("SEED");
    let rounds = number("ROUNDS");
    let chosen = setting("KINDS");
    // Not `eprintln!`, whose output a passing test hides.
    let say = |line: String| _ = writeln!(std::io::stderr(), "{line}");
    let Some(mut pair) = Pair::start(seed % 2 == 0).await else {
        return say(
            "skipped the differential test: KEELSON_UPSTREAM does not name a folder of upstream programs".into()
        );
    };
    let unique = format!("d{:06x}", fastrand::u32(..1 << 24));
    let seeds = seeds(&unique);
    let values = Values::learn(&seeds);
    let wanted =
        |names: &&ApiResource| chosen.as_ref().is_none_or(|list| list.split(',').any(|one| one == names.plural));
    let mut tried = 0;
    let mut differing = Vec::new();
    for names in stored_kinds().filter(wanted) {
        let own = seeds.iter().filter(|seed| is_of(names, seed)).cloned().collect();
        let report = Trial::run(&mut pair, names, &values, own, (seed, rounds), &unique).await;
        say(format!("{} {}: {report}", names.api_version, names.plural));
        differing.extend((!report.is_clean()).then_some(&*names.plural));
        tried += 1;
    }
    if chosen.as_ref().is_none_or(|list| list.split(',').any(|one| one == "custom")) {
        let report = custom::run(&mut pair, (seed, rounds), &unique).await;
        say(format!("custom objects: {report}"));
        differing.extend((!report.is_clean()).then_some("custom"));
        tried += 1;
    }
    assert!(tried > 0, "no kind is called {chosen:?}");
    assert!(differing.is_empty(), "with KEELSON_DIFFERENTIAL_SEED={seed}, these differ: {differing:?}");
}
