//! Roles that grant by wildcard, and who has them. What every cluster starts with is no problem.

use std::collections::HashMap;

use keelson_model::ValueExt;
use serde_json::Value;

use super::api::Api;
use super::report::{Problem, Report, kubectl_name};

pub const CHECK: &str = "roles";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
/// Groups and users of the system that stand for anybody at all.
const CROWDS: [&str; 4] =
    ["system:anonymous", "system:unauthenticated", "system:authenticated", "system:serviceaccounts"];

pub async fn check(api: &Api, report: &mut Report) -> Result<(), String> {
    let both = async |kind: &str| {
        Ok::<_, String>(
            [api.list(&format!("{RBAC}/cluster{kind}")).await?, api.list(&format!("{RBAC}/{kind}")).await?].concat(),
        )
    };
    let bindings = both("rolebindings").await?;
    let mut holders: HashMap<_, Vec<String>> = HashMap::new();
    for binding in &bindings {
        let namespace = if binding["roleRef"]["kind"] == "Role" {
            place(binding).0
        } else {
            ""
        };
        let added = binding["subjects"]
            .items()
            .iter()
            .filter(|subject| !(is_default(binding) && is_system(subject)));
        let holders = holders.entry((namespace, binding["roleRef"]["name"].text())).or_default();
        holders.extend(added.map(|subject| format!("{} (by {})", subject_name(subject), name("rolebinding", binding))));
    }
    for role in &both("roles").await? {
        let wildcards = wildcards(role);
        let holders = holders.get(&place(role)).map_or(&[][..], Vec::as_slice);
        if wildcards.is_empty() || is_default(role) && holders.is_empty() {
            continue;
        }
        let subject = name("role", role);
        let fix = match (is_default(role), holders) {
            (true, _) => "Bind a narrower role to them, and take them out of those bindings.".into(),
            (false, []) => format!("Remove it before someone binds it: `kubectl delete {subject}`."),
            (false, _) => format!("Name the groups, resources and verbs that they need: `kubectl edit {subject}`."),
        };
        let holders = if holders.is_empty() { "nobody".into() } else { holders.join(", ") };
        let problem = format!("It has `*` among its {}, and is bound to {holders}.", wildcards.join(", "));
        report.add(Problem { check: CHECK, subject, problem, fix });
    }
    Ok(())
}

fn wildcards(role: &Value) -> Vec<&'static str> {
    let is_wild = |word: &Value| matches!(word.text(), "*" | "/*") || word.text().starts_with("*/");
    let has_one = |field: &&str| role["rules"].items().iter().any(|rule| rule[*field].items().iter().any(is_wild));
    ["apiGroups", "resources", "verbs", "nonResourceURLs"].into_iter().filter(has_one).collect()
}

fn is_default(object: &Value) -> bool {
    object["metadata"]["labels"]["kubernetes.io/bootstrapping"] == "rbac-defaults"
}

/// Whether a default binding may have come with it. People add to those bindings too.
fn is_system(subject: &Value) -> bool {
    let name = subject["name"].text();
    match subject["kind"].text() {
        "ServiceAccount" => subject["namespace"] == "kube-system" && name != "default",
        _ => name.starts_with("system:") && !CROWDS.iter().any(|crowd| name.starts_with(crowd)),
    }
}

fn place(object: &Value) -> (&str, &str) {
    (object["metadata"]["namespace"].text(), object["metadata"]["name"].text())
}

fn name(resource: &str, object: &Value) -> String {
    let (namespace, name) = place(object);
    kubectl_name(&format!("{}{resource}", if namespace.is_empty() { "cluster" } else { "" }), namespace, name)
}

fn subject_name(subject: &Value) -> String {
    let kind = subject["kind"].text();
    let name = subject["name"].text();
    match subject["namespace"].text() {
        "" => format!("{kind} {name}"),
        namespace => format!("{kind} {namespace}/{name}"),
    }
}
