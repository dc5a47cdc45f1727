//! Puts a user's groups into a certificate's subject.
//!
//! Kubernetes reads each group from an organization attribute, and rcgen can write only one of those. So rcgen makes a
//! draft with none, and this module edits the draft's DER and signs it again.

use std::collections::BTreeSet;

use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{KeyPair, SigningKey};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, construct_der};

use super::Problem;

const ORGANIZATION_OID: [u64; 4] = [2, 5, 4, 10];
/// The position in a certificate of the part that is signed, which RFC 5280 calls `tbsCertificate`.
const SIGNED_PART: usize = 0;
/// The position in a certificate of the signature, after the signed part and the algorithm.
const SIGNATURE: usize = 2;
/// The position in the signed part of the subject, after the version, serial number, algorithm, issuer and validity.
const SUBJECT: usize = 5;

/// Adds `groups` to a `draft` from rcgen, signs it again with the key of its `issuer`, and returns it in PEM.
pub(super) fn with_groups(draft: &[u8], groups: &BTreeSet<String>, issuer: &KeyPair) -> Result<String, Problem> {
    let mut certificate = decode_sequence(draft)?;
    let mut signed_part = decode_sequence(&certificate[SIGNED_PART])?;

    let mut subject: Vec<_> = groups.iter().map(|group| encode_organization(group)).collect();
    subject.extend(decode_sequence(&signed_part[SUBJECT])?);
    signed_part[SUBJECT] = encode_sequence(&subject);
    certificate[SIGNED_PART] = encode_sequence(&signed_part);

    let signature = issuer.sign(&certificate[SIGNED_PART])?;
    certificate[SIGNATURE] = construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));

    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    Ok(pem::encode_config(&Pem::new("CERTIFICATE", encode_sequence(&certificate)), config))
}

/// Encodes one element of a subject: a set whose only attribute is the organization `name`.
fn encode_organization(name: &str) -> Vec<u8> {
    let attribute = encode_sequence(&[
        construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(&ORGANIZATION_OID))),
        construct_der(|writer| writer.write_utf8_string(name)),
    ]);
    construct_der(|writer| writer.write_set(|set| set.next().write_der(&attribute)))
}

/// Splits a DER sequence into its items, each of which stays encoded.
fn decode_sequence(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der()))
}

fn encode_sequence(items: &[Vec<u8>]) -> Vec<u8> {
    construct_der(|writer| {
        writer.write_sequence(|sequence| {
            for item in items {
                sequence.next().write_der(item);
            }
        });
    })
}
