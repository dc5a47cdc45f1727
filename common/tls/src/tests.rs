//! Tests of the rules that depend on the time or on the host, and of the bounds on work. The other rules are in the
//! tests of real processes, which can ask etcd and kube-apiserver for their verdicts too.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, DnValue, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, date_time_ymd,
};
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection, version};

use crate::chain::MAX_SIGNATURE_CHECKS;
use crate::*;

/// In 2033.
const NOW: i64 = 2_000_000_000;

type Change = fn(&mut CertificateParams);

const PLAIN: Change = |_| {};
const AUTHORITY: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);

/// A certificate with its key, which can issue others.
struct Issued {
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

impl Issued {
    fn key(&self) -> PrivateKeyDer<'static> {
        self.issuer.key().serialize_der().try_into().unwrap()
    }
}

/// Makes a certificate for `a.test` with this common name. Without a `parent` it is self-signed.
fn issue(name: &str, parent: Option<&Issued>, changes: &[Change]) -> Issued {
    let mut params = CertificateParams::new(["a.test".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    for change in changes {
        change(&mut params);
    }
    let key = KeyPair::generate().unwrap();
    let certificate = match parent {
        Some(parent) => params.signed_by(&key, &parent.issuer),
        None => params.self_signed(&key),
    };
    Issued { der: certificate.unwrap().der().clone(), issuer: Issuer::new(params, key) }
}

fn verify_chain(root: &Issued, leaf: &Issued, intermediates: &[&Issued]) -> Result<i64, ChainError> {
    let intermediates: Vec<_> = intermediates.iter().map(|issued| issued.der.clone()).collect();
    Authorities::new(&[&root.der])?.verify(&Certificate::parse(&leaf.der)?, &intermediates, Usage::Client, NOW)
}

#[test]
fn each_certificate_of_a_path_must_be_fit_for_its_place() {
    let expired: Change = |params| params.not_after = date_time_ymd(2001, 1, 1);
    let early: Change = |params| params.not_before = date_time_ymd(3001, 1, 1);
    let for_servers: Change = |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let for_anything: Change = |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::Any];
    let unknown_critical: Change = |params| {
        params.custom_extensions.push(CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]));
        params.custom_extensions[0].set_criticality(true);
    };
    let repeated: Change =
        |params| params.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]); 2];
    let damaged_constraints: Change = |params| {
        let excluded_but_no_list = vec![0x30, 4, 0xa1, 2, 5, 0];
        params
            .custom_extensions
            .push(CustomExtension::from_oid_content(&[2, 5, 29, 30], excluded_but_no_list));
    };
    let no_authority: Change = |params| params.is_ca = IsCa::ExplicitNoCa;
    let unmarked: Change = |params| params.is_ca = IsCa::NoCa;
    let cannot_sign: Change = |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    let no_intermediates: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let other_names_only: Change = |params| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("b.test".into())];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    };
    // Whether the path holds with the change made to its root, its intermediate and its leaf.
    for (name, change, expected) in [
        ("plain", PLAIN, [true; 3]),
        ("authority", AUTHORITY, [true; 3]),
        ("for anything", for_anything, [true; 3]),
        ("expired", expired, [false; 3]),
        ("early", early, [false; 3]),
        ("for servers", for_servers, [false; 3]),
        ("strange", unknown_critical, [false; 3]),
        ("repeated", repeated, [false; 3]),
        ("damaged constraints", damaged_constraints, [false; 3]),
        ("no authority", no_authority, [false, false, true]),
        ("unmarked", unmarked, [false, false, true]),
        ("cannot sign", cannot_sign, [false, false, true]),
        ("last", no_intermediates, [false, true, true]),
        ("elsewhere", other_names_only, [false, false, true]),
    ] {
        let outcomes = [0, 1, 2].map(|changed_position| {
            let change_at = |position| if position == changed_position { change } else { PLAIN };
            let root = issue("root", None, &[AUTHORITY, change_at(0)]);
            let middle = issue("middle", Some(&root), &[AUTHORITY, change_at(1)]);
            verify_chain(&root, &issue("leaf", Some(&middle), &[change_at(2)]), &[&middle]).is_ok()
        });
        assert_eq!(outcomes, expected, "{name}");
    }
}

