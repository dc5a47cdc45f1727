//! The default roles and bindings, such as `cluster-admin` and `system:node`, and their repair at each start.
//!
//! They are listed in `defaults.txt`, whose lines have these forms:
//!
//! ```text
//! role NAMESPACE NAME [aggregated] [into=ROLE]
//!  VERBS URLS
//!  VERBS GROUPS RESOURCES [NAMES]
//! binding NAMESPACE NAME ROLE [user=NAME | group=NAME | account=NAMESPACE/NAME]...
//! ```
//!
//! An indented line is a rule of the role above it. Lists are separated by commas. `-` stands for no namespace, or for
//! the core group. An `aggregated` role gathers the rules of the roles that name it in `into=`.

use futures_util::future::try_join_all;
use http::StatusCode;
use keelson_kinds::rbac::GROUP;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::Resource;
use serde_json::{Value, json};

use super::Rbac;
use super::rules::missing_permissions;

/// An administrator sets this annotation to `false` to keep changes to a default object.
const AUTOUPDATE: &str = "rbac.authorization.kubernetes.io/autoupdate";

/// The default roles and bindings, without `apiVersion` and `kind`.
pub fn default_objects() -> impl Iterator<Item = Value> {
    let mut lines = include_str!("defaults.txt").lines().filter(|line| !line.starts_with('#')).peekable();
    std::iter::from_fn(move || {
        let line = lines.next()?;
        let words: Vec<_> = line.split(' ').collect();
        Some(match words[..] {
            ["binding", namespace, name, role, ref subjects @ ..] => binding(namespace, name, role, subjects),
            ["role", namespace, name, ref options @ ..] => {
                let rule_lines = std::iter::from_fn(|| lines.next_if(|line| line.starts_with(' ')));
                role(namespace, name, options, rule_lines.map(parse_rule).collect())
            }
            _ => panic!("defaults.txt has a malformed line: {line}"),
        })
    })
}

fn empty_object(namespace: &str, name: &str) -> Value {
    let mut metadata = json!({
        "name": name,
        "labels": {"kubernetes.io/bootstrapping": "rbac-defaults"},
        "annotations": {AUTOUPDATE: "true"},
    });
    if namespace != "-" {
        metadata.set("namespace", namespace);
    }
    json!({"metadata": metadata})
}

fn role(namespace: &str, name: &str, options: &[&str], rules: Vec<Value>) -> Value {
    let aggregation_label = |role: &str| format!("{GROUP}/aggregate-to-{role}");
    let mut role = empty_object(namespace, name);
    for option in options {
        if let Some(aggregated_role) = option.strip_prefix("into=") {
            role["metadata"]["labels"].set(&aggregation_label(aggregated_role), "true");
        } else {
            assert_eq!(*option, "aggregated", "defaults.txt gives {name} an unknown option");
            let selector = json!({"matchLabels": {aggregation_label(name): "true"}});
            role.set("aggregationRule", json!({"clusterRoleSelectors": [selector]}));
        }
    }
    if !rules.is_empty() {
        role.set("rules", rules);
    }
    role
}

fn binding(namespace: &str, name: &str, role: &str, subjects: &[&str]) -> Value {
    let mut binding = empty_object(namespace, name);
    let role_kind = if namespace == "-" { "ClusterRole" } else { "Role" };
    binding.set("roleRef", json!({"apiGroup": GROUP, "kind": role_kind, "name": role}));
    if !subjects.is_empty() {
        binding.set("subjects", subjects.iter().copied().map(parse_subject).collect::<Value>());
    }
    binding
}

fn parse_subject(word: &str) -> Value {
    let (kind, name) = word.split_once('=').unwrap_or_default();
    match (kind, name.split_once('/')) {
        ("account", Some((namespace, name))) => json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}),
        ("user", None) => json!({"kind": "User", "apiGroup": GROUP, "name": name}),
        ("group", None) => json!({"kind": "Group", "apiGroup": GROUP, "name": name}),
        _ => panic!("defaults.txt has a malformed subject: {word}"),
    }
}

