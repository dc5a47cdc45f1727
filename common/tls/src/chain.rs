//! Whether a chain of certificates leads to a trusted authority.

use rustls::DistinguishedName;
use rustls::pki_types::CertificateDer;

use crate::certificate::Role;
use crate::signature::{PublicKey, Signed};
use crate::{Certificate, Malformed, policies};

/// The most signatures that are checked for one chain. Certificates that sign each other would otherwise make very many
/// paths.
pub(crate) const MAX_SIGNATURE_CHECKS: usize = 100;
/// The most comparisons of a name with a name constraint for one chain.
const MAX_NAME_COMPARISONS: usize = 250_000;

/// The end of a connection that a certificate is presented for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// The certificate must allow `serverAuth`.
    Server,
    /// The certificate must allow `clientAuth`.
    Client,
}

/// Why a chain is refused. In each message, "it" is the leaf certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    /// The leaf or an intermediate cannot be parsed.
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The validity of some certificate on the path has ended.
    #[error("it or one of its authorities has expired")]
    Expired {
        /// The last second in which that certificate was valid, since 1970.
        not_after: i64,
    },
    /// The validity of some certificate on the path has not begun.
    #[error("it or one of its authorities is not yet valid")]
    NotYetValid {
        /// The first second in which that certificate will be valid, since 1970.
        not_before: i64,
    },
    /// Some certificate on the path has a restriction that cannot be enforced.
    #[error("it or one of its authorities has a critical extension that is not understood")]
    UnknownCriticalExtension,
    /// The extended key usages of some certificate on the path exclude the [`Usage`] that was asked for.
    #[error("it or one of its authorities is for another use")]
    WrongUsage,
    /// No path of valid signatures leads to a trusted certificate.
    #[error("no trusted authority has issued it")]
    UnknownAuthority,
    /// A signature on the path uses an algorithm that the provider does not verify.
    #[error("it or one of its authorities is signed by an algorithm that is weak or unknown, such as SHA-1")]
    WeakSignature,
    /// An issuer's basic constraints or key usages do not let it sign certificates.
    #[error("its issuer may not sign certificates")]
    IssuerIsNoAuthority,
    /// An issuer has more intermediates below it than its path length constraint allows.
    #[error("its chain is longer than one of its authorities allows")]
    PathTooLong,
    /// An alternative name is excluded, or is not permitted, by an authority above it.
    #[error("it is outside the name constraints of its authority")]
    NameNotAllowed,
    /// The path must have a certificate policy that is valid from end to end, and has none.
    #[error("it lacks a policy that its authority requires")]
    PolicyNotSatisfied,
    /// The search for a path reached its limit on signature checks or on name comparisons.
    #[error("its chain takes too much work to check")]
    TooCostly,
}

/// A bundle of trusted certificates.
#[derive(Debug, Default)]
pub struct Authorities(Vec<Certificate>);

impl Authorities {
    /// Parses certificates in DER. Fails if any of them cannot be read.
    pub fn new(bundle: &[impl AsRef<[u8]>]) -> Result<Self, Malformed> {
        bundle.iter().map(|der| Certificate::parse(der.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    /// Leaves out the certificates that cannot be read, as Go's clients do. That can only narrow what is trusted.
    pub fn skipping_malformed(bundle: &[impl AsRef<[u8]>]) -> Self {
        Self(bundle.iter().filter_map(|der| Certificate::parse(der.as_ref()).ok()).collect())
    }

    /// Whether nothing is trusted, so that every chain is refused.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the two bundles have a certificate in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|certificate| other.contains(certificate))
    }

    /// The trusted certificates in DER, in the bundle's order.
    pub fn certificates(&self) -> Vec<CertificateDer<'static>> {
        self.0.iter().map(|authority| authority.der.clone().into()).collect()
    }

    /// The authorities' names, which a server lists when it asks for a client's certificate.
    pub fn subjects(&self) -> Vec<DistinguishedName> {
        self.0.iter().map(|authority| authority.subject.clone().into()).collect()
    }

    fn contains(&self, certificate: &Certificate) -> bool {
        self.0.iter().any(|trusted| trusted.der == certificate.der)
    }

    /// Checks that a path leads from `leaf` to one of these authorities, and is valid at `now`. Returns the last second
    /// in which that path is valid. Times are in seconds since 1970, and the intermediates may come in any order.
    ///
    /// The caller checks that the other end holds the leaf's key and, for a server, that the leaf names the right host.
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
        search.check_certificate(leaf)?;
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
    /// The path so far, from the leaf upwards. Each certificate is signed by the next.
    path: Vec<&'a Certificate>,
    signature_checks_left: usize,
    name_comparisons_left: usize,
}

/// Where an issuer comes from: the trusted bundle, or the chain that the other end presented.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    Root,
    Intermediate,
}

