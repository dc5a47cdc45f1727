//! The default roles and bindings, from `defaults.txt`. Its lines are:
//!
//! ```text
//! role NAMESPACE NAME [aggregated] [into=ROLE]
//!  VERBS URLS
//!  VERBS GROUPS RESOURCES [NAMES]
//! binding NAMESPACE NAME ROLE [user=NAME | group=NAME | account=NAMESPACE/NAME]...
//! ```
//!
//! Lists have commas. `-` is no namespace, or the core group.

use futures_util::future::try_join_all;
use http::StatusCode;
use keelson_kinds::rbac::GROUP;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::{Caller, Registry, Target, Write};
use serde_json::{Value, json};

use crate::authz::rbac::Rbac;
use crate::authz::rules;

const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

pub fn objects() -> impl Iterator<Item = Value> {
    let mut lines = include_str!("defaults.txt").lines().filter(|line| !line.starts_with('#')).peekable();
    std::iter::from_fn(move || {
        let words: Vec<_> = lines.next()?.split(' ').collect();
        let mut object = json!({"metadata": {
            "name": words[2],
            "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"},
            "annotations": {AUTOUPDATE: "true"},
        }});
        let namespaced = words[1] != "-";
        object["metadata"].set("namespace", namespaced.then_some(words[1]));
        if words[0] == "binding" {
            let kind = if namespaced { "Role" } else { "ClusterRole" };
            object.set("roleRef", json!({"apiGroup": GROUP, "kind": kind, "name": words[3]}));
            object
                .set("subjects", (words.len() > 4).then(|| Value::from_iter(words[4..].iter().copied().map(subject))));
            return Some(object);
        }
        for fact in &words[3..] {
            let label = |role| format!("{GROUP}/aggregate-to-{role}");
            match fact.strip_prefix("into=") {
                Some(role) => object["metadata"]["labels"].set(&label(role), "true"),
                None => object.set(
                    "aggregationRule",
                    json!({"clusterRoleSelectors": [{"matchLabels": {label(words[2]): "true"}}]}),
                ),
            }
        }
        let rules: Vec<_> = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' '))).map(rule).collect();
        object.set("rules", Some(rules).filter(|rules| !rules.is_empty()));
        Some(object)
    })
}

fn subject(word: &str) -> Value {
    let (kind, name) = word.split_once('=').unwrap_or_default();
    match name.split_once('/') {
        Some((namespace, name)) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        None => json!({"kind": if kind == "user" { "User" } else { "Group" }, "apiGroup": GROUP, "name": name}),
    }
}

fn rule(line: &str) -> Value {
    let lists: Vec<_> = line.split_whitespace().collect();
    let keys: &[_] = if lists.len() == 2 {
        &["verbs", "nonResourceURLs"]
    } else {
        &["verbs", "apiGroups", "resources", "resourceNames"]
    };
    let list = |text: &str| Value::from_iter(text.split(',').map(|item| if item == "-" { "" } else { item }));
    keys.iter().copied().zip(lists.into_iter().map(list)).collect()
}

/// Creates what is missing, and gives back to the rest any rule or subject that was taken from it, unless it is
/// annotated to be left alone.
pub async fn reconcile(registry: &Registry, rbac: &Rbac) -> Result<()> {
    let one = async |wanted: Value| {
        let [namespace, name] = ["namespace", "name"].map(|key| wanted["metadata"][key].text().to_owned());
        let resource = match (wanted["roleRef"].is_null(), namespace.is_empty()) {
            (true, true) => &rbac.cluster_roles,
            (true, false) => &rbac.roles,
            (false, true) => &rbac.cluster_bindings,
            (false, false) => &rbac.bindings,
        };
        let outcome = match resource.cached(&namespace, &name)? {
            None => registry.create(resource, &namespace, wanted, &Caller::server()).await.map(drop),
            Some(entry) => match restored(entry.object()?, &wanted) {
                Some(object) => {
                    let target = Target::new(resource, &namespace, &name);
                    registry.commit(target, &Write::Replace(object), &Caller::server()).await.map(drop)
                }
                None => Ok(()),
            },
        };
        // Another server is doing the same.
        outcome.or_else(|status| if status.code == StatusCode::CONFLICT { Ok(()) } else { Err(status) })
    };
    try_join_all(objects().map(one)).await.map(drop)
}

/// `None` if nothing is to change.
fn restored(mut object: Value, wanted: &Value) -> Option<Value> {
    if object["metadata"]["annotations"][AUTOUPDATE] == "false" || object["roleRef"] != wanted["roleRef"] {
        return None;
    }
    let mut changed = false;
    for list in ["rules", "subjects"] {
        let present: Vec<_> = object[list].items().iter().collect();
        let lacks = |item: &&Value| {
            !present.contains(item)
                && (list == "subjects" || !rules::missing(&present, std::slice::from_ref(item)).is_empty())
        };
        let lacking: Vec<_> = wanted[list].items().iter().filter(lacks).collect();
        if !lacking.is_empty() {
            let all = Value::from_iter(present.into_iter().chain(lacking).cloned());
            object.set(list, all);
            changed = true;
        }
    }
    for map in ["labels", "annotations"] {
        for (key, value) in wanted["metadata"][map].entries() {
            changed |= object["metadata"][map][key].is_null();
            object["metadata"][map].set_default(key, value.clone());
        }
    }
    changed |= object["aggregationRule"].is_null() && !wanted["aggregationRule"].is_null();
    object.set_default("aggregationRule", wanted["aggregationRule"].clone());
    changed.then_some(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_role_gets_its_rules_back_and_keeps_added_ones() {
        let wanted = objects().find(|role| role["metadata"]["name"] == "system:basic-user").unwrap();
        assert_eq!(restored(wanted.clone(), &wanted), None);
        let mut edited = wanted.clone();
        edited["rules"][0] = rule("get - pods");
        let rules = restored(edited.clone(), &wanted).unwrap()["rules"].take();
        assert_eq!(rules, json!([edited["rules"][0], wanted["rules"][1], wanted["rules"][0]]));
        edited["metadata"]["annotations"][AUTOUPDATE] = "false".into();
        assert_eq!(restored(edited, &wanted), None);
    }
}
