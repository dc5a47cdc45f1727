//! Finds out who sent a request.
//!
//! A request is tried as a front proxy's, by its client certificate, and by its bearer token, in that order. The first
//! method that names a user wins. A bearer token may be a static token, a service account token, an OIDC token or a
//! bootstrap token. The token webhook is asked about any token that none of those accepts.
//!
//! Invariants:
//! - A request that has credentials is refused unless one of them is accepted. So a good token makes up for a bad
//!   certificate, but only a request that has neither can be anonymous.
//! - A credential that cannot be checked, because an issuer, a webhook or the store is down, is refused.
//! - No token is kept, logged or put in an error. Tables of tokens are keyed by digest.

mod bootstrap;
mod certificates;
mod error;
mod flags;
mod impersonation;
mod jose;
mod oidc;
mod reviews;
mod service_accounts;
mod token_cache;
mod token_file;
mod users;
mod webhook;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use http::{HeaderMap, StatusCode, header};
use keelson_model::status::Status;
use keelson_model::time::Time;
use keelson_model::user::User;
use keelson_net::files::REFRESH_PERIOD;
use keelson_registry::{Action, Registry};
use rustls::DistinguishedName;

use self::certificates::CertificateAuthenticator;
use self::error::{InvalidToken, LocalRefusal};
use self::jose::Jwt;
use self::oidc::{AnonymousConfig, OidcAuthenticator};
use self::service_accounts::ServiceAccountTokens;
use self::token_cache::{Digest, digest};
use self::webhook::TokenWebhook;

pub use certificates::Peer;
pub use error::ConfigError;
pub use flags::Flags;
pub use impersonation::impersonate;
pub use jose::Signer;
pub use service_accounts::IssuerDocument;

/// Larger than the tokens of issuers that list hundreds of groups.
const MAX_TOKEN_BYTES: usize = 256 << 10;

/// All the methods of authentication that the flags turn on.
pub struct Authenticator {
    certificates: CertificateAuthenticator,
    static_tokens: HashMap<Digest, Arc<User>>,
    service_accounts: Arc<ServiceAccountTokens>,
    accepts_bootstrap_tokens: bool,
    oidc: OidcAuthenticator,
    webhook: Option<TokenWebhook>,
    anonymous: AnonymousConfig,
    anonymous_user: Arc<User>,
    /// The second in which a refusal was last logged. Anyone can cause a refusal, so at most one a second is logged.
    last_logged_refusal: AtomicI64,
}

/// What authentication needs to know about the rest of the server.
pub struct ServerInfo<'a> {
    /// The `HOST:PORT` at which clients reach the server.
    pub address: &'a str,
    /// Whether the authorizers include `AlwaysAllow`. `--anonymous-auth` is then off.
    pub allows_everyone: bool,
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

/// The user that a token stands for.
#[derive(Clone)]
struct TokenUser {
    user: Arc<User>,
    /// Those of the requested audiences that the token is for. Empty means all of them, which is the usual case.
    audiences: Vec<String>,
}

/// The audiences against which a token is checked.
#[derive(Clone, Copy)]
struct Audiences<'a> {
    /// The audiences that stand for this server.
    server: &'a [String],
    /// The token must be for one of these. They differ from the server's only in a TokenReview.
    requested: &'a [String],
}

impl Audiences<'_> {
    /// Accepts `user` if one of the token's audiences was requested. A token with no audience is for this server.
    fn accept(self, user: Arc<User>, token_audiences: &[String]) -> Option<TokenUser> {
        let token_audiences = if token_audiences.is_empty() { self.server } else { token_audiences };
        let shared = self.requested.iter().filter(|audience| token_audiences.contains(audience));
        let audiences = match shared.clone().count() {
            count if count == self.requested.len() => Vec::new(),
            0 => return None,
            _ => shared.cloned().collect(),
        };
        Some(TokenUser { user, audiences })
    }

    /// The same for a kind of token that is only ever for this server.
    fn accept_for_server(self, user: Arc<User>) -> Option<TokenUser> {
        self.accept(user, self.server)
    }
}

impl Authenticator {
    /// Reads every file that `flags` name. It calls no other server.
    pub fn new(flags: &Flags, server: ServerInfo) -> Result<Arc<Self>, ConfigError> {
        let oidc = OidcAuthenticator::new(flags)?;
        let anonymous = match oidc.anonymous_config() {
            Some(_) if flags.anonymous_auth.is_some() => return Err(ConfigError::AnonymousTwice),
            Some(config) => config,
            None => {
                let enabled = flags.anonymous_auth != Some(false) && !server.allows_everyone;
                AnonymousConfig { enabled, conditions: Vec::new() }
            }
        };
        let certificates = CertificateAuthenticator::new(flags)?;
        let static_tokens = match &flags.token_auth_file {
            Some(path) => token_file::read(path)?,
            None => HashMap::new(),
        };
        Ok(Arc::new(Self {
            certificates,
            static_tokens,
            service_accounts: Arc::new(ServiceAccountTokens::new(flags, server.address)?),
            accepts_bootstrap_tokens: flags.enable_bootstrap_token_auth == Some(true),
            oidc,
            webhook: TokenWebhook::new(flags)?,
            anonymous,
            anonymous_user: Arc::new(users::anonymous()),
            last_logged_refusal: AtomicI64::new(0),
        }))
    }