impl<'a> Search<'a> {
    /// Tries each issuer of the path's last certificate, and gives the last valid second of the first whole path.
    fn extend(&mut self) -> Result<i64, ChainError> {
        let child = *self.path.last().expect("a path begins with its leaf");
        let signed = Signed::parse(&child.der).ok_or(Malformed::Encoding)?;
        let roots = self.roots.iter().map(|root| (root, Position::Root));
        let intermediates = self.intermediates.iter().map(|intermediate| (intermediate, Position::Intermediate));
        // If no issuer leads to a root, a specific reason is more useful than `UnknownAuthority`.
        let mut best_error = ChainError::UnknownAuthority;
        for (issuer, position) in roots.chain(intermediates) {
            if issuer.subject != child.issuer || self.has_visited(issuer) {
                continue;
            }
            if !signed.has_known_algorithm() {
                return Err(ChainError::WeakSignature);
            }
            self.signature_checks_left = self.signature_checks_left.checked_sub(1).ok_or(ChainError::TooCostly)?;
            if !PublicKey::parse(&issuer.public_key).is_some_and(|key| signed.is_signed_by(&key)) {
                continue;
            }
            match self.try_issuer(issuer, position) {
                Ok(not_after) => return Ok(not_after),
                Err(ChainError::TooCostly) => return Err(ChainError::TooCostly),
                Err(ChainError::UnknownAuthority) => {}
                Err(error) => best_error = error,
            }
        }
        Err(best_error)
    }

    /// Continues the search through `issuer`, which has signed the path's last certificate.
    fn try_issuer(&mut self, issuer: &'a Certificate, position: Position) -> Result<i64, ChainError> {
        self.check_certificate(issuer)?;
        let is_authority =
            issuer.role == Role::Authority || (issuer.role == Role::Unstated && position == Position::Root);
        if !is_authority || issuer.forbids_signing {
            return Err(ChainError::IssuerIsNoAuthority);
        }
        let intermediates_below = self.path.len() - 1;
        if issuer.max_path_length.is_some_and(|max_length| intermediates_below > max_length as usize) {
            return Err(ChainError::PathTooLong);
        }
        self.path.push(issuer);
        let outcome = match position {
            Position::Root => self.check_whole_path(),
            Position::Intermediate => self.extend(),
        };
        self.path.pop();
        outcome
    }

    /// Whether `candidate` is on the path already. Authorities that have signed each other make loops, in which the
    /// same authority comes back in a certificate from another issuer.
    fn has_visited(&self, candidate: &Certificate) -> bool {
        self.path.iter().any(|visited| {
            visited.subject == candidate.subject
                && visited.public_key == candidate.public_key
                && visited.names == candidate.names
        })
    }

    /// Checks what must hold for every certificate of a path, including the root.
    fn check_certificate(&self, certificate: &Certificate) -> Result<(), ChainError> {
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

    /// Checks name constraints and policies, and returns the path's last valid second. This waits until the path has
    /// reached a root, so that untrusted certificates cannot cause the work.
    fn check_whole_path(&mut self) -> Result<i64, ChainError> {
        for (height, authority) in self.path.iter().enumerate() {
            let Some(constraints) = &authority.name_constraints else { continue };
            for below in &self.path[..height] {
                let left = self.name_comparisons_left.checked_sub(constraints.cost(&below.names));
                self.name_comparisons_left = left.ok_or(ChainError::TooCostly)?;
                if !constraints.allows(&below.names) {
                    return Err(ChainError::NameNotAllowed);
                }
            }
        }
        if !policies::are_satisfied(&self.path) {
            return Err(ChainError::PolicyNotSatisfied);
        }
        let not_after = self.path.iter().map(|certificate| certificate.not_after).min();
        Ok(not_after.expect("a path begins with its leaf"))
    }
}
