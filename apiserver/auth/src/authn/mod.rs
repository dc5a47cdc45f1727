//! Who is asking. A request is tried as a front proxy's, by its client certificate, and by its bearer token, in that
//! order; the first that names a user wins.
//!
//! Invariants:
//! - A request whose credentials fail is refused. Only one that has none can be anonymous.
//! - What cannot be checked, because an issuer, a webhook or the store is down, is refused.
//! - No token is kept, logged or put in an error. Tables of tokens are keyed by digest.

mod accounts;
mod bootstrap;
mod certificates;
mod flags;
mod impersonation;
mod jose;
mod memo;
mod oidc;
mod reviews;
mod token_file;
mod users;
mod webhook;

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use http::{HeaderMap, StatusCode, header};
use keelson_model::status::{Result, Status};
use keelson_model::time::Time;
use keelson_model::user::User;
use keelson_net::files::{self, REFRESH_PERIOD};
use keelson_registry::{Action, Registry};

use self::accounts::Accounts;
use self::certificates::Certificates;
use self::jose::Jwt;
use self::memo::{Digest, digest};
use self::oidc::{Anonymous, Oidc};
use self::webhook::Webhook;

pub use certificates::Peer;
pub use flags::Flags;
pub use impersonation::impersonate;
pub use jose::Signer;

/// Above the tokens of issuers that list hundreds of groups.
const MAX_TOKEN_BYTES: usize = 256 << 10;

/// What one method makes of a credential: a user, nothing because it is not of its kind, or a reason to refuse it.
type Outcome<T> = std::result::Result<Option<T>, String>;

/// What authentication needs to know of the rest of the server.
pub struct ServerInfo<'a> {
    /// The `HOST:PORT` at which clients find it.
    pub address: &'a str,
    /// Whether the authorizers include `AlwaysAllow`. `--anonymous-auth` is then off.
    pub allows_everyone: bool,
}

pub struct Authenticator {
    certificates: Certificates,
    static_tokens: HashMap<Digest, Arc<User>>,
    accounts: Arc<Accounts>,
    bootstrap_tokens: bool,
    oidc: Oidc,
    webhook: Option<Webhook>,
    anonymous: Anonymous,
    anonymous_user: Arc<User>,
    /// Anyone can cause a refusal, so at most one a second is logged.
    last_logged: AtomicI64,
}

/// The requests that authentication answers.
pub struct Actions {
    /// TokenReview.
    pub token_review: Arc<dyn Action>,
    /// SelfSubjectReview.
    pub self_subject_review: Arc<dyn Action>,
    /// The subresource `serviceaccounts/token`.
    pub token_request: Arc<dyn Action>,
}

/// Whom a token stands for, and to which of the audiences that were asked about.
#[derive(Clone)]
struct Holder {
    user: Arc<User>,
    /// Empty if it is all of them, which is the usual case.
    audiences: Vec<String>,
}

#[derive(Clone, Copy)]
struct Audiences<'a> {
    /// Those that stand for this server.
    own: &'a [String],
    wanted: &'a [String],
}

impl Audiences<'_> {
    /// `None` if a token for `granted` will not do. A token that names no audience is for this server.
    fn holder(self, user: Arc<User>, granted: &[String]) -> Option<Holder> {
        let granted = if granted.is_empty() { self.own } else { granted };
        let shared = self.wanted.iter().filter(|each| granted.contains(each));
        let audiences = match shared.clone().count() {
            count if count == self.wanted.len() => Vec::new(),
            0 => return None,
            _ => shared.cloned().collect(),
        };
        Some(Holder { user, audiences })
    }
}

impl Authenticator {
    /// Reads every file that `flags` name, and calls nobody.
    pub fn new(flags: &Flags, site: ServerInfo) -> std::result::Result<Arc<Self>, String> {
        let read_tokens = |path: &Path| token_file::parse(&files::read(path)?).map_err(|why| about(path, why));
        let oidc = Oidc::new(flags)?;
        let anonymous = match (oidc.anonymous(), flags.anonymous_auth) {
            (Some(_), Some(_)) => {
                return Err(
                    "--anonymous-auth cannot be used with an anonymous section in --authentication-config".into()
                );
            }
            (Some(section), None) => section,
            (None, flag) => Anonymous { enabled: flag != Some(false) && !site.allows_everyone, conditions: Vec::new() },
        };
        let name = users::ANONYMOUS.to_owned();
        let groups = vec![users::UNAUTHENTICATED.to_owned()];
        Ok(Arc::new(Self {
            certificates: Certificates::new(flags)?,
            static_tokens: flags.token_auth_file.as_deref().map(read_tokens).transpose()?.unwrap_or_default(),
            accounts: Arc::new(Accounts::new(flags, site.address)?),
            bootstrap_tokens: flags.enable_bootstrap_token_auth == Some(true),
            oidc,
            webhook: Webhook::new(flags)?,
            anonymous,
            anonymous_user: Arc::new(User { name, groups, ..User::default() }),
            last_logged: AtomicI64::new(0),
        }))
    }