#[test]
fn a_chain_is_good_until_its_first_certificate_expires() {
    let root = issue("root", None, &[AUTHORITY]);
    let middle = issue("middle", Some(&root), &[AUTHORITY, |params| params.not_after = date_time_ymd(2040, 1, 1)]);
    let leaf = issue("leaf", Some(&middle), &[]);
    assert_eq!(verify_chain(&root, &leaf, &[&root, &middle]), Ok(date_time_ymd(2040, 1, 1).unix_timestamp()));
    assert_eq!(verify_chain(&root, &leaf, &[]), Err(ChainError::UnknownAuthority));
}

#[test]
fn an_authority_is_known_by_its_key_and_not_by_its_name() {
    let root = issue("root", None, &[AUTHORITY]);
    let namesake = issue("root", None, &[AUTHORITY]);
    let leaf = issue("leaf", Some(&namesake), &[]);
    assert_eq!(verify_chain(&root, &leaf, &[&namesake]), Err(ChainError::UnknownAuthority));
    assert_eq!(verify_chain(&root, &namesake, &[]), Err(ChainError::UnknownAuthority));
}

#[test]
fn no_changed_byte_of_a_certificate_passes() {
    let root = issue("root", None, &[AUTHORITY]);
    let mut leaf = issue("leaf", Some(&root), &[]);
    let original = leaf.der.to_vec();
    // The first byte is the envelope's tag, which no signature covers and which says nothing.
    for index in 1..original.len() {
        let mut changed = original.clone();
        changed[index] ^= 1;
        leaf.der = changed.into();
        assert!(verify_chain(&root, &leaf, &[]).is_err(), "byte {index}");
    }
}

#[test]
fn signature_checks_are_bounded() {
    let root = issue("root", None, &[AUTHORITY]);
    let middle = issue("middle", Some(&root), &[AUTHORITY]);
    let leaf = issue("leaf", Some(&middle), &[]);
    let namesake = issue("middle", Some(&root), &[AUTHORITY]);
    let after_namesakes = |count| verify_chain(&root, &leaf, &[vec![&namesake; count], vec![&middle]].concat());
    assert!(after_namesakes(MAX_SIGNATURE_CHECKS - 2).is_ok());
    assert_eq!(after_namesakes(MAX_SIGNATURE_CHECKS - 1), Err(ChainError::TooCostly));
}

#[test]
fn name_comparisons_are_bounded() {
    let many_constraints: Change = |params| {
        let excluded_subtrees = (0..501).map(|number| GeneralSubtree::DnsName(format!("{number}.b.test"))).collect();
        params.name_constraints = Some(NameConstraints { permitted_subtrees: Vec::new(), excluded_subtrees });
    };
    let many_names: Change = |params| params.subject_alt_names = vec![params.subject_alt_names[0].clone(); 500];
    let root = issue("root", None, &[AUTHORITY, many_constraints]);
    assert!(verify_chain(&root, &issue("leaf", Some(&root), &[]), &[]).is_ok());
    assert_eq!(verify_chain(&root, &issue("leaf", Some(&root), &[many_names]), &[]), Err(ChainError::TooCostly));
}

#[test]
fn a_certificate_is_for_the_hosts_that_it_lists() {
    let names = ["Exact.test", "*.svc", "*.deep.test", "pre*.test", "a.*.test", "*", "10.0.0.1", "::1"];
    let mut params = CertificateParams::new(names.map(str::to_owned)).unwrap();
    params.distinguished_name.push(DnType::CommonName, "common.test");
    let certificate = Certificate::parse(params.self_signed(&KeyPair::generate().unwrap()).unwrap().der()).unwrap();
    for host in ["exact.TEST", "exact.test.", "hook.svc", "a.deep.test", "10.0.0.1", "::ffff:10.0.0.1", "[::1]"] {
        assert!(certificate.matches_host(host), "{host}");
    }
    for host in ["common.test", "svc", ".svc", "a.b.svc", "deep.test", "prefix.test", "a.b.test", "10.0.0.2", ""] {
        assert!(!certificate.matches_host(host), "{host}");
    }
}

