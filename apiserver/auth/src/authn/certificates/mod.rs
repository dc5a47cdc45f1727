//! Client certificates, both of users and of front proxies.
//!
//! A connection's chain is verified at its first request, and again when the authorities change or a certificate in it
//! expires. In between, a request costs only a look at the clock.

mod front_proxy;
mod publish;
mod subject;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use keelson_model::user::User;
use keelson_net::files::{FileError, Reloadable};
use keelson_net::serving::ClientChain;
use keelson_tls::{Authorities, Certificate, Malformed, PemError, Usage};
use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;

use self::front_proxy::FrontProxy;
use self::subject::SubjectError;
use super::users::authenticated;
use super::{ConfigError, Flags, unix_now};

/// How soon a refused chain is verified again. Its certificate may only have been too new.
const RECHECK_REFUSAL_SECONDS: i64 = 1;

/// The client at the other end of one connection.
pub struct Peer {
    chain: ClientChain,
    /// The latest verification of `chain`, if there has been one.
    verification: ArcSwapOption<Verification>,
}

impl Peer {
    /// Begins a connection whose client presented `chain`, which may be empty.
    pub fn new(chain: ClientChain) -> Self {
        Self { chain, verification: ArcSwapOption::empty() }
    }
}

/// What a chain was found to be.
struct Verification {
    /// The authorities that it was verified against. The result does not hold for any others.
    client_cas: Arc<ClientCas>,
    /// The last second in which the result holds.
    valid_until: i64,
    /// Whether the client may name another user in headers.
    is_front_proxy: bool,
    /// Who the client itself is. `None` leaves the request to the other methods.
    user: Result<Option<Arc<User>>, Arc<Refusal>>,
}

