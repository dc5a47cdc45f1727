//! What a `PolicyRule` allows, and whether some rules allow everything that others do.

use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use serde_json::{Value, json};

/// The most combinations of verb, group, resource and name that one comparison looks at.
const MAX_COMBINATIONS: usize = 200_000;
/// The most missing permissions that a refusal names.
const MAX_REPORTED: usize = 20;

/// The rules of `cluster-admin`.
pub fn rules_allowing_everything() -> [Value; 2] {
    [
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}),
        json!({"verbs": ["*"], "nonResourceURLs": ["*"]}),
    ]
}

pub fn rule_allows(rule: &Value, request: &Attributes) -> bool {
    let lists = |field, value| strings(rule, field).any(|item| item == "*" || item == value);
    if !lists("verbs", request.verb) {
        return false;
    }
    if !request.path.is_empty() {
        return strings(rule, "nonResourceURLs").any(|pattern| path_matches(pattern, request.path));
    }
    lists("apiGroups", request.group)
        && strings(rule, "resources").any(|pattern| resource_matches(pattern, request))
        && (is_for_any_name(rule) || strings(rule, "resourceNames").any(|name| name == request.name))
}

fn strings<'a>(rule: &'a Value, field: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    rule[field].items().iter().map(ValueExt::text)
}

fn is_for_any_name(rule: &Value) -> bool {
    rule["resourceNames"].items().is_empty()
}

/// A pattern that ends in `*` matches every path with that prefix.
fn path_matches(pattern: &str, path: &str) -> bool {
    pattern == path || (pattern.ends_with('*') && path.starts_with(pattern.trim_end_matches('*')))
}

/// A pattern is `*`, `RESOURCE`, `RESOURCE/SUBRESOURCE` or `*/SUBRESOURCE`.
fn resource_matches(pattern: &str, request: &Attributes) -> bool {
    if pattern == "*" {
        return true;
    }
    // The pattern is not split here, because a review may ask about `pods/log` as a resource with no subresource.
    if request.subresource.is_empty() {
        return pattern == request.resource;
    }
    let resource = pattern.strip_suffix(request.subresource).and_then(|start| start.strip_suffix('/'));
    resource == Some("*") || resource == Some(request.resource)
}

/// Describes permissions that `wanted` gives and `held` does not. It is empty only if `held` covers all of `wanted`.
///
/// A `*` in `wanted` is covered only by a `*`, since it also stands for things that do not exist yet.
pub fn missing_permissions(held: &[&Value], wanted: &[Value]) -> Vec<String> {
    let mut missing = Vec::new();
    let mut combinations = 0;
    for rule in wanted {
        for target in targets(rule) {
            for verb in strings(rule, "verbs") {
                combinations += 1;
                if combinations > MAX_COMBINATIONS {
                    return vec![format!("more than {MAX_COMBINATIONS} permissions, which is too many to check")];
                }
                if held.iter().any(|held_rule| target.is_covered_by(held_rule, verb)) {
                    continue;
                }
                missing.push(target.describe(verb));
                if missing.len() == MAX_REPORTED {
                    return missing;
                }
            }
        }
    }
    missing
}

/// One thing that a rule's verbs apply to. Either `path` is set, or the other fields are.
#[derive(Clone, Copy, Default)]
struct Target<'a> {
    group: &'a str,
    /// As the rule has it, with any subresource.
    resource: &'a str,
    /// `None` stands for every name.
    name: Option<&'a str>,
    path: &'a str,
}

/// Every combination of a rule's groups, resources and names, and then its paths. There may be too many to collect.
fn targets(rule: &Value) -> impl Iterator<Item = Target<'_>> {
    let names = move || {
        let every_name = is_for_any_name(rule).then_some(None);
        strings(rule, "resourceNames").map(Some).chain(every_name)
    };
    let resources = strings(rule, "apiGroups").flat_map(move |group| {
        strings(rule, "resources")
            .flat_map(move |resource| names().map(move |name| Target { group, resource, name, path: "" }))
    });
    let paths = strings(rule, "nonResourceURLs").map(|path| Target { path, ..Target::default() });
    resources.chain(paths)
}

impl Target<'_> {
    fn is_covered_by(self, rule: &Value, verb: &str) -> bool {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let request = Attributes {
            verb,
            group: self.group,
            resource,
            subresource,
            name: self.name.unwrap_or_default(),
            path: self.path,
            ..Attributes::default()
        };
        // A rule that lists the empty name allows `request`, but does not cover every name.
        rule_allows(rule, &request) && (self.name.is_some() || is_for_any_name(rule))
    }

    /// Writes the permission as kube-apiserver prints a rule.
    fn describe(self, verb: &str) -> String {
        let verbs = json!([verb]);
        if !self.path.is_empty() {
            return format!("{{NonResourceURLs:{}, Verbs:{verbs}}}", json!([self.path]));
        }
        let names = self.name.map(|name| format!("ResourceNames:{}, ", json!([name]))).unwrap_or_default();
        format!("{{APIGroups:{}, Resources:{}, {names}Verbs:{verbs}}}", json!([self.group]), json!([self.resource]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(verbs: &str, resources: &str, names: &[&str]) -> Value {
        let [verbs, resources] = [verbs, resources].map(|list| list.split(' ').collect::<Vec<_>>());
        json!({"verbs": verbs, "apiGroups": [""], "resources": resources, "resourceNames": names})
    }

    #[test]
    fn a_rule_is_held_only_if_each_of_its_parts_is() {
        let held = [rule("get", "pods */scale", &[]), rule("list", "pods", &[]), rule("*", "secrets", &["a", ""])];
        for (wanted, lacking) in [
            (rule("get list", "pods", &["x"]), 0),
            (rule("get", "jobs/scale */scale", &[]), 0),
            (rule("*", "secrets", &["a"]), 0),
            (rule("get", "secrets", &[]), 1),
            (rule("*", "pods", &[]), 1),
            (rule("get", "* pods/log pods/*", &[]), 3),
            (json!({"verbs": ["get"], "nonResourceURLs": ["/a"]}), 1),
        ] {
            assert_eq!(missing_permissions(&held.each_ref(), std::slice::from_ref(&wanted)).len(), lacking, "{wanted}");
        }
    }

    #[test]
    fn a_huge_rule_is_refused_without_being_expanded() {
        let many = vec!["get"; 1000].join(" ");
        assert!(
            missing_permissions(&[&rule("*", "*", &[])], &[rule(&many, &many, &["a"; 1000])])[0].contains("too many")
        );
    }
}