#[test]
fn a_common_name_may_be_in_an_old_string_type() {
    let teletex: Change = |params| {
        params
            .distinguished_name
            .push(DnType::CommonName, DnValue::TeletexString("ann".try_into().unwrap()));
    };
    let wide: Change = |params| {
        params
            .distinguished_name
            .push(DnType::CommonName, DnValue::BmpString("ann".try_into().unwrap()))
    };
    for change in [teletex, wide] {
        assert_eq!(Certificate::parse(&issue("", None, &[change]).der).unwrap().common_name(), Some("ann"));
    }
}

#[test]
fn a_server_that_is_itself_trusted_serves_its_own_names_until_it_expires() {
    let good = issue("hook", None, &[AUTHORITY]);
    let expired = issue("hook", None, &[AUTHORITY, |params| params.not_after = date_time_ymd(2001, 1, 1)]);
    let for_clients =
        issue("hook", None, &[|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]]);
    let stranger = issue("hook", None, &[AUTHORITY]);
    let authorities = Authorities::new(&[&good.der, &expired.der, &for_clients.der]).unwrap();
    let verifier = ServerVerifier::Given(Arc::new(authorities));
    let accepts = |issued: &Issued, name: &'static str| {
        verifier
            .verify_server_cert(&issued.der, &[], &name.try_into().unwrap(), &[], UnixTime::now())
            .is_ok()
    };
    assert!(accepts(&good, "a.test"));
    assert!(!accepts(&good, "other.test"));
    for issued in [&expired, &for_clients, &stranger] {
        assert!(!accepts(issued, "a.test"));
    }
}

/// Runs a handshake in memory, to its end or to the first error of either side.
fn run_handshake(mut sender: Connection, mut receiver: Connection) -> Result<(), rustls::Error> {
    while sender.is_handshaking() || receiver.is_handshaking() {
        let mut bytes = Vec::new();
        while sender.wants_write() {
            sender.write_tls(&mut bytes).unwrap();
        }
        let mut unread = bytes.as_slice();
        while !unread.is_empty() {
            receiver.read_tls(&mut unread).unwrap();
            receiver.process_new_packets()?;
        }
        std::mem::swap(&mut sender, &mut receiver);
    }
    Ok(())
}

#[test]
fn each_end_must_hold_the_key_of_its_certificate() {
    let root = issue("root", None, &[AUTHORITY]);
    let leaf = issue("leaf", Some(&root), &[]);
    assert!(matches!(identity(vec![leaf.der.clone()], root.key()), Err(IdentityError::KeyMismatch)));
    let authorities = Arc::new(Authorities::new(&[&root.der]).unwrap());
    let with_key_of = |holder: &Issued| {
        CertifiedKey::new(vec![leaf.der.clone()], provider().key_provider.load_private_key(holder.key()).unwrap())
    };
    for version in [&version::TLS12, &version::TLS13] {
        let outcome = |client_key: &Issued, server_key: &Issued| {
            let verifier = Arc::new(ServerVerifier::Given(authorities.clone()));
            let client = client_config_with(verifier, Some(with_key_of(client_key)));
            let server = ServerConfig::builder_with_provider(provider())
                .with_protocol_versions(&[version])
                .unwrap()
                .with_client_cert_verifier(Arc::new(ClientVerifier::requiring(authorities.clone())))
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(with_key_of(server_key))));
            let client = ClientConnection::new(Arc::new(client), "a.test".try_into().unwrap()).unwrap();
            run_handshake(client.into(), ServerConnection::new(Arc::new(server)).unwrap().into())
        };
        let bad_signature = Err(rustls::CertificateError::BadSignature.into());
        assert_eq!(outcome(&leaf, &leaf), Ok(()));
        assert_eq!(outcome(&root, &leaf), bad_signature);
        assert_eq!(outcome(&leaf, &root), bad_signature);
    }
}
