//! ID tokens of OpenID Connect issuers, set up by flags or by a file that may change while the server runs.

mod claims;
mod config;
mod keys;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use keelson_model::user::User;

use self::claims::Mapper;
use self::config::{Authenticator, Config, Source};
use self::keys::Keys;
use crate::authn::about;
use crate::authn::jose::{ALGORITHMS, Jwt, strings};
use crate::authn::memo::{Digest, Memo};
use crate::authn::users::signed_in;
use crate::authn::{Flags, Outcome, now};
use keelson_net::files::Reloadable;

pub(crate) use config::Anonymous;

const MAX_ISSUERS: usize = 64;
/// How long a good token is taken without another look, though never past its expiry.
const MEMO_SECONDS: i64 = 10;
/// How far an issuer's clock may be ahead, as in kube-apiserver.
const CLOCK_SKEW_SECONDS: i64 = 60;

pub(crate) struct Oidc {
    file: Option<PathBuf>,
    fixed: Fixed,
    issuers: Reloadable<Issuers>,
}

/// What the flags say.
struct Fixed {
    issuer: Option<Authenticator>,
    algorithms: Vec<String>,
    account_issuers: Vec<String>,
}

struct Issuers {
    each: Vec<Arc<Issuer>>,
    anonymous: Option<Anonymous>,
    /// Starts empty with each configuration, so that a change holds at once.
    accepted: Memo<Arc<User>>,
}

struct Issuer {
    config: Authenticator,
    keys: Arc<Keys>,
    mapper: Mapper,
}

impl Oidc {
    pub fn new(flags: &Flags) -> Result<Self, String> {
        let issuer = Authenticator::from_flags(flags)?;
        let algorithms = match &flags.oidc_signing_algs[..] {
            _ if issuer.is_none() => ALGORITHMS.map(str::to_owned).to_vec(),
            [] => vec!["RS256".to_owned()],
            given => given.to_vec(),
        };
        if let Some(name) = algorithms.iter().find(|name| !ALGORITHMS.contains(&name.as_str())) {
            return Err(format!("--oidc-signing-algs: {name:?} is not one of {}", ALGORITHMS.join(", ")));
        }
        let fixed = Fixed { issuer, algorithms, account_issuers: flags.service_account_issuer.clone() };
        let file = flags.authentication_config.clone();
        let issuers = Reloadable::new(Vec::from_iter(file.clone()), |contents| {
            let issuers = Issuers::new(contents.first().map(Vec::as_slice), &fixed, &[]);
            issuers.map_err(|why| file.as_ref().map_or(format!("--oidc-*: {why}"), |path| about(path, &why)))
        })?;
        Ok(Self { file, fixed, issuers })
    }

    pub fn anonymous(&self) -> Option<Anonymous> {
        self.issuers.get().anonymous.clone()
    }

    pub fn refresh(&self) {
        let Some(path) = &self.file else { return };
        let old = Arc::clone(&self.issuers.get());
        self.issuers.refresh(|contents| match Issuers::new(Some(&contents[0]), &self.fixed, &old.each) {
            Ok(new) if new.anonymous != old.anonymous => Err(about(path, "anonymous: a change needs a restart")),
            new => new.map_err(|why| about(path, why)),
        });
    }

    pub fn remembered(&self, key: &Digest) -> Option<Arc<User>> {
        self.issuers.get().accepted.get(key)
    }

    pub async fn identify(&self, jwt: &Jwt<'_>, key: Digest) -> Outcome<Arc<User>> {
        let issuers = Arc::clone(&self.issuers.get());
        // Google leaves the scheme out of some of its tokens.
        let url = if jwt.issuer() == "accounts.google.com" {
            "https://accounts.google.com"
        } else {
            jwt.issuer()
        };
        let Some(issuer) = issuers.each.iter().find(|issuer| issuer.config.issuer.url == url) else {
            return Ok(None);
        };
        let checked = async {
            if !self.fixed.algorithms.iter().any(|allowed| allowed == jwt.algorithm()) {
                return Err(format!("it is not signed with {}", self.fixed.algorithms.join(" or ")));
            }
            issuer.keys.verify(jwt).await?;
            issuer.accept(jwt, now())
        };
        let (user, seconds_left) = checked.await.map_err(|why| format!("the OIDC token is refused: {why}"))?;
        let life = Duration::from_secs((seconds_left - 1).clamp(0, MEMO_SECONDS).unsigned_abs());
        Ok(Some(issuers.accepted.keep(key, signed_in(user), life)))
    }
}

