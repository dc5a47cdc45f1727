//! Client certificates, of users and of front proxies.
//!
//! A connection's chain is judged at its first request, and again when the authorities change or a certificate in it
//! expires. In between, a request costs a look at the clock.

mod chain;
mod front_proxy;
mod publish;
#[cfg(test)]
mod tests;

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use aws_lc_rs::digest::{SHA256, digest};
use http::HeaderMap;
use keelson_model::user::User;
use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;

use self::chain::Authorities;
use self::front_proxy::FrontProxy;
use crate::users::{CREDENTIAL_ID, signed_in};
use crate::{Flags, Outcome, now};
use keelson_inputs::files::{Watched, about};

pub(crate) use chain::parse;

/// The attribute of a subject that holds the user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

/// The other end of one connection.
pub struct Peer {
    chain: Vec<CertificateDer<'static>>,
    judgment: ArcSwapOption<Judgment>,
}

impl Peer {
    /// The handshake must have shown that the client holds the key of the first certificate.
    pub(crate) fn new(chain: &[CertificateDer<'static>]) -> Self {
        Self { chain: chain.to_vec(), judgment: ArcSwapOption::empty() }
    }
}

struct Judgment {
    trust: Arc<Trust>,
    until: i64,
    is_proxy: bool,
    user: Outcome<Arc<User>>,
}

/// An empty bundle is one that was not given.
#[derive(Default)]
struct Trust {
    users: Authorities,
    proxies: Authorities,
    /// The subjects of both, as a handshake names them.
    names: Vec<DistinguishedName>,
}

pub(crate) struct Certificates {
    /// Of the users' authorities and of the proxies'.
    files: [Option<PathBuf>; 2],
    trust: Watched<Trust>,
    front_proxy: FrontProxy,
}

impl Certificates {
    pub fn new(flags: &Flags) -> Result<Self, String> {
        let files = [flags.client_ca_file.clone(), flags.requestheader_client_ca_file.clone()];
        let (paths, front_proxy) = (files.iter().flatten().cloned().collect(), FrontProxy::new(flags)?);
        let trust = Watched::new(paths, |contents| Trust::new(&files, contents, &front_proxy))?;
        Ok(Self { files, trust, front_proxy })
    }

    pub fn refresh(&self) {
        self.trust.refresh(|contents| Trust::new(&self.files, contents, &self.front_proxy));
    }

    pub fn authority_names(&self) -> Vec<DistinguishedName> {
        self.trust.get().names.clone()
    }

    pub fn identify(&self, peer: &Peer, headers: &HeaderMap) -> Outcome<Arc<User>> {
        if peer.chain.is_empty() {
            return Ok(None);
        }
        let (trust, now, known) = (self.trust.get(), now(), peer.judgment.load());
        let fresh;
        let judgment = match known.as_ref().filter(|known| Arc::ptr_eq(&known.trust, &trust) && now <= known.until) {
            Some(known) => known,
            None => {
                fresh = Arc::new(self.judge(Arc::clone(&trust), &peer.chain, now));
                peer.judgment.store(Some(Arc::clone(&fresh)));
                &fresh
            }
        };
        match judgment.is_proxy.then(|| self.front_proxy.user(headers)).flatten() {
            Some(user) => Ok(Some(signed_in(user))),
            None => judgment.user.clone(),
        }
    }

    fn judge(&self, trust: Arc<Trust>, chain: &[CertificateDer], now: i64) -> Judgment {
        let [as_user, as_proxy] =
            [&trust.users, &trust.proxies].map(|bundle| (!bundle.0.is_empty()).then(|| bundle.vouch_for(chain, now)));
        let subject = subject(&chain[0]);
        let name = subject.as_ref().map_or("", |user| &user.name);
        let as_proxy = as_proxy.map(|verdict| verdict.and_then(|until| self.front_proxy.admit(name).map(|()| until)));
        let user = match (as_user, as_proxy) {
            (Some(Ok(_)), _) => subject.map(|user| (!user.name.is_empty()).then(|| signed_in(user))),
            (Some(Err(why)), _) | (None, Some(Err(why))) => Err(why),
            (None, _) => Ok(None),
        };
        // A refusal is looked at again in a second, as the certificate may only be too new.
        let until = [as_user, as_proxy].into_iter().flatten().flatten().min().unwrap_or(now + 1);
        let user = user.map_err(|why| format!("the client certificate is refused: {why}"));
        Judgment { trust, until, is_proxy: matches!(as_proxy, Some(Ok(_))), user }
    }
}

impl Trust {
    /// `contents` has one item for each file that is given.
    fn new(files: &[Option<PathBuf>; 2], contents: &[Vec<u8>], proxy: &FrontProxy) -> Result<Self, String> {
        let mut trust = Self::default();
        let slots = files.iter().zip([&mut trust.users, &mut trust.proxies]);
        for ((path, bundle), pem) in slots.filter_map(|(path, bundle)| Some((path.as_ref()?, bundle))).zip(contents) {
            *bundle = Authorities::from_pem(pem).map_err(|why| about(path, why))?;
        }
        let takes_any_name = proxy.names.is_empty() && !proxy.username_headers.is_empty();
        if takes_any_name && trust.users.0.iter().any(|each| trust.proxies.0.contains(each)) {
            tracing::warn!(
                "--client-ca-file and --requestheader-client-ca-file share an authority, so any user with a \
                 certificate can pose as any other; give --requestheader-allowed-names"
            );
        }
        let authorities = trust.users.0.iter().chain(&trust.proxies.0).filter_map(|der| parse(der));
        trust.names = authorities.map(|authority| authority.subject().as_raw().to_vec().into()).collect();
        Ok(trust)
    }
}

/// The common name is the user, and the organizations are the groups.
fn subject(der: &[u8]) -> Result<User, &'static str> {
    let certificate = parse(der).ok_or("it cannot be read")?;
    let (subject, unreadable) = (certificate.subject(), Err("its subject is not in UTF-8"));
    let mut user = User::default();
    if let Some(name) = subject.iter_common_name().last() {
        user.name = name.as_str().or(unreadable)?.to_owned();
    }
    for group in subject.iter_organization() {
        user.groups.push(group.as_str().or(unreadable)?.to_owned());
    }
    for uid in subject.iter_attributes().filter(|each| each.attr_type().to_id_string() == UID_ATTRIBUTE) {
        let uid = uid.as_str().or(unreadable)?;
        if uid.is_empty() || !std::mem::replace(&mut user.uid, uid.to_owned()).is_empty() {
            return Err("it has an empty UID, or several");
        }
    }
    let mut id = "X509SHA256=".to_owned();
    digest(&SHA256, der).as_ref().iter().for_each(|byte| _ = write!(id, "{byte:02x}"));
    user.extra.insert(CREDENTIAL_ID.to_owned(), vec![id]);
    Ok(user)
}