    /// The user behind a request for `path`, or a 401.
    pub async fn authenticate(
        &self,
        registry: &Registry,
        peer: &Peer,
        headers: &HeaderMap,
        path: &str,
    ) -> Result<Arc<User>> {
        let mut reasons = match self.certificates.identify(peer, headers) {
            Ok(Some(user)) => return Ok(user),
            outcome => Vec::from_iter(outcome.err()),
        };
        if let Some(token) = bearer_token(headers) {
            match self.identify(registry, &token, &[]).await {
                Ok(holder) => return Ok(holder.user),
                Err(reason) => reasons.push(reason),
            }
        }
        let Anonymous { enabled, conditions } = &self.anonymous;
        if !reasons.is_empty() {
            let now = now();
            if self.last_logged.swap(now, Ordering::Relaxed) != now {
                tracing::info!(cause = reasons.join("; "), "refused a request's credentials");
            }
        } else if *enabled && (conditions.is_empty() || conditions.iter().any(|each| each.path == path)) {
            return Ok(Arc::clone(&self.anonymous_user));
        }
        Err(Status::new(StatusCode::UNAUTHORIZED, "Unauthorized"))
    }

    /// The subjects of the authorities that may sign client certificates, for the TLS handshake to announce.
    pub fn client_ca_names(&self) -> Vec<rustls::DistinguishedName> {
        self.certificates.authority_names()
    }

    /// What answers the requests that are about tokens and users.
    pub fn actions(self: &Arc<Self>) -> Actions {
        Actions {
            token_review: Arc::new(reviews::TokenReview(Arc::clone(self))),
            self_subject_review: Arc::new(reviews::SelfSubjectReview),
            token_request: Arc::clone(&self.accounts) as _,
        }
    }

    /// The paths, content types and texts of the service account issuer's discovery document and key set.
    pub fn documents(&self) -> &[(&'static str, &'static str, String)] {
        &self.accounts.documents
    }

    /// Reloads files that change, and tells extension servers whom to trust. It never ends.
    pub async fn maintain(self: Arc<Self>, registry: Arc<Registry>) {
        let reload = async {
            loop {
                tokio::time::sleep(REFRESH_PERIOD).await;
                self.certificates.refresh();
                self.oidc.refresh();
            }
        };
        tokio::join!(reload, self.certificates.publish(&registry));
    }

    /// With no `wanted` audiences, the token must be for this server.
    async fn identify(
        &self,
        registry: &Registry,
        token: &str,
        wanted: &[String],
    ) -> std::result::Result<Holder, String> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(format!("the token is longer than {MAX_TOKEN_BYTES} bytes"));
        }
        let own = &self.accounts.audiences[..];
        let key = digest([token]);
        let audiences = Audiences { own, wanted: if wanted.is_empty() { own } else { wanted } };
        if let Some(holder) = self.static_tokens.get(&key).and_then(|user| audiences.holder(Arc::clone(user), &[])) {
            return Ok(holder);
        }
        // Boxed, so that a request with a certificate or a static token does not carry room for these.
        let reason = match Box::pin(self.identify_here(registry, token, key, audiences)).await {
            Ok(Some(holder)) => return Ok(holder),
            Ok(None) => "invalid bearer token".to_owned(),
            Err(why) => format!("invalid bearer token: {why}"),
        };
        let Some(webhook) = &self.webhook else { return Err(reason) };
        Box::pin(webhook.identify(token, audiences))
            .await
            .map_err(|why| format!("{reason}: {why}"))?
            .ok_or(reason)
    }

    /// The form of a token and its issuer show which method it is for.
    async fn identify_here(
        &self,
        registry: &Registry,
        token: &str,
        key: Digest,
        audiences: Audiences<'_>,
    ) -> Outcome<Holder> {
        if let Some(claims) = self.accounts.remembered(&key) {
            return self.accounts.admit(registry, &claims, audiences).await.map(Some);
        } else if let Some(user) = self.oidc.remembered(&key) {
            return Ok(audiences.holder(user, &[]));
        }
        let user = match Jwt::parse(token) {
            Some(jwt) if self.accounts.is_issuer(jwt.issuer()) => {
                let claims = self.accounts.verify(&jwt, key)?;
                return self.accounts.admit(registry, &claims, audiences).await.map(Some);
            }
            Some(jwt) => self.oidc.identify(&jwt, key).await?,
            None if self.bootstrap_tokens => bootstrap::identify(registry.catalog(), token)?,
            None => None,
        };
        Ok(user.and_then(|user| audiences.holder(user, &[])))
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    let mut words = headers.get(header::AUTHORIZATION)?.as_bytes().trim_ascii().split(|byte| *byte == b' ');
    let scheme = words.next()?;
    let token = words.next()?;
    (scheme.eq_ignore_ascii_case(b"bearer") && !token.is_empty()).then(|| String::from_utf8_lossy(token))
}

fn about(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("{}: {cause}", path.display())
}

/// In seconds since 1970.
fn now() -> i64 {
    Time::now().seconds()
}
