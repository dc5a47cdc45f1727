//! What a request's method and path ask for. This needs no knowledge of which kinds are served.

use std::borrow::Cow;

use http::Method;
use keelson_model::authorization::Attributes;
use keelson_model::selector::parse_fields;

use super::options::Query;

/// Only a path to `proxy` has more segments than this, and its further ones are not looked at.
const MAX_SEGMENTS: usize = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Path<'a> {
    Resource(ResourcePath<'a>),
    /// Any other path, such as `/healthz` or `/apis`, without a trailing slash.
    NonResource(&'a str),
}

/// A request for objects. A part that the path does not have is empty.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ResourcePath<'a> {
    pub verb: Verb,
    pub group: &'a str,
    pub version: &'a str,
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

/// What a request does to a resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    /// The method means nothing on this path. Such a request is authorized like any other, and then refused.
    #[default]
    Unknown,
}

/// Authorization's [`Attributes`], together with the parts that cannot be borrowed from the request.
pub struct OwnedAttributes<'a> {
    borrowed: Attributes<'a>,
    verb: Cow<'a, str>,
    name: Cow<'a, str>,
}

impl<'a> Path<'a> {
    /// `is_watch` says whether the query has `watch=true`.
    pub fn parse(method: &Method, path: &'a str, is_watch: bool) -> Self {
        let path = path.strip_suffix('/').unwrap_or(path);
        ResourcePath::parse(method, path, is_watch).map_or(Self::NonResource(path), Self::Resource)
    }

    /// `None` unless this is a request for objects.
    pub fn verb(&self) -> Option<Verb> {
        match self {
            Self::Resource(path) => Some(path.verb),
            Self::NonResource(_) => None,
        }
    }

    /// The request as authorization, flow control and audit see it.
    pub fn attributes(&'a self, method: &Method, query: &'a Query) -> OwnedAttributes<'a> {
        match self {
            Self::Resource(path) => path.attributes(query),
            Self::NonResource(path) => OwnedAttributes {
                borrowed: Attributes { path: if path.is_empty() { "/" } else { path }, ..Attributes::default() },
                verb: method.as_str().to_lowercase().into(),
                name: "".into(),
            },
        }
    }
}

impl<'a> ResourcePath<'a> {
    fn parse(method: &Method, path: &'a str, is_watch: bool) -> Option<Self> {
        let segments: Vec<_> = path.strip_prefix('/')?.split('/').take(MAX_SEGMENTS).collect();
        if segments.contains(&"") {
            return None;
        }
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        // `/api/v1/watch/pods` is the deprecated form of `/api/v1/pods?watch=true`.
        let (has_watch_segment, rest) = match rest {
            ["watch", rest @ ..] => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            // These name a namespace itself, and not something in it.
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

        let is_collection = name.is_empty();
        let verb = match method.as_str() {
            "GET" if has_watch_segment => Verb::Watch,
            _ if has_watch_segment => Verb::Unknown,
            "GET" if is_collection && is_watch => Verb::Watch,
            "GET" if is_collection => Verb::List,
            "GET" | "HEAD" if !is_collection => Verb::Get,
            "POST" => Verb::Create,
            "PUT" => Verb::Update,
            "PATCH" => Verb::Patch,
            "DELETE" if is_collection => Verb::DeleteCollection,
            "DELETE" => Verb::Delete,
            _ => Verb::Unknown,
        };
        Some(Self { verb, group, version, namespace, resource, name, subresource })
    }

    fn attributes(&self, query: &'a Query) -> OwnedAttributes<'a> {
        let Self { verb, group, version, namespace, resource, name, subresource } = *self;
        let mut borrowed = Attributes { group, version, resource, subresource, namespace, ..Attributes::default() };
        // A namespace counts as being inside itself, so that a role there can let its users read it.
        if resource == "namespaces" && namespace.is_empty() {
            borrowed.namespace = name;
        }
        if matches!(verb, Verb::List | Verb::Watch | Verb::DeleteCollection) {
            borrowed.field_selector = query.text("fieldSelector");
            borrowed.label_selector = query.text("labelSelector");
        }

        // A list that selects one name is granted by a rule for that name.
        let name = if matches!(verb, Verb::List | Verb::Watch) && name.is_empty() {
            selected_name(borrowed.field_selector).unwrap_or_default().into()
        } else {
            name.into()
        };
        OwnedAttributes { borrowed, verb: verb.name().into(), name }
    }
}

/// The name that a field selector requires, if it requires one.
fn selected_name(field_selector: &str) -> Option<String> {
    let terms = parse_fields(field_selector).ok()?;
    let name = terms.into_iter().find(|term| term.equal && term.field == "metadata.name")?.value;
    // A name with a slash could be taken for `NAMESPACE/NAME`, which is a key in the cache.
    if name.contains(['/', '%']) { None } else { Some(name) }
}

impl Verb {
    /// The verb as RBAC and discovery spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Unknown => "",
        }
    }
}

impl OwnedAttributes<'_> {
    pub fn borrow(&self) -> Attributes<'_> {
        Attributes { verb: &self.verb, name: &self.name, ..self.borrowed }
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
                    [path.verb.name(), path.namespace, path.resource, path.name, path.subresource].join("|")
                }
                Path::NonResource(_) => "other".to_owned(),
            };
            assert_eq!(parsed, expected, "{path}");
        }
    }
}
