//! Issues certificates, and decides whether one on disk can still be used.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{GeneralName, Pem, X509Certificate};

use super::files::{read_if_present, write_private};
use super::groups::with_groups;
use super::{Error, Identity, Problem, create_key, generate_key};

const AUTHORITY_LIFETIME: Duration = Duration::days(3650);
const CERTIFICATE_LIFETIME: Duration = Duration::days(365);
/// A certificate with less time left than this is issued again.
const RENEW_WITHIN: Duration = Duration::days(90);
/// Certificates start this far in the past, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::hours(1);

/// A certificate authority in a directory. The certificates that it issues are kept in the same directory.
///
/// To renew, open the authority and ask for its certificates again: any that will soon expire is issued anew.
pub struct Authority {
    directory: PathBuf,
    cert_path: PathBuf,
    cert_pem: String,
    issuer: Issuer<'static, KeyPair>,
}

/// Whom a certificate is for.
#[derive(PartialEq)]
struct Subject {
    common_name: String,
    groups: BTreeSet<String>,
    /// A server's DNS names and IP addresses. A client has none.
    hosts: BTreeSet<String>,
}

/// A new certificate and its key, not yet saved.
struct Issued {
    cert_pem: String,
    key_pem: String,
}

impl Authority {
    /// Opens the authority in `STEM.crt` and `STEM.key`, or creates it and `directory`.
    pub fn open(directory: &Path, stem: &str, common_name: &str) -> Result<Self, Error> {
        let cert_path = directory.join(format!("{stem}.crt"));
        let key_path = directory.join(format!("{stem}.key"));
        let saved_cert = read_if_present(&cert_path)?;
        let key = match read_if_present(&key_path)? {
            Some(pem) => KeyPair::from_pem(&pem).map_err(|error| Error::new(&key_path, error))?,
            None if saved_cert.is_some() => return Err(Error::new(&key_path, Problem::MissingKey)),
            None => create_key(&key_path)?,
        };

        let cert_pem = match saved_cert {
            Some(pem) if is_fresh_authority(&pem, &key, stem).map_err(|problem| Error::new(&cert_path, problem))? => {
                pem
            }
            // A renewal keeps the key, so that the certificates issued so far stay valid.
            _ => {
                let pem = self_sign(common_name, &key).map_err(|error| Error::new(&cert_path, error))?;
                write_private(&cert_path, &pem)?;
                pem
            }
        };
        let issuer = Issuer::from_ca_cert_pem(&cert_pem, key).map_err(|error| Error::new(&cert_path, error))?;
        Ok(Self { directory: directory.to_owned(), cert_path, cert_pem, issuer })
    }

    /// The file of the authority's own certificate, which is what its users must trust.
    pub fn cert_path(&self) -> &Path {
        &self.cert_path
    }

    /// The content of [`Self::cert_path`].
    pub fn cert_pem(&self) -> &str {
        &self.cert_pem
    }

    /// Ensures that `STEM.crt` and `STEM.key` are valid for a server at these DNS names and IP addresses.
    pub fn server(&self, stem: &str, hosts: &[&str]) -> Result<Identity, Error> {
        let hosts = hosts.iter().map(|host| canonical_host(host)).collect();
        self.reuse_or_issue(stem, &Subject { common_name: stem.to_owned(), groups: BTreeSet::new(), hosts })
    }

    /// Ensures that `STEM.crt` and `STEM.key` are valid for the user `name`, who is in `groups`.
    pub fn client(&self, stem: &str, name: &str, groups: &[&str]) -> Result<Identity, Error> {
        let groups = groups.iter().map(|&group| group.to_owned()).collect();
        self.reuse_or_issue(stem, &Subject { common_name: name.to_owned(), groups, hosts: BTreeSet::new() })
    }

