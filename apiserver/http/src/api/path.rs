//! What a request's method and path ask for, before anything is known of kinds.

use std::borrow::Cow;

use http::Method;
use keelson_model::authorization::Attributes;
use keelson_model::selector::parse_fields;

use super::options::Query;

#[derive(Debug, PartialEq, Eq)]
pub enum Path<'a> {
    Resource(ResourcePath<'a>),
    /// Without a trailing slash.
    Other(&'a str),
}

/// Absent parts are empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ResourcePath<'a> {
    /// As RBAC and discovery spell it. Empty for a method that means nothing.
    pub verb: &'static str,
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl<'a> Path<'a> {
    pub fn parse(method: &Method, path: &'a str, watch: bool) -> Self {
        let path = path.strip_suffix('/').unwrap_or(path);
        ResourcePath::parse(method, path, watch).map_or(Self::Other(path), Self::Resource)
    }

    pub fn access(&'a self, method: &Method, query: &'a Query) -> Asked<'a> {
        let path = match self {
            Self::Resource(path) => path,
            Self::Other(path) => {
                let access = Attributes { path: if path.is_empty() { "/" } else { path }, ..Attributes::default() };
                return Asked { access, verb: method.as_str().to_lowercase().into(), name: "".into() };
            }
        };
        let ResourcePath { verb, group, version, namespace, resource, name, subresource } = *path;
        // A namespace counts as being inside itself, so that a role there can let its users read it.
        let namespace = if resource == "namespaces" && namespace.is_empty() {
            name
        } else {
            namespace
        };
        let mut access = Attributes { group, version, resource, subresource, namespace, ..Attributes::default() };
        let mut name = Cow::from(name);
        if matches!(verb, "list" | "watch" | "deletecollection") {
            (access.field_selector, access.label_selector) = (query.text("fieldSelector"), query.text("labelSelector"));
        }
        // A list of one name is granted by a rule for that name.
        if matches!(verb, "list" | "watch") && name.is_empty() {
            let terms = parse_fields(access.field_selector).unwrap_or_default();
            let only = terms.into_iter().find(|term| term.equal && term.field == "metadata.name");
            // One with a slash could be taken for a key in the cache.
            name = only.map(|term| term.value).filter(|name| !name.contains(['/', '%'])).unwrap_or_default().into();
        }
        Asked { access, verb: verb.into(), name }
    }
}

/// An `Attributes`, with the parts that cannot be borrowed from the request.
pub struct Asked<'a> {
    access: Attributes<'a>,
    verb: Cow<'a, str>,
    name: Cow<'a, str>,
}

impl Asked<'_> {
    pub fn borrow(&self) -> Attributes<'_> {
        Attributes { verb: &self.verb, name: &self.name, ..self.access }
    }
}

impl<'a> ResourcePath<'a> {
    fn parse(method: &Method, path: &'a str, watch: bool) -> Option<Self> {
        let parts: Vec<_> = path.strip_prefix('/')?.split('/').take(10).collect();
        let (group, version, rest) = match &parts[..] {
            _ if parts.contains(&"") => return None,
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (old_watch, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let (resource, name, subresource) = match *rest {
            [resource] => (resource, "", ""),
            [resource, name] => (resource, name, ""),
            [resource, name, subresource] => (resource, name, subresource),
            [resource, name, subresource @ "proxy", ..] => (resource, name, subresource),
            _ => return None,
        };
        let verb = match (method.as_str(), name.is_empty()) {
            ("GET", _) if old_watch => "watch",
            _ if old_watch => "",
            ("GET", true) if watch => "watch",
            ("GET", true) => "list",
            ("GET" | "HEAD", false) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", true) => "deletecollection",
            ("DELETE", false) => "delete",
            _ => "",
        };
        Some(Self { verb, group, version, namespace, resource, name, subresource })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_told_from_what_is_in_it() {
        for (method, path, expected) in [
            (Method::GET, "/api/v1/namespaces/a/", "get||namespaces|a|"),
            (Method::PUT, "/api/v1/namespaces/a/finalize", "update||namespaces|a|finalize"),
            (Method::DELETE, "/api/v1/namespaces/a/secrets", "deletecollection|a|secrets||"),
            (Method::GET, "/apis/g/v1/watch/namespaces/a/leases/b", "watch|a|leases|b|"),
            (Method::DELETE, "/api/v1/watch/secrets", "||secrets||"),
            (Method::DELETE, "/api/v1/namespaces//secrets", "other"),
            (Method::DELETE, "/api/v1/namespaces/a/secrets//", "other"),
            (Method::GET, "/api/v1/namespaces/a/secrets/b/c/d", "other"),
            (Method::GET, "/apis/g/v1", "other"),
        ] {
            let parsed = match Path::parse(&method, path, false) {
                Path::Resource(path) => {
                    [path.verb, path.namespace, path.resource, path.name, path.subresource].join("|")
                }
                Path::Other(_) => "other".to_owned(),
            };
            assert_eq!(parsed, expected, "{path}");
        }
    }
}
