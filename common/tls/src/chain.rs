//! Whether a chain of certificates leads to a trusted authority.

use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;

use crate::certificate::Role;
use crate::signature::{PublicKey, Signed};
use crate::{Certificate, Malformed, policies};

/// For one chain. Certificates that sign each other would otherwise make very many paths.
pub(crate) const MAX_SIGNATURE_CHECKS: usize = 100;
/// Of a name with a name constraint, for one chain.
const MAX_NAME_COMPARISONS: usize = 250_000;

/// The end of a connection that a certificate is presented for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
}

/// Why a chain is refused. Times are in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it or one of its authorities has expired")]
    Expired { not_after: i64 },
    #[error("it or one of its authorities is not yet valid")]
    NotYetValid { not_before: i64 },
    #[error("it or one of its authorities has a critical extension that is not understood")]
    UnknownCriticalExtension,
    #[error("it or one of its authorities is for another use")]
    WrongUsage,
    #[error("no trusted authority has issued it")]
    UnknownAuthority,
    #[error("it or one of its authorities is signed by an algorithm that is weak or unknown, such as SHA-1")]
    WeakSignature,
    #[error("its issuer may not sign certificates")]
    IssuerIsNoAuthority,
    #[error("its chain is longer than one of its authorities allows")]
    PathTooLong,
    #[error("it is outside the name constraints of its authority")]
    NameNotAllowed,
    #[error("it lacks a policy that its authority requires")]
    PolicyNotSatisfied,
    #[error("its chain takes too much work to check")]
    TooCostly,
}

/// A bundle of trusted certificates.
#[derive(Debug, Default)]
pub struct Authorities(Vec<Certificate>);