    fn reuse_or_issue(&self, stem: &str, subject: &Subject) -> Result<Identity, Error> {
        let cert_path = self.directory.join(format!("{stem}.crt"));
        let key_path = self.directory.join(format!("{stem}.key"));
        if cert_path == self.cert_path {
            return Err(Error::new(&cert_path, Problem::AuthorityFile));
        }
        if let (Some(cert_pem), Some(key_pem)) = (read_if_present(&cert_path)?, read_if_present(&key_path)?)
            && self.can_reuse(&cert_pem, &key_pem, subject)
        {
            return Ok(Identity { cert_path, key_path, cert_pem, key_pem });
        }

        let Issued { cert_pem, key_pem } =
            self.issue(subject, CERTIFICATE_LIFETIME).map_err(|problem| Error::new(&cert_path, problem))?;
        write_private(&key_path, &key_pem)?;
        write_private(&cert_path, &cert_pem)?;
        Ok(Identity { cert_path, key_path, cert_pem, key_pem })
    }

    /// Whether a saved certificate matches its key, is far from expiry, comes from this authority and is for `subject`.
    fn can_reuse(&self, cert_pem: &str, key_pem: &str, subject: &Subject) -> bool {
        let Ok(key) = KeyPair::from_pem(key_pem) else { return false };
        let is_usable = |cert: &X509Certificate| {
            matches_key(cert, &key) && !needs_renewal(cert) && self.has_issued(cert) && Subject::of(cert) == *subject
        };
        inspect(cert_pem, is_usable) == Some(true)
    }

    fn issue(&self, subject: &Subject, lifetime: Duration) -> Result<Issued, Problem> {
        let mut params = common_params(&subject.common_name, lifetime);
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(subject.hosts.clone()))?.subject_alt_names;
        params.extended_key_usages = if subject.hosts.is_empty() {
            vec![ExtendedKeyUsagePurpose::ClientAuth]
        } else {
            vec![ExtendedKeyUsagePurpose::ServerAuth]
        };
        params.use_authority_key_identifier_extension = true;

        let key = generate_key()?;
        // rcgen can write only one group, so `with_groups` adds the groups to a draft and signs that again.
        let draft = params.signed_by(&key, &self.issuer)?;
        let cert_pem = with_groups(draft.der(), &subject.groups, self.issuer.key())?;
        Ok(Issued { cert_pem, key_pem: key.serialize_pem() })
    }

    fn has_issued(&self, cert: &X509Certificate) -> bool {
        let is_issuer = |authority: &X509Certificate| {
            cert.issuer() == authority.subject() && cert.verify_signature(Some(authority.public_key())).is_ok()
        };
        inspect(&self.cert_pem, is_issuer) == Some(true)
    }
}

impl Subject {
    fn of(cert: &X509Certificate) -> Self {
        let subject = cert.subject();
        let alternative_names = cert.subject_alternative_name().ok().flatten();
        let alternative_names = alternative_names.iter().flat_map(|names| &names.value.general_names);
        Self {
            common_name: subject.iter_common_name().flat_map(|name| name.as_str()).collect(),
            groups: subject.iter_organization().flat_map(|group| group.as_str()).map(str::to_owned).collect(),
            hosts: alternative_names.filter_map(host_of).collect(),
        }
    }
}

/// Writes an IP address in its standard form, so that it can be compared with one from a certificate.
fn canonical_host(host: &str) -> String {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) => host.to_owned(),
    }
}

fn host_of(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
        GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
        _ => None,
    }
}

/// Whether an authority's saved certificate is far from expiry. One that is damaged or for another key is an error.
fn is_fresh_authority(cert_pem: &str, key: &KeyPair, stem: &str) -> Result<bool, Problem> {
    let outcome = inspect(cert_pem, |cert| {
        if !matches_key(cert, key) {
            return Err(Problem::WrongKey(stem.to_owned()));
        }
        Ok(!needs_renewal(cert))
    });
    outcome.ok_or(Problem::NoCertificate)?
}