fn parse_rule(line: &str) -> Value {
    let lists: Vec<_> = line.split_whitespace().collect();
    let fields: &[_] = match lists.len() {
        2 => &["verbs", "nonResourceURLs"],
        _ => &["verbs", "apiGroups", "resources", "resourceNames"],
    };
    let parse_list = |list: &str| list.split(',').map(|item| if item == "-" { "" } else { item }).collect::<Value>();
    fields.iter().copied().zip(lists.into_iter().map(parse_list)).collect()
}

/// Creates the default objects that are missing, and gives the others back any rule or subject that was taken from
/// them. What an administrator has added stays.
pub(in crate::authz) async fn reconcile_defaults(registry: &Registry, rbac: &Rbac) -> Result<()> {
    let reconcile = async |default: Value| match reconcile_object(registry, resource_of(rbac, &default), default).await
    {
        // Another server is doing the same.
        Err(status) if status.code == StatusCode::CONFLICT => Ok(()),
        outcome => outcome,
    };
    try_join_all(default_objects().map(reconcile)).await?;
    Ok(())
}

fn resource_of<'a>(rbac: &'a Rbac, default: &Value) -> &'a Resource {
    let is_role = default["roleRef"].is_null();
    if default["metadata"]["namespace"].is_null() {
        if is_role {
            &rbac.cluster_roles
        } else {
            &rbac.cluster_role_bindings
        }
    } else if is_role {
        &rbac.roles
    } else {
        &rbac.role_bindings
    }
}

async fn reconcile_object(registry: &Registry, resource: &Resource, default: Value) -> Result<()> {
    let namespace = default["metadata"]["namespace"].text().to_owned();
    let name = default["metadata"]["name"].text();
    let Some(stored) = resource.cached(&namespace, name)? else {
        registry.create(resource, &namespace, default, &Caller::server()).await?;
        return Ok(());
    };
    if let Some(object) = repaired(stored.object()?, &default) {
        registry
            .commit(Target::new(resource, &namespace, name), &Write::Replace(object), &Caller::server())
            .await?;
    }
    Ok(())
}

/// Adds to a stored object what it lacks of its `default`. Returns `None` if nothing is to change.
fn repaired(mut object: Value, default: &Value) -> Option<Value> {
    // A binding's `roleRef` is immutable, so a binding to another role is left alone.
    if object["metadata"]["annotations"][AUTOUPDATE] == "false" || object["roleRef"] != default["roleRef"] {
        return None;
    }
    let mut changed = append_lacking(&mut object, default, "rules", |present, rule| {
        present.contains(&rule) || missing_permissions(present, std::slice::from_ref(rule)).is_empty()
    });
    changed |= append_lacking(&mut object, default, "subjects", |present, subject| present.contains(&subject));

    for map in ["labels", "annotations"] {
        for (key, value) in default["metadata"][map].entries() {
            changed |= object["metadata"][map][key].is_null();
            object["metadata"][map].set_default(key, value.clone());
        }
    }
    if object["aggregationRule"].is_null() && !default["aggregationRule"].is_null() {
        object.set("aggregationRule", default["aggregationRule"].clone());
        changed = true;
    }
    changed.then_some(object)
}

/// Appends to `object[field]` the items of `default[field]` that it does not cover. Returns whether there were any.
fn append_lacking(object: &mut Value, default: &Value, field: &str, covers: fn(&[&Value], &Value) -> bool) -> bool {
    let present: Vec<_> = object[field].items().iter().collect();
    let lacking: Vec<_> = default[field].items().iter().filter(|item| !covers(&present, item)).collect();
    if lacking.is_empty() {
        return false;
    }
    let all: Value = present.into_iter().chain(lacking).cloned().collect();
    object.set(field, all);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_role_gets_its_rules_back_and_keeps_added_ones() {
        let default = default_objects().find(|role| role["metadata"]["name"] == "system:basic-user").unwrap();
        assert_eq!(repaired(default.clone(), &default), None);
        let mut edited = default.clone();
        edited["rules"][0] = parse_rule("get - pods");
        let rules = repaired(edited.clone(), &default).unwrap()["rules"].take();
        assert_eq!(rules, json!([edited["rules"][0], default["rules"][1], default["rules"][0]]));
        edited["metadata"]["annotations"][AUTOUPDATE] = "false".into();
        assert_eq!(repaired(edited, &default), None);
    }
}
