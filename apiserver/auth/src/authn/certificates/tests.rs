use rcgen::{CertificateParams, DnType, KeyPair};

use super::*;

#[test]
fn a_subject_may_have_a_uid() {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), "id-1");
    let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
    assert_eq!(subject(certificate.der()).unwrap().uid, "id-1");
}
