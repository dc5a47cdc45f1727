//! Client certificates, of users and of front proxies.
//!
//! A connection's chain is judged at its first request, and again when the authorities change or a certificate in it
//! expires. In between, a request costs a look at the clock.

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
use keelson_net::serving::ClientChain;
use keelson_tls::{Authorities, Certificate, ChainError, Usage, attribute_text, parse_certificates};
use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;

use self::front_proxy::FrontProxy;
use crate::authn::about;
use crate::authn::users::{CREDENTIAL_ID, signed_in};
use crate::authn::{Flags, Outcome, now};
use keelson_net::files::Reloadable;

/// The attribute of a subject that holds the user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

/// The other end of one connection.
pub struct Peer {
    chain: ClientChain,
    judgment: ArcSwapOption<Judgment>,
}

impl Peer {
    /// The handshake must have shown that the client holds the key of the first certificate.
    pub fn new(chain: ClientChain) -> Self {
        Self { chain, judgment: ArcSwapOption::empty() }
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
    trust: Reloadable<Trust>,
    front_proxy: FrontProxy,
}

impl Certificates {
    pub fn new(flags: &Flags) -> Result<Self, String> {
        let files = [flags.client_ca_file.clone(), flags.requestheader_client_ca_file.clone()];
        let paths = files.iter().flatten().cloned().collect();
        let front_proxy = FrontProxy::new(flags)?;
        let trust = Reloadable::new(paths, |contents| Trust::new(&files, contents, &front_proxy))?;
        Ok(Self { files, trust, front_proxy })
    }

    pub fn refresh(&self) {
        self.trust.refresh(|contents| Trust::new(&self.files, contents, &self.front_proxy));
    }

    pub fn authority_names(&self) -> Vec<DistinguishedName> {
        self.trust.get().names.clone()
    }

    pub fn identify(&self, peer: &Peer, headers: &HeaderMap) -> Outcome<Arc<User>> {
        if peer.chain.certificates().is_empty() {
            return Ok(None);
        }
        let trust = self.trust.get();
        let now = now();
        let known = peer.judgment.load();
        let fresh;
        let judgment = match known.as_ref().filter(|known| Arc::ptr_eq(&known.trust, &trust) && now <= known.until) {
            Some(known) => known,
            None => {
                fresh = Arc::new(self.judge(Arc::clone(&trust), peer.chain.certificates(), now));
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
        let subject = subject(&chain[0]);
        let name = subject.as_ref().map_or("", |user| &user.name);
        let as_user = verdict(&trust.users, chain, now);
        let as_proxy = verdict(&trust.proxies, chain, now).map(|verdict| {
            let until = verdict?;
            self.front_proxy.admit(name)?;
            Ok::<_, String>(until)
        });
        let is_proxy = matches!(as_proxy, Some(Ok(_)));
        // A refusal is looked at again in a second, as the certificate may only be too new.
        let until = [&as_user, &as_proxy].into_iter().flatten().flatten().copied().min().unwrap_or(now + 1);
        let user = match (as_user, as_proxy) {
            (Some(Ok(_)), _) => match subject {
                Ok(user) if user.name.is_empty() => Ok(None),
                Ok(user) => Ok(Some(signed_in(user))),
                Err(why) => Err(why.to_owned()),
            },
            (Some(Err(why)), _) | (None, Some(Err(why))) => Err(why),
            (None, _) => Ok(None),
        };
        let user = user.map_err(|why| format!("the client certificate is refused: {why}"));
        Judgment { trust, until, is_proxy, user }
    }
}

/// The last second in which a chain is good, or why it is not. `None` if no authorities were given.
fn verdict(authorities: &Authorities, chain: &[CertificateDer], now: i64) -> Option<Result<i64, String>> {
    if authorities.is_empty() {
        return None;
    }
    let (leaf, intermediates) = chain.split_first()?;
    let leaf = Certificate::parse(leaf).map_err(ChainError::from);
    let until = leaf.and_then(|leaf| authorities.verify(&leaf, intermediates, Usage::Client, now));
    Some(until.map_err(|refusal| refusal.to_string()))
}

impl Trust {
    /// `contents` has one item for each file that is given.
    fn new(files: &[Option<PathBuf>; 2], contents: &[Vec<u8>], proxy: &FrontProxy) -> Result<Self, String> {
        let mut trust = Self::default();
        let slots = files.iter().zip([&mut trust.users, &mut trust.proxies]);
        for ((path, bundle), pem) in slots.filter_map(|(path, bundle)| Some((path.as_ref()?, bundle))).zip(contents) {
            let certificates = parse_certificates(pem).map_err(|why| about(path, why))?;
            *bundle = Authorities::new(&certificates).map_err(|why| about(path, why))?;
        }
        let takes_any_name = proxy.names.is_empty() && !proxy.username_headers.is_empty();
        if takes_any_name && trust.users.overlaps(&trust.proxies) {
            tracing::warn!(
                "--client-ca-file and --requestheader-client-ca-file share an authority, so any user with a \
                 certificate can pose as any other; give --requestheader-allowed-names"
            );
        }
        trust.names = [trust.users.subjects(), trust.proxies.subjects()].concat();
        Ok(trust)
    }
}

/// The common name is the user, and the organizations are the groups.
fn subject(der: &[u8]) -> Result<User, &'static str> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|_| "it cannot be read")?;
    let subject = certificate.subject();
    let text = |attribute| attribute_text(attribute).ok_or("its subject is not text");
    let mut user = User::default();
    if let Some(name) = subject.iter_common_name().last() {
        user.name = text(name)?;
    }
    for group in subject.iter_organization() {
        user.groups.push(text(group)?);
    }
    for uid in subject.iter_attributes().filter(|each| each.attr_type().to_id_string() == UID_ATTRIBUTE) {
        let uid = text(uid)?;
        if uid.is_empty() || !std::mem::replace(&mut user.uid, uid).is_empty() {
            return Err("it has an empty UID, or several");
        }
    }
    let mut id = "X509SHA256=".to_owned();
    digest(&SHA256, der).as_ref().iter().for_each(|byte| _ = write!(id, "{byte:02x}"));
    user.extra.insert(CREDENTIAL_ID.to_owned(), vec![id]);
    Ok(user)
}