impl Issuers {
    /// An issuer that is also among the `old` keeps its keys, and so goes on working while it is down.
    fn new(file: Option<&[u8]>, fixed: &Fixed, old: &[Arc<Issuer>]) -> Result<Self, String> {
        let Config { mut jwt, anonymous, .. } = file.map(Config::parse).transpose()?.unwrap_or_default();
        if fixed.issuer.is_some() && !jwt.is_empty() {
            return Err("jwt: cannot be used together with the --oidc-* flags".into());
        } else if jwt.len() > MAX_ISSUERS {
            return Err(format!("jwt: has more than {MAX_ISSUERS} issuers"));
        }
        jwt.extend(fixed.issuer.clone());
        let mut each: Vec<Arc<Issuer>> = Vec::new();
        for (index, config) in jwt.into_iter().enumerate() {
            let taken = each.iter().map(|issuer| &issuer.config.issuer.url).chain(&fixed.account_issuers);
            let issuer = check_source(&config.issuer, taken).map_err(str::to_owned).and_then(|()| {
                let kept = old.iter().find(|old| old.config.issuer == config.issuer).map(|old| Arc::clone(&old.keys));
                let keys = kept.map_or_else(|| Keys::new(&config.issuer), Ok)?;
                Ok(Issuer { keys, mapper: Mapper::new(&config)?, config })
            });
            each.push(Arc::new(issuer.map_err(
                |why| {
                    if file.is_some() { format!("jwt[{index}].{why}") } else { why }
                },
            )?));
        }
        Ok(Self { each, anonymous, accepted: Memo::new() })
    }
}

fn check_source<'a>(source: &Source, mut taken: impl Iterator<Item = &'a String>) -> Result<(), &'static str> {
    let url = &source.url;
    let discovery_url = &source.discovery_url;
    if !is_plain_https(url) {
        Err("issuer.url: must be an https URL with no user, query or fragment")
    } else if taken.any(|other| other == url) {
        Err("issuer.url: is also that of another issuer, or of service account tokens")
    } else if !discovery_url.is_empty() && !is_plain_https(discovery_url) {
        Err("issuer.discoveryURL: must be an https URL with no user, query or fragment")
    } else if discovery_url.trim_end_matches('/') == url.trim_end_matches('/') {
        Err("issuer.discoveryURL: must differ from url")
    } else if source.audiences.is_empty() || source.audiences.iter().any(String::is_empty) {
        Err("issuer.audiences: needs at least one, and none may be empty")
    } else if !matches!((source.audience_match_policy.as_str(), source.audiences.len()), ("MatchAny", _) | ("", 1)) {
        Err("issuer.audienceMatchPolicy: must be MatchAny, or may be left out if there is one audience")
    } else if !source.egress_selector_type.is_empty() {
        Err("issuer.egressSelectorType: is not supported; issuers are dialled directly")
    } else {
        Ok(())
    }
}

pub(crate) fn is_plain_https(url: &str) -> bool {
    let plain = |uri: Uri| uri.authority().is_some_and(|authority| !authority.as_str().contains('@'));
    url.starts_with("https://") && !url.contains(['?', '#']) && url.parse().is_ok_and(plain)
}

impl Issuer {
    /// The user of a token that this issuer has signed, and the seconds until it expires.
    fn accept(&self, jwt: &Jwt, now: i64) -> Result<(User, i64), String> {
        let seconds_left = jwt.time("exp")?.ok_or("it has no expiry")?.saturating_sub(now);
        let audiences = strings(&jwt.claims["aud"]).unwrap_or_default();
        if seconds_left <= 0 {
            Err("it has expired".into())
        } else if jwt.time("nbf")?.is_some_and(|from| from > now + CLOCK_SKEW_SECONDS) {
            Err("it is not yet valid".into())
        } else if !self.config.issuer.audiences.iter().any(|ours| audiences.contains(ours)) {
            Err("it is for another audience".into())
        } else {
            Ok((self.mapper.user(jwt.claims.clone())?, seconds_left))
        }
    }
}