    /// Returns the user behind a request for `path`, or a 401. The reason for a refusal is only logged.
    pub async fn authenticate(
        &self,
        registry: &Registry,
        peer: &Peer,
        headers: &HeaderMap,
        path: &str,
    ) -> Result<Arc<User>, Status> {
        let mut refusals = Vec::new();
        match self.certificates.authenticate(peer, headers) {
            Ok(Some(user)) => return Ok(user),
            Ok(None) => {}
            Err(cause) => refusals.push(format!("the client certificate is refused: {cause}")),
        }
        if let Some(token) = bearer_token(headers) {
            match self.authenticate_token(registry, &token, &[]).await {
                Ok(accepted) => return Ok(accepted.user),
                Err(cause) => refusals.push(cause.to_string()),
            }
        }

        if !refusals.is_empty() {
            self.log_refusals(&refusals);
        } else if self.anonymous.allows(path) {
            return Ok(Arc::clone(&self.anonymous_user));
        }
        Err(Status::new(StatusCode::UNAUTHORIZED, "Unauthorized"))
    }

    /// The subjects of the authorities that may sign client certificates, for the TLS handshake to announce.
    pub fn client_ca_names(&self) -> Vec<DistinguishedName> {
        self.certificates.authority_names()
    }

    /// The handlers of the requests that are about tokens and users.
    pub fn actions(self: &Arc<Self>) -> Actions {
        Actions {
            token_review: Arc::new(reviews::TokenReview { authenticator: Arc::clone(self) }),
            self_subject_review: Arc::new(reviews::SelfSubjectReview),
            token_request: self.service_accounts.clone(),
        }
    }

    /// The service account issuer's discovery document or key set, if `path` is that of either.
    pub fn issuer_document(&self, path: &str) -> Option<&IssuerDocument> {
        self.service_accounts.documents.iter().find(|document| document.path == path)
    }

    /// Reloads the files that change, and publishes the client authorities for extension servers. It never returns.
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

    fn log_refusals(&self, refusals: &[String]) {
        let now = unix_now();
        if self.last_logged_refusal.swap(now, Ordering::Relaxed) != now {
            tracing::info!(cause = refusals.join("; "), "refused a request's credentials");
        }
    }

    /// Finds the user of a bearer token. If no audiences are `requested`, the token must be for this server.
    async fn authenticate_token(
        &self,
        registry: &Registry,
        token: &str,
        requested: &[String],
    ) -> Result<TokenUser, InvalidToken> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(InvalidToken::TooLong);
        }
        let server = &self.service_accounts.api_audiences[..];
        let audiences = Audiences { server, requested: if requested.is_empty() { server } else { requested } };
        let token_digest = digest([token]);
        if let Some(user) = self.static_tokens.get(&token_digest)
            && let Some(accepted) = audiences.accept_for_server(Arc::clone(user))
        {
            return Ok(accepted);
        }

        // The futures below are boxed, so that a request with a certificate or a static token needs no room for them.
        let local = match Box::pin(self.authenticate_locally(registry, token, token_digest, audiences)).await {
            Ok(Some(accepted)) => return Ok(accepted),
            Ok(None) => None,
            Err(refusal) => Some(refusal),
        };
        let Some(webhook) = &self.webhook else {
            return Err(InvalidToken::Refused { local, webhook: None });
        };
        match Box::pin(webhook.authenticate(token, audiences)).await {
            Ok(Some(accepted)) => Ok(accepted),
            Ok(None) => Err(InvalidToken::Refused { local, webhook: None }),
            Err(refusal) => Err(InvalidToken::Refused { local, webhook: Some(refusal) }),
        }
    }

    /// Tries the one method that a token's form and issuer point to. `None` means that no method knows the token.
    async fn authenticate_locally(
        &self,
        registry: &Registry,
        token: &str,
        token_digest: Digest,
        audiences: Audiences<'_>,
    ) -> Result<Option<TokenUser>, LocalRefusal> {
        if let Some(claims) = self.service_accounts.cached_claims(&token_digest) {
            return Ok(Some(claims.authenticate(registry, audiences).await?));
        }
        if let Some(user) = self.oidc.cached_user(&token_digest) {
            return Ok(audiences.accept_for_server(user));
        }
        let user = match Jwt::parse(token) {
            Some(jwt) if self.service_accounts.is_issuer(jwt.issuer()) => {
                let claims = self.service_accounts.verify(&jwt, token_digest)?;
                return Ok(Some(claims.authenticate(registry, audiences).await?));
            }
            Some(jwt) => self.oidc.authenticate(&jwt, token_digest).await?,
            None if self.accepts_bootstrap_tokens => bootstrap::authenticate(registry.catalog(), token)?,
            None => None,
        };
        Ok(user.and_then(|user| audiences.accept_for_server(user)))
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<Cow<'_, str>> {
    let mut words = headers.get(header::AUTHORIZATION)?.as_bytes().trim_ascii().split(|byte| *byte == b' ');
    let scheme = words.next()?;
    let token = words.next()?;
    if !scheme.eq_ignore_ascii_case(b"bearer") || token.is_empty() {
        return None;
    }
    Some(String::from_utf8_lossy(token))
}

/// The time in seconds since 1970, which is how tokens and certificates give it.
fn unix_now() -> i64 {
    Time::now().seconds()
}
