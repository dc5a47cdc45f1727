//! Who is asking, and whether they may. Client certificates say who, and only `system:masters` may.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode, header};
use keelson_model::status::{Result, Status};
use keelson_model::user::{MASTERS, User};
use keelson_registry::{Access, Authorizer, Registry, Verdict};

/// Anyone may read these.
const OPEN_PATHS: [&str; 4] = ["/healthz", "/livez", "/readyz", "/version"];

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

/// Credentials that fail never fall back to the anonymous user.
pub(super) fn authenticate(credentials: &Credentials, headers: &HeaderMap) -> Result<Arc<User>> {
    match credentials {
        _ if headers.keys().any(|name| name.as_str().starts_with("impersonate-")) => {
            Err(Status::new(StatusCode::FORBIDDEN, "this server does not support impersonation"))
        }
        Credentials::Trusted { user, until } if SystemTime::now() <= *until => Ok(Arc::new(user.clone())),
        Credentials::None if !headers.contains_key(header::AUTHORIZATION) => {
            Ok(Arc::new(User { name: "system:anonymous".to_owned(), ..User::default() }))
        }
        _ => Err(Status::new(StatusCode::UNAUTHORIZED, "Unauthorized")),
    }
}

pub struct Masters;

impl Authorizer for Masters {
    fn authorize<'a>(&'a self, _: &'a Registry, user: &'a User, access: &'a Access<'a>) -> BoxFuture<'a, Verdict> {
        let allowed = user.is_in(MASTERS) || access.verb == "get" && OPEN_PATHS.contains(&access.path);
        Box::pin(async move { if allowed { Verdict::Allow(String::new()) } else { Verdict::NoOpinion(String::new()) } })
    }
}
