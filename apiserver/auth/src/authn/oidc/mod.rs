//! The ID tokens of OpenID Connect (OIDC) issuers.
//!
//! Issuers are configured by the `--oidc-*` flags or by a file that may change while the server runs (`config`). A
//! token is verified with its issuer's keys (`keys`), and its claims are then mapped to a user (`mapping`).

mod config;
mod error;
mod expression;
mod keys;
mod mapping;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keelson_model::user::User;
use keelson_net::files::{FileError, Reloadable};

use self::config::{AuthenticationConfig, JwtConfig};
use self::error::InvalidField;
use self::keys::KeySet;
use self::mapping::UserMapper;
use super::jose::{ALGORITHMS, Jwt, string_list};
use super::token_cache::{Digest, TokenCache, new_token_cache};
use super::users::authenticated;
use super::{ConfigError, Flags, unix_now};

pub(super) use config::{AnonymousConfig, is_plain_https_url};
pub(super) use error::Refusal;
pub use error::{FlagError, InvalidConfig};

const MAX_ISSUERS: usize = 64;
/// How long an accepted token is accepted again without being verified. It is never cached past its expiry.
const CACHE_SECONDS: i64 = 10;
/// How far an issuer's clock may be ahead of this server's, as in kube-apiserver.
const CLOCK_SKEW_SECONDS: i64 = 60;

pub(super) struct OidcAuthenticator {
    config_file: Option<PathBuf>,
    from_flags: FlagSettings,
    issuers: Reloadable<Issuers>,
}

/// The settings that come from flags, and so never change.
struct FlagSettings {
    issuer: Option<JwtConfig>,
    algorithms: Vec<String>,
    /// No OIDC issuer may have one of these URLs.
    service_account_issuers: Vec<String>,
}

/// One version of the configuration, ready for use.
struct Issuers {
    list: Vec<Issuer>,
    anonymous: Option<AnonymousConfig>,
    /// This starts empty with each version, so that a change takes effect at once.
    accepted: TokenCache<Arc<User>>,
}

struct Issuer {
    config: JwtConfig,
    keys: Arc<KeySet>,
    mapper: UserMapper,
}

/// A token that its issuer's rules accept.
#[derive(Debug)]
struct Accepted {
    user: User,
    seconds_to_expiry: i64,
}

impl OidcAuthenticator {
    pub fn new(flags: &Flags) -> Result<Self, ConfigError> {
        let from_flags = FlagSettings::new(flags)?;
        let config_file = flags.authentication_config.clone();
        let issuers = Reloadable::new(Vec::from_iter(config_file.clone()), |contents| match &config_file {
            Some(path) => Issuers::from_file(&contents[0], &from_flags, &[])
                .map_err(|cause| ConfigError::AuthenticationConfig(FileError::new(path, cause))),
            None => Issuers::from_flags_alone(&from_flags).map_err(ConfigError::OidcFlagIssuer),
        })?;
        Ok(Self { config_file, from_flags, issuers })
    }

    /// The configuration file's `anonymous` section, if it has one.
    pub fn anonymous_config(&self) -> Option<AnonymousConfig> {
        self.issuers.get().anonymous.clone()
    }

    /// Takes up a change of the configuration file, unless it is invalid or touches the `anonymous` section.
    pub fn refresh(&self) {
        let Some(path) = &self.config_file else { return };
        let old = Arc::clone(&self.issuers.get());
        self.issuers.refresh(|contents| {
            let new = match Issuers::from_file(&contents[0], &self.from_flags, &old.list) {
                Ok(new) if new.anonymous != old.anonymous => Err(InvalidConfig::AnonymousChanged),
                new => new,
            };
            new.map_err(|cause| ConfigError::AuthenticationConfig(FileError::new(path, cause)))
        });
    }

    /// The result of a recent [`Self::authenticate`] of the token with this digest.
    pub fn cached_user(&self, token_digest: &Digest) -> Option<Arc<User>> {
        self.issuers.get().accepted.get(token_digest)
    }