impl Authorities {
    pub fn new(bundle: &[impl AsRef<[u8]>]) -> Result<Self, Malformed> {
        bundle.iter().map(|der| Certificate::parse(der.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    /// Leaves out the certificates that cannot be read, as Go's clients do. That can only narrow what is trusted.
    pub fn skipping_malformed(bundle: &[impl AsRef<[u8]>]) -> Self {
        Self(bundle.iter().filter_map(|der| Certificate::parse(der.as_ref()).ok()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|certificate| other.contains(certificate))
    }

    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        self.0.iter().map(|authority| authority.der.clone().into()).collect()
    }

    /// As a server names them when it asks for a client's certificate.
    pub fn subjects(&self) -> Vec<DistinguishedName> {
        self.0.iter().map(|authority| authority.subject.clone().into()).collect()
    }

    fn contains(&self, certificate: &Certificate) -> bool {
        self.0.iter().any(|trusted| trusted.der == certificate.der)
    }

    /// The last second in which `leaf` is good, if it is good at `now`. The intermediates may come in any order.
    ///
    /// The caller checks that the other end holds the leaf's key and, for a server, that it is for the right host.
    pub fn verify(
        &self,
        leaf: &Certificate,
        intermediates: &[CertificateDer],
        usage: Usage,
        now: i64,
    ) -> Result<i64, ChainError> {
        let intermediates = Self::new(intermediates)?.0;
        let mut search = Search {
            roots: &self.0,
            intermediates: &intermediates,
            usage,
            now,
            path: vec![leaf],
            signature_checks_left: MAX_SIGNATURE_CHECKS,
            name_comparisons_left: MAX_NAME_COMPARISONS,
        };
        search.check_alone(leaf)?;
        if self.contains(leaf) {
            return Ok(leaf.not_after);
        }
        search.extend()
    }
}

/// A depth-first search for a path. Each step spends a signature check, which bounds the depth too.
struct Search<'a> {
    roots: &'a [Certificate],
    intermediates: &'a [Certificate],
    usage: Usage,
    now: i64,
    /// From the leaf upwards, each signed by the next.
    path: Vec<&'a Certificate>,
    signature_checks_left: usize,
    name_comparisons_left: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    Intermediate,
}

impl<'a> Search<'a> {
    /// Tries each issuer of the path's last certificate, and gives the last valid second of the first whole path.
    fn extend(&mut self) -> Result<i64, ChainError> {
        let child = *self.path.last().expect("a path begins with its leaf");
        let signed = Signed::parse(&child.der).ok_or(Malformed::Encoding)?;
        let roots = self.roots.iter().map(|root| (root, Place::Root));
        let intermediates = self.intermediates.iter().map(|intermediate| (intermediate, Place::Intermediate));
        let mut refusal = ChainError::UnknownAuthority;
        for (issuer, place) in roots.chain(intermediates) {
            if issuer.subject != child.issuer || self.has_visited(issuer) {
                continue;
            }
            if !signed.has_known_algorithm() {
                return Err(ChainError::WeakSignature);
            }
            self.signature_checks_left = self.signature_checks_left.checked_sub(1).ok_or(ChainError::TooCostly)?;
            if !PublicKey::parse(&issuer.public_key).is_some_and(|key| signed.is_by(&key)) {
                continue;
            }
            match self.step_to(issuer, place) {
                Ok(until) => return Ok(until),
                Err(ChainError::TooCostly) => return Err(ChainError::TooCostly),
                Err(ChainError::UnknownAuthority) => {}
                Err(particular) => refusal = particular,
            }
        }
        Err(refusal)
    }

    /// `issuer` has signed the path's last certificate.
    fn step_to(&mut self, issuer: &'a Certificate, place: Place) -> Result<i64, ChainError> {
        self.check_alone(issuer)?;
        let is_authority = issuer.role == Role::Authority || (issuer.role == Role::Unstated && place == Place::Root);
        if !is_authority || issuer.forbids_signing {
            return Err(ChainError::IssuerIsNoAuthority);
        }
        let intermediates_below = self.path.len() - 1;
        if issuer.max_path_length.is_some_and(|most| intermediates_below > most as usize) {
            return Err(ChainError::PathTooLong);
        }
        self.path.push(issuer);
        let outcome = match place {
            Place::Root => self.check_whole_path(),
            Place::Intermediate => self.extend(),
        };
        self.path.pop();
        outcome
    }

    /// Authorities that have signed each other make loops, in which one returns under another issuer.
    fn has_visited(&self, candidate: &Certificate) -> bool {
        self.path.iter().any(|visited| {
            visited.subject == candidate.subject
                && visited.public_key == candidate.public_key
                && visited.names == candidate.names
        })
    }

    /// What holds for every certificate of a path, the root too.
    fn check_alone(&self, certificate: &Certificate) -> Result<(), ChainError> {
        if certificate.has_unknown_critical_extension {
            Err(ChainError::UnknownCriticalExtension)
        } else if self.now < certificate.not_before {
            Err(ChainError::NotYetValid { not_before: certificate.not_before })
        } else if self.now > certificate.not_after {
            Err(ChainError::Expired { not_after: certificate.not_after })
        } else if !certificate.allows(self.usage) {
            Err(ChainError::WrongUsage)
        } else {
            Ok(())
        }
    }

    /// Left until the path reaches a root, so that a stranger's certificates cannot cause this work.
    fn check_whole_path(&mut self) -> Result<i64, ChainError> {
        for (height, authority) in self.path.iter().enumerate() {
            let Some(constraints) = &authority.name_constraints else { continue };
            for below in &self.path[..height] {
                let left = self.name_comparisons_left.checked_sub(constraints.cost(&below.names));
                self.name_comparisons_left = left.ok_or(ChainError::TooCostly)?;
                if !constraints.allow(&below.names) {
                    return Err(ChainError::NameNotAllowed);
                }
            }
        }
        if !policies::are_satisfied(&self.path) {
            return Err(ChainError::PolicyNotSatisfied);
        }
        Ok(self
            .path
            .iter()
            .map(|certificate| certificate.not_after)
            .min()
            .expect("a path begins with its leaf"))
    }
}