/// Why a client certificate is refused.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(transparent)]
    Chain(#[from] keelson_tls::ChainError),
    #[error(transparent)]
    Subject(#[from] SubjectError),
    #[error("its name is not in --requestheader-allowed-names")]
    ProxyName,
}

/// What is wrong with a file of authorities.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error(transparent)]
    Certificate(#[from] Malformed),
}

/// The authorities of client certificates. A bundle is empty if its flag was not given.
struct ClientCas {
    users: Authorities,
    proxies: Authorities,
    /// The subjects of both bundles, as a handshake announces them.
    names: Vec<DistinguishedName>,
}

struct CaFiles {
    users: Option<PathBuf>,
    proxies: Option<PathBuf>,
}

pub(super) struct CertificateAuthenticator {
    files: CaFiles,
    client_cas: Reloadable<ClientCas>,
    front_proxy: FrontProxy,
}

impl CertificateAuthenticator {
    pub fn new(flags: &Flags) -> Result<Self, ConfigError> {
        let files =
            CaFiles { users: flags.client_ca_file.clone(), proxies: flags.requestheader_client_ca_file.clone() };
        let front_proxy = FrontProxy::new(flags)?;
        let client_cas = Reloadable::new(files.paths(), |contents| files.parse(contents, &front_proxy))?;
        Ok(Self { files, client_cas, front_proxy })
    }

    pub fn refresh(&self) {
        self.client_cas.refresh(|contents| self.files.parse(contents, &self.front_proxy));
    }

    pub fn authority_names(&self) -> Vec<DistinguishedName> {
        self.client_cas.get().names.clone()
    }

    /// Returns the user that a front proxy names in `headers`, or else the user of the client's certificate, if any.
    pub fn authenticate(&self, peer: &Peer, headers: &HeaderMap) -> Result<Option<Arc<User>>, Arc<Refusal>> {
        let Some((leaf, intermediates)) = peer.chain.certificates().split_first() else {
            return Ok(None);
        };
        let client_cas = self.client_cas.get();
        let now = unix_now();
        if let Some(earlier) = &*peer.verification.load()
            && Arc::ptr_eq(&earlier.client_cas, &client_cas)
            && now <= earlier.valid_until
        {
            return self.user_of(earlier, headers);
        }
        let verification = Arc::new(self.verify(Arc::clone(&client_cas), leaf, intermediates, now));
        peer.verification.store(Some(Arc::clone(&verification)));
        self.user_of(&verification, headers)
    }

    fn user_of(&self, verification: &Verification, headers: &HeaderMap) -> Result<Option<Arc<User>>, Arc<Refusal>> {
        if verification.is_front_proxy
            && let Some(user) = self.front_proxy.user(headers)
        {
            return Ok(Some(authenticated(user)));
        }
        verification.user.clone()
    }

    /// Verifies a chain both as a user's and as a front proxy's. It may be either, both or neither.
    fn verify(
        &self,
        client_cas: Arc<ClientCas>,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: i64,
    ) -> Verification {
        let subject = subject::user_of(leaf);
        let common_name = subject.as_ref().map_or("", |user| &user.name);
        let as_user = verify_chain(&client_cas.users, leaf, intermediates, now);
        let as_proxy = match verify_chain(&client_cas.proxies, leaf, intermediates, now) {
            Trust::Until(_) if !self.front_proxy.allows_name(common_name) => Trust::Refused(Refusal::ProxyName),
            trust => trust,
        };

        let is_front_proxy = matches!(as_proxy, Trust::Until(_));
        let expiries = [as_user.until(), as_proxy.until()];
        let valid_until = expiries.into_iter().flatten().min().unwrap_or(now + RECHECK_REFUSAL_SECONDS);
        let user = match (as_user, as_proxy) {
            (Trust::Until(_), _) => match subject {
                Ok(user) if user.name.is_empty() => Ok(None),
                Ok(user) => Ok(Some(authenticated(user))),
                Err(error) => Err(Arc::new(error.into())),
            },
            (Trust::Refused(refusal), _) | (Trust::NoAuthorities, Trust::Refused(refusal)) => Err(Arc::new(refusal)),
            (Trust::NoAuthorities, _) => Ok(None),
        };
        Verification { client_cas, valid_until, is_front_proxy, user }
    }
}

/// What one bundle of authorities makes of a chain.
enum Trust {
    NoAuthorities,
    /// The chain is good up to and including this second.
    Until(i64),
    Refused(Refusal),
}

impl Trust {
    fn until(&self) -> Option<i64> {
        match self {
            Self::Until(second) => Some(*second),
            Self::NoAuthorities | Self::Refused(_) => None,
        }
    }
}

fn verify_chain(authorities: &Authorities, leaf: &CertificateDer, intermediates: &[CertificateDer], now: i64) -> Trust {
    if authorities.is_empty() {
        return Trust::NoAuthorities;
    }
    let leaf = Certificate::parse(leaf).map_err(keelson_tls::ChainError::from);
    match leaf.and_then(|leaf| authorities.verify(&leaf, intermediates, Usage::Client, now)) {
        Ok(valid_until) => Trust::Until(valid_until),
        Err(refusal) => Trust::Refused(refusal.into()),
    }
}

impl CaFiles {
    /// The files that were given, the users' first.
    fn paths(&self) -> Vec<PathBuf> {
        self.users.iter().chain(&self.proxies).cloned().collect()
    }

    /// Parses the `contents` of [`Self::paths`].
    fn parse(&self, contents: &[Vec<u8>], front_proxy: &FrontProxy) -> Result<ClientCas, ConfigError> {
        let mut contents = contents.iter();
        let mut next_bundle = |path: Option<&Path>| {
            let Some(path) = path else { return Ok(Authorities::default()) };
            let pem = contents.next().expect("there is one content for each path");
            parse_bundle(pem).map_err(|cause| ConfigError::ClientCa(FileError::new(path, cause)))
        };
        let users = next_bundle(self.users.as_deref())?;
        let proxies = next_bundle(self.proxies.as_deref())?;

        let any_name_is_a_proxy = front_proxy.allowed_names.is_empty() && !front_proxy.username_headers.is_empty();
        if any_name_is_a_proxy && users.overlaps(&proxies) {
            tracing::warn!(
                "--client-ca-file and --requestheader-client-ca-file share an authority, so any user with a \
                 certificate can pose as any other; give --requestheader-allowed-names"
            );
        }
        let names = [users.subjects(), proxies.subjects()].concat();
        Ok(ClientCas { users, proxies, names })
    }
}

fn parse_bundle(pem: &[u8]) -> Result<Authorities, BundleError> {
    Ok(Authorities::new(&keelson_tls::parse_certificates(pem)?)?)
}