/// Makes an authority's own certificate, in PEM.
fn self_sign(common_name: &str, key: &KeyPair) -> Result<String, rcgen::Error> {
    let mut params = common_params(common_name, AUTHORITY_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params.self_signed(key)?.pem())
}

/// What the certificates of authorities, servers and clients have in common.
fn common_params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - CLOCK_SKEW;
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

/// Calls `look` with the first certificate in `pem`, if there is one. A parsed certificate borrows from a buffer, so it
/// cannot be returned.
fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate) -> T) -> Option<T> {
    let block = Pem::iter_from_buffer(pem.as_bytes()).next()?.ok()?;
    Some(look(&block.parse_x509().ok()?))
}

fn matches_key(cert: &X509Certificate, key: &KeyPair) -> bool {
    cert.public_key().subject_public_key.data == key.der_bytes()
}

fn needs_renewal(cert: &X509Certificate) -> bool {
    cert.validity().time_to_expiration().is_none_or(|time_left| time_left <= RENEW_WITHIN)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_second_run_reuses_everything_and_files_are_private() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("pki");
        let run = || {
            let authority = Authority::open(&directory, "ca", "test").unwrap();
            let server = authority.server("server", &["localhost", "127.0.0.1", "0:0::1"]).unwrap();
            let admin = authority.client("admin", "admin", &["b", "a", "d", "c"]).unwrap();
            assert_eq!(Vec::from_iter(inspect(&admin.cert_pem, Subject::of).unwrap().groups), ["a", "b", "c", "d"]);
            let signing = fs::read_to_string(crate::pki::signing_key(&directory.join("sa.key")).unwrap()).unwrap();
            for key in [&signing, &server.key_pem, &admin.key_pem] {
                assert_eq!(KeyPair::from_pem(key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
            }
            [authority.cert_pem, server.cert_pem, admin.cert_pem, signing]
        };
        assert_eq!(run(), run());
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        let modes: Vec<_> = fs::read_dir(&directory).unwrap().map(|file| mode(&file.unwrap().path())).collect();
        assert_eq!((mode(&directory), modes), (0o700, vec![0o600; 7]));
    }

    #[test]
    fn a_certificate_is_issued_again_when_it_no_longer_fits() {
        let directory = tempfile::tempdir().unwrap();
        let authority = Authority::open(directory.path(), "ca", "test").unwrap();
        let first = authority.server("server", &["a"]).unwrap();
        let hosts = |identity: &Identity| inspect(&identity.cert_pem, Subject::of).unwrap().hosts.len();
        assert_eq!((hosts(&first), hosts(&authority.server("server", &["a", "b"]).unwrap())), (1, 2));

        let subject = inspect(&first.cert_pem, Subject::of).unwrap();
        let stranger = Authority::open(&directory.path().join("other"), "ca", "test").unwrap();
        let other_key = KeyPair::generate().unwrap().serialize_pem();
        for (why, Issued { cert_pem: cert, key_pem: key }) in [
            ("near expiry", authority.issue(&subject, Duration::days(2)).unwrap()),
            ("another authority's", stranger.issue(&subject, CERTIFICATE_LIFETIME).unwrap()),
            ("another key", Issued { cert_pem: first.cert_pem.clone(), key_pem: other_key }),
            ("damaged", Issued { cert_pem: "x".to_owned(), key_pem: first.key_pem.clone() }),
        ] {
            fs::write(&first.cert_path, &cert).unwrap();
            fs::write(&first.key_path, key).unwrap();
            assert_ne!(authority.server("server", &["a"]).unwrap().cert_pem, cert, "{why}");
        }
    }

    #[test]
    fn an_authority_that_lost_its_key_is_not_replaced() {
        let directory = tempfile::tempdir().unwrap();
        Authority::open(directory.path(), "ca", "test").unwrap();
        fs::remove_file(directory.path().join("ca.key")).unwrap();
        let error = Authority::open(directory.path(), "ca", "test").err().unwrap();
        assert!(error.to_string().contains("ca.key: is missing"), "{error}");
    }
}
