//! Issues certificates, and decides when one on disk is still good.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use time::{Duration, OffsetDateTime};
use x509_parser::prelude::{GeneralName, Pem, X509Certificate};

use crate::pki::files::{read_if_present, write_private};
use crate::pki::groups::with_groups;
use crate::pki::{Error, Identity, new_key};

const AUTHORITY_LIFE: Duration = Duration::days(3650);
const CERTIFICATE_LIFE: Duration = Duration::days(365);
/// A certificate with less time left than this is issued again.
const RENEW_WITHIN: Duration = Duration::days(90);
/// Certificates start in the past, for peers whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::hours(1);

/// A certificate authority in a directory. What it issues is kept beside it.
///
/// To renew, open it and ask for its certificates again: whatever nears its end is issued anew.
pub struct Authority {
    directory: PathBuf,
    cert_path: PathBuf,
    cert_pem: String,
    issuer: Issuer<'static, KeyPair>,
}

/// Whom a certificate is for.
#[derive(PartialEq)]
struct Subject {
    name: String,
    groups: BTreeSet<String>,
    /// Empty for a client.
    hosts: BTreeSet<String>,
}

impl Authority {
    /// Opens the authority in `FILE.crt` and `FILE.key`, or creates it and `directory`. `name` is its common name.
    pub fn open(directory: &Path, file: &str, name: &str) -> Result<Self, Error> {
        let [cert_path, key_path] = ["crt", "key"].map(|end| directory.join(format!("{file}.{end}")));
        let saved = read_if_present(&cert_path)?;
        let key = match read_if_present(&key_path)? {
            Some(pem) => KeyPair::from_pem(&pem).map_err(|error| Error::new(&key_path, error))?,
            None if saved.is_some() => {
                return Err(Error::new(&key_path, "is missing; restore it, or remove its certificate to start anew"));
            }
            None => {
                let key = new_key().map_err(|error| Error::new(&key_path, error))?;
                write_private(&key_path, &key.serialize_pem())?;
                key
            }
        };
        let facts = |pem| inspect(pem, |cert| (belongs_to(cert, &key), lasts(cert)));
        let cert_pem = match saved.as_deref().map(|pem| (pem, facts(pem))) {
            Some((_, None)) => return Err(Error::new(&cert_path, "holds no PEM certificate")),
            Some((_, Some((false, _)))) => {
                return Err(Error::new(&cert_path, format!("does not belong to {file}.key")));
            }
            Some((pem, Some((true, true)))) => pem.to_owned(),
            // Signed again with the same key, so that what it issued stays valid.
            Some(_) | None => {
                let mut params = parameters(name, AUTHORITY_LIFE);
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                params.key_usages.push(KeyUsagePurpose::KeyCertSign);
                let pem = params.self_signed(&key).map_err(|error| Error::new(&cert_path, error))?.pem();
                write_private(&cert_path, &pem)?;
                pem
            }
        };
        let issuer = Issuer::from_ca_cert_pem(&cert_pem, key).map_err(|error| Error::new(&cert_path, error))?;
        Ok(Self { directory: directory.to_owned(), cert_path, cert_pem, issuer })
    }

    pub fn cert_path(&self) -> &Path {
        &self.cert_path
    }

    pub fn cert_pem(&self) -> &str {
        &self.cert_pem
    }

    /// The certificate in `FILE.crt` and `FILE.key` for a server at these DNS names and IP addresses.
    pub fn server(&self, file: &str, hosts: &[&str]) -> Result<Identity, Error> {
        let canonical = |host: &&str| host.parse::<IpAddr>().map_or_else(|_| (*host).to_owned(), |ip| ip.to_string());
        let hosts = hosts.iter().map(canonical).collect();
        self.keep(file, &Subject { name: file.to_owned(), groups: BTreeSet::new(), hosts })
    }

    /// The certificate in `FILE.crt` and `FILE.key` for the user `name`, who is in `groups`.
    pub fn client(&self, file: &str, name: &str, groups: &[&str]) -> Result<Identity, Error> {
        let groups = groups.iter().map(|&group| group.to_owned()).collect();
        self.keep(file, &Subject { name: name.to_owned(), groups, hosts: BTreeSet::new() })
    }

