use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, NameConstraints, SigningKey, date_time_ymd,
};

use super::*;

type Change = fn(&mut CertificateParams);

struct Made {
    der: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

const PLAIN: Change = |_| {};
const AUTHORITY: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);

fn make(name: &str, parent: Option<&Made>, changes: &[Change]) -> Made {
    let (mut params, key) = (CertificateParams::new(["a.test".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    changes.iter().for_each(|change| change(&mut params));
    let certificate = parent.map_or_else(|| params.self_signed(&key), |parent| params.signed_by(&key, &parent.issuer));
    Made { der: certificate.unwrap().der().clone(), issuer: Issuer::new(params, key) }
}

/// Without the version and the extensions, and signed again.
fn as_version_1(made: &mut Made, parent: &Made) {
    let split = |der: &[u8]| yasna::parse_der(der, |all| all.collect_sequence_of(|item| item.read_der())).unwrap();
    let join = |items: &[Vec<u8>]| {
        yasna::construct_der(|all| all.write_sequence(|list| items.iter().for_each(|item| list.next().write_der(item))))
    };
    let mut parts = split(&made.der);
    parts[0] = join(&split(&parts[0])[1..7]);
    let signature = parent.issuer.key().sign(&parts[0]).unwrap();
    parts[2] = yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    made.der = join(&parts).into();
}

fn holds(root: &Made, chain: &[&Made]) -> bool {
    let chain: Vec<_> = chain.iter().map(|made| made.der.clone()).collect();
    Authorities(vec![root.der.clone()]).vouch_for(&chain, now()).is_ok()
}

#[test]
fn each_certificate_of_a_path_must_be_fit_for_its_place() {
    let expired: Change = |params| params.not_after = date_time_ymd(2001, 1, 1);
    let early: Change = |params| params.not_before = date_time_ymd(3001, 1, 1);
    let for_servers: Change = |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let strange: Change = |params| {
        params.custom_extensions.push(CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]));
        params.custom_extensions[0].set_criticality(true);
    };
    let no_authority: Change = |params| params.is_ca = IsCa::ExplicitNoCa;
    let unmarked: Change = |params| params.is_ca = IsCa::NoCa;
    let cannot_sign: Change = |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    let last: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let elsewhere: Change = |params| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("b.test".into())];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    };
    // Whether the path holds with the change made to its root, its intermediate and its leaf.
    for (name, change, expected) in [
        ("plain", PLAIN, [true; 3]),
        ("authority", AUTHORITY, [true; 3]),
        ("expired", expired, [false; 3]),
        ("early", early, [false; 3]),
        ("for servers", for_servers, [false; 3]),
        ("strange", strange, [false; 3]),
        ("no authority", no_authority, [false, false, true]),
        ("unmarked", unmarked, [false, false, true]),
        ("cannot sign", cannot_sign, [false, false, true]),
        ("last", last, [false, true, true]),
        ("elsewhere", elsewhere, [false, false, true]),
    ] {
        let outcomes = [0, 1, 2].map(|place| {
            let at = |here| if here == place { change } else { PLAIN };
            let root = make("root", None, &[AUTHORITY, at(0)]);
            let middle = make("middle", Some(&root), &[AUTHORITY, at(1)]);
            holds(&root, &[&make("leaf", Some(&middle), &[at(2)]), &middle])
        });
        assert_eq!(outcomes, expected, "{name}");
    }
}

#[test]
fn version_1_can_be_a_client_but_cannot_issue() {
    let (root, namesake) = (make("root", None, &[AUTHORITY]), make("root", None, &[AUTHORITY]));
    let mut old = make("old", Some(&root), &[]);
    as_version_1(&mut old, &root);
    assert!(holds(&root, &[&old]) && !holds(&namesake, &[&old]) && !holds(&namesake, &[&old, &root]));
    assert!(!holds(&root, &[&make("admin", Some(&old), &[]), &old]));
    assert_eq!(subject(&old.der).unwrap().name, "old");
}

#[test]
fn a_subject_may_have_a_uid() {
    let made = make(
        "ann",
        None,
        &[|params| {
            params.distinguished_name.push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), "id-1");
        }],
    );
    assert_eq!(subject(&made.der).unwrap().uid, "id-1");
}
