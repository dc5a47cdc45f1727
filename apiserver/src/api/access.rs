//! Who is asking, and whether they may. Client certificates say who, and only `system:masters` may.

use std::time::SystemTime;

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode, header};

use super::path::Path;
use crate::status::{Result, Status, Subject};

const MASTERS: &str = "system:masters";
/// Anyone may read these.
const OPEN_PATHS: [&str; 4] = ["/healthz", "/livez", "/readyz", "/version"];

#[derive(Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

/// What a connection's TLS handshake showed.
#[derive(Debug, PartialEq, Eq)]
pub enum Credentials {
    None,
    Untrusted,
    /// A connection can outlive its certificate.
    Trusted {
        user: User,
        until: SystemTime,
    },
}

/// `None` is the anonymous user. Credentials that fail never fall back to that.
pub(super) fn authenticate<'a>(credentials: &'a Credentials, headers: &HeaderMap) -> Result<Option<&'a User>> {
    let bearer = |value: &[u8]| value.get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer "));
    match credentials {
        Credentials::Trusted { user, until } if SystemTime::now() <= *until => Ok(Some(user)),
        Credentials::None if !headers.get(header::AUTHORIZATION).is_some_and(|value| bearer(value.as_bytes())) => {
            Ok(None)
        }
        _ => Err(Status::new(StatusCode::UNAUTHORIZED, "Unauthorized")),
    }
}

pub(super) fn authorize(user: Option<&User>, path: &Path, head: &Parts) -> Result<()> {
    // Ignoring these would do as the administrator what was meant to be tried as someone less.
    if head.headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Err(Status::forbidden(Subject::default(), "this server does not support impersonation"));
    }
    if user.is_some_and(|user| user.groups.iter().any(|group| group == MASTERS)) {
        return Ok(());
    }
    let name = user.map_or("system:anonymous", |user| &user.name);
    Err(match path {
        Path::Other(path) if head.method == Method::GET && OPEN_PATHS.contains(path) => return Ok(()),
        Path::Other(path) => {
            let (verb, path) = (head.method.as_str().to_lowercase(), if path.is_empty() { "/" } else { path });
            Status::forbidden(Subject::default(), &format!("User {name:?} cannot {verb} path {path:?}"))
        }
        Path::Resource(path) => {
            let resource = [path.resource, path.subresource].join("/");
            let (verb, resource, group) = (path.verb, resource.trim_end_matches('/'), path.group);
            let scope = match path.namespace {
                "" => "at the cluster scope".to_owned(),
                namespace => format!("in the namespace {namespace:?}"),
            };
            let why = format!("User {name:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}");
            Status::forbidden(Subject { group, kind: path.resource, name: path.name }, &why)
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn code(credentials: &Credentials, path: &str, header: (&str, &str)) -> u16 {
        let (head, ()) = http::Request::get(path).header(header.0, header.1).body(()).unwrap().into_parts();
        let user = authenticate(credentials, &head.headers);
        let outcome = user.and_then(|user| authorize(user, &Path::parse(&head.method, path, false), &head));
        outcome.map_or_else(|status| status.code.as_u16(), |()| 200)
    }

    #[test]
    fn only_masters_get_past_the_open_paths() {
        let member = |group: &str, until| Credentials::Trusted {
            user: User { name: MASTERS.to_owned(), groups: vec![group.to_owned()] },
            until,
        };
        let (later, plain) = (SystemTime::now() + Duration::from_secs(3600), ("accept", "*/*"));
        for (credentials, header, expected) in [
            (member(MASTERS, later), plain, [200, 200, 200]),
            (member(MASTERS, later), ("impersonate-user", "a"), [403, 403, 403]),
            (member(MASTERS, SystemTime::UNIX_EPOCH), plain, [401, 401, 401]),
            (member("other", later), plain, [200, 403, 403]),
            (Credentials::None, plain, [200, 403, 403]),
            (Credentials::None, ("authorization", "Bearer x"), [401, 401, 401]),
            (Credentials::Untrusted, plain, [401, 401, 401]),
        ] {
            let codes = ["/readyz", "/api", "/api/v1/secrets"].map(|path| code(&credentials, path, header));
            assert_eq!(codes, expected, "{credentials:?} {header:?}");
        }
    }
}