    /// Returns `None` if the token names no configured issuer.
    pub async fn authenticate(&self, jwt: &Jwt<'_>, token_digest: Digest) -> Result<Option<Arc<User>>, Refusal> {
        let issuers = Arc::clone(&self.issuers.get());
        let url = match jwt.issuer() {
            // Google leaves the scheme out of some of its tokens.
            "accounts.google.com" => "https://accounts.google.com",
            url => url,
        };
        let Some(issuer) = issuers.list.iter().find(|issuer| issuer.config.issuer.url == url) else {
            return Ok(None);
        };

        let algorithms = &self.from_flags.algorithms;
        if !algorithms.iter().any(|allowed| allowed == jwt.algorithm()) {
            return Err(Refusal::Algorithm { allowed: algorithms.clone() });
        }
        issuer.keys.verify(jwt).await?;
        let Accepted { user, seconds_to_expiry } = issuer.check_claims(jwt, unix_now())?;

        // The clock was read in whole seconds, so up to one second less may be left.
        let ttl = Duration::from_secs((seconds_to_expiry - 1).clamp(0, CACHE_SECONDS).unsigned_abs());
        Ok(Some(issuers.accepted.get_or_insert(&token_digest, authenticated(user), ttl)))
    }
}

impl FlagSettings {
    fn new(flags: &Flags) -> Result<Self, ConfigError> {
        let issuer = JwtConfig::from_flags(flags)?;
        let algorithms = if issuer.is_none() {
            // The issuers in a file may use any algorithm.
            ALGORITHMS.map(str::to_owned).to_vec()
        } else if flags.oidc_signing_algs.is_empty() {
            vec!["RS256".to_owned()]
        } else {
            flags.oidc_signing_algs.clone()
        };
        if let Some(unknown) = algorithms.iter().find(|name| !ALGORITHMS.contains(&name.as_str())) {
            return Err(FlagError::UnknownAlgorithm(unknown.clone()).into());
        }
        Ok(Self { issuer, algorithms, service_account_issuers: flags.service_account_issuer.clone() })
    }
}

impl Issuers {
    fn from_flags_alone(from_flags: &FlagSettings) -> Result<Self, InvalidConfig> {
        let mut list = Vec::new();
        if let Some(config) = from_flags.issuer.clone() {
            let issuer = Issuer::new(config, &from_flags.service_account_issuers, &[]);
            list.push(issuer.map_err(InvalidConfig::FlagIssuer)?);
        }
        Ok(Self { list, anonymous: None, accepted: new_token_cache() })
    }

    /// `old` are the issuers of the version that this one replaces.
    fn from_file(content: &[u8], from_flags: &FlagSettings, old: &[Issuer]) -> Result<Self, InvalidConfig> {
        let AuthenticationConfig { jwt: mut configs, anonymous, .. } = AuthenticationConfig::parse(content)?;
        if from_flags.issuer.is_some() && !configs.is_empty() {
            return Err(InvalidConfig::IssuersInBoth);
        }
        if configs.len() > MAX_ISSUERS {
            return Err(InvalidConfig::TooManyIssuers);
        }
        configs.extend(from_flags.issuer.clone());

        let mut list = Vec::new();
        let mut taken_urls = from_flags.service_account_issuers.clone();
        for (index, config) in configs.into_iter().enumerate() {
            let issuer =
                Issuer::new(config, &taken_urls, old).map_err(|cause| InvalidConfig::Issuer { index, cause })?;
            taken_urls.push(issuer.config.issuer.url.clone());
            list.push(issuer);
        }
        Ok(Self { list, anonymous, accepted: new_token_cache() })
    }
}

impl Issuer {
    /// An issuer that is also among the `old` ones keeps its keys, and so goes on working while its server is down.
    fn new(config: JwtConfig, taken_urls: &[String], old: &[Self]) -> Result<Self, InvalidField> {
        config.issuer.validate(taken_urls)?;
        let keys = match old.iter().find(|old| old.config.issuer == config.issuer) {
            Some(unchanged) => Arc::clone(&unchanged.keys),
            None => KeySet::new(&config.issuer)?,
        };
        let mapper = UserMapper::new(&config)?;
        Ok(Self { config, keys, mapper })
    }

    /// Checks the times and the audience of a token whose signature is verified, and maps it to a user.
    fn check_claims(&self, jwt: &Jwt, now: i64) -> Result<Accepted, Refusal> {
        let seconds_to_expiry = jwt.time("exp")?.ok_or(Refusal::NoExpiry)?.saturating_sub(now);
        if seconds_to_expiry <= 0 {
            return Err(Refusal::Expired);
        }
        if jwt.time("nbf")?.is_some_and(|not_before| not_before > now + CLOCK_SKEW_SECONDS) {
            return Err(Refusal::NotYetValid);
        }
        let token_audiences = string_list(&jwt.claims["aud"]).unwrap_or_default();
        if !self.config.issuer.audiences.iter().any(|audience| token_audiences.contains(audience)) {
            return Err(Refusal::Audience);
        }
        Ok(Accepted { user: self.mapper.user(jwt.claims.clone())?, seconds_to_expiry })
    }
}
