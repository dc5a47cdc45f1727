//! What a `PolicyRule` allows, and whether some rules allow all that another does.

use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use serde_json::{Value, json};

/// The most combinations of verb, group, resource and name that one check looks at.
const MAX_COMBINATIONS: usize = 200_000;
/// How many of the missing permissions a refusal names.
const MAX_MISSING: usize = 20;

fn texts<'a>(rule: &'a Value, list: &str) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
    rule[list].items().iter().map(ValueExt::text)
}

pub fn allows(rule: &Value, access: &Attributes) -> bool {
    let has = |list, wanted| texts(rule, list).any(|each| each == "*" || each == wanted);
    if !has("verbs", access.verb) {
        return false;
    } else if !access.path.is_empty() {
        let fits =
            |url: &str| url == access.path || url.ends_with('*') && access.path.starts_with(url.trim_end_matches('*'));
        return texts(rule, "nonResourceURLs").any(fits);
    }
    // A review may ask about `pods/log` as a resource with no subresource.
    let fits = |resource: &str| match access.subresource {
        _ if resource == "*" => true,
        "" => resource == access.resource,
        subresource => {
            let main = resource.strip_suffix(subresource).and_then(|start| start.strip_suffix('/'));
            main == Some("*") || main == Some(access.resource)
        }
    };
    has("apiGroups", access.group)
        && texts(rule, "resources").any(fits)
        && (rule["resourceNames"].items().is_empty() || texts(rule, "resourceNames").any(|name| name == access.name))
}

/// Some of what `wanted` allows and `held` does not, in words. A `*` is held only through a `*`.
pub fn missing(held: &[&Value], wanted: &[Value]) -> Vec<String> {
    let mut found = Vec::new();
    let mut budget = MAX_COMBINATIONS;
    for rule in wanted {
        let names: Vec<_> = texts(rule, "resourceNames").map(Some).collect();
        let names = if names.is_empty() { &[None][..] } else { &names };
        let resources = texts(rule, "apiGroups").flat_map(|group| {
            texts(rule, "resources").flat_map(move |whole| {
                let (resource, subresource) = whole.split_once('/').unwrap_or((whole, ""));
                names.iter().map(move |name| {
                    (Attributes { group, resource, subresource, ..Attributes::default() }, whole, *name)
                })
            })
        });
        let urls = texts(rule, "nonResourceURLs").map(|path| (Attributes { path, ..Attributes::default() }, "", None));
        for (target, whole, name) in resources.chain(urls) {
            for verb in texts(rule, "verbs") {
                if budget == 0 {
                    return vec![format!("more than {MAX_COMBINATIONS} permissions, which is too many to check")];
                }
                budget -= 1;
                let access = Attributes { verb, name: name.unwrap_or_default(), ..target };
                let covers = |rule: &&Value| {
                    allows(rule, &access) && (name.is_some() || rule["resourceNames"].items().is_empty())
                };
                if !held.iter().any(covers) {
                    found.push(match (target.path, name) {
                        ("", None) => format!(
                            "{{APIGroups:{}, Resources:{}, Verbs:{}}}",
                            json!([target.group]),
                            json!([whole]),
                            json!([verb])
                        ),
                        ("", Some(name)) => format!(
                            "{{APIGroups:{}, Resources:{}, ResourceNames:{}, Verbs:{}}}",
                            json!([target.group]),
                            json!([whole]),
                            json!([name]),
                            json!([verb])
                        ),
                        (path, _) => format!("{{NonResourceURLs:{}, Verbs:{}}}", json!([path]), json!([verb])),
                    });
                    if found.len() == MAX_MISSING {
                        return found;
                    }
                }
            }
        }
    }
    found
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
            assert_eq!(missing(&held.each_ref(), std::slice::from_ref(&wanted)).len(), lacking, "{wanted}");
        }
    }

    #[test]
    fn a_huge_rule_is_refused_without_being_spelled_out() {
        let many = vec!["get"; 1000].join(" ");
        assert!(missing(&[&rule("*", "*", &[])], &[rule(&many, &many, &["a"; 1000])])[0].contains("too many"));
    }
}