    /// Reuses the saved pair if it is ours, whole, lasting and for `subject`. Otherwise issues one.
    fn keep(&self, file: &str, subject: &Subject) -> Result<Identity, Error> {
        let [cert_path, key_path] = ["crt", "key"].map(|end| self.directory.join(format!("{file}.{end}")));
        if cert_path == self.cert_path {
            return Err(Error::new(&cert_path, "is the authority's own certificate"));
        }
        if let (Some(cert_pem), Some(key_pem)) = (read_if_present(&cert_path)?, read_if_present(&key_path)?)
            && let Ok(key) = KeyPair::from_pem(&key_pem)
            && inspect(&cert_pem, |cert| {
                belongs_to(cert, &key) && lasts(cert) && self.issued(cert) && Subject::of(cert) == *subject
            }) == Some(true)
        {
            return Ok(Identity { cert_path, key_path, cert_pem, key_pem });
        }
        let (cert_pem, key_pem) = self.issue(subject, CERTIFICATE_LIFE).map_err(|why| Error::new(&cert_path, why))?;
        write_private(&key_path, &key_pem)?;
        write_private(&cert_path, &cert_pem)?;
        Ok(Identity { cert_path, key_path, cert_pem, key_pem })
    }

    fn issue(&self, subject: &Subject, life: Duration) -> Result<(String, String), Box<dyn std::error::Error>> {
        let mut params = parameters(&subject.name, life);
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(subject.hosts.clone()))?.subject_alt_names;
        params.extended_key_usages = vec![match subject.hosts.is_empty() {
            true => ExtendedKeyUsagePurpose::ClientAuth,
            false => ExtendedKeyUsagePurpose::ServerAuth,
        }];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let draft = params.signed_by(&key, &self.issuer)?;
        Ok((with_groups(draft.der(), &subject.groups, self.issuer.key())?, key.serialize_pem()))
    }

    fn issued(&self, cert: &X509Certificate) -> bool {
        let check = |ca: &X509Certificate| {
            cert.issuer() == ca.subject() && cert.verify_signature(Some(ca.public_key())).is_ok()
        };
        inspect(&self.cert_pem, check) == Some(true)
    }
}

impl Subject {
    fn of(cert: &X509Certificate) -> Self {
        let subject = cert.subject();
        let host = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
            GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
            _ => None,
        };
        let names = cert.subject_alternative_name().ok().flatten();
        Self {
            name: subject.iter_common_name().flat_map(|name| name.as_str()).collect(),
            groups: subject.iter_organization().flat_map(|group| group.as_str()).map(str::to_owned).collect(),
            hosts: names.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect(),
        }
    }
}

fn parameters(name: &str, life: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - CLOCK_SKEW;
    params.not_after = OffsetDateTime::now_utc() + life;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

/// Looks at the first certificate in `pem`, if there is one.
fn inspect<T>(pem: &str, look: impl FnOnce(&X509Certificate) -> T) -> Option<T> {
    let pem = Pem::iter_from_buffer(pem.as_bytes()).next()?.ok()?;
    Some(look(&pem.parse_x509().ok()?))
}

fn belongs_to(cert: &X509Certificate, key: &KeyPair) -> bool {
    cert.public_key().subject_public_key.data == key.der_bytes()
}

fn lasts(cert: &X509Certificate) -> bool {
    cert.validity().time_to_expiration().is_some_and(|left| left > RENEW_WITHIN)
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
        for (why, (cert, key)) in [
            ("near expiry", authority.issue(&subject, Duration::days(2)).unwrap()),
            ("another authority's", stranger.issue(&subject, CERTIFICATE_LIFE).unwrap()),
            ("another key", (first.cert_pem.clone(), KeyPair::generate().unwrap().serialize_pem())),
            ("damaged", ("x".to_owned(), first.key_pem.clone())),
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
