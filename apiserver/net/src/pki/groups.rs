//! Puts groups into a certificate's subject. Each is an organization, of which rcgen can write only one.

use std::collections::BTreeSet;
use std::error::Error;

use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, SigningKey};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, construct_der};

const ORGANIZATION: [u64; 4] = [2, 5, 4, 10];
/// After the version, the serial number, the algorithm, the issuer and the validity.
const SUBJECT: usize = 5;

/// A `draft` from rcgen with `groups` added and signed again by its `issuer`, in PEM.
pub(crate) fn with_groups(draft: &[u8], groups: &BTreeSet<String>, issuer: &KeyPair) -> Result<String, Box<dyn Error>> {
    let mut certificate = split(draft)?;
    let mut content = split(&certificate[0])?;
    let mut subject: Vec<_> = groups.iter().map(|group| organization(group)).collect();
    subject.extend(split(&content[SUBJECT])?);
    content[SUBJECT] = join(&subject);
    certificate[0] = join(&content);
    let signature = issuer.sign(&certificate[0])?;
    certificate[2] = construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    Ok(pem::encode_config(&Pem::new("CERTIFICATE", join(&certificate)), config))
}

fn organization(name: &str) -> Vec<u8> {
    let attribute = join(&[
        construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(&ORGANIZATION))),
        construct_der(|writer| writer.write_utf8_string(name)),
    ]);
    construct_der(|writer| writer.write_set(|set| set.next().write_der(&attribute)))
}

fn split(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der()))
}

fn join(items: &[Vec<u8>]) -> Vec<u8> {
    construct_der(|writer| writer.write_sequence(|list| items.iter().for_each(|item| list.next().write_der(item))))
}
