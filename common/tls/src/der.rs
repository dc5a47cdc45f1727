//! The little of DER that is read here without x509-parser's own structures.

use x509_parser::asn1_rs::{Any, FromDer, Tag};

/// Splits off the first element, which must have this tag. Returns its contents, and the bytes that follow it.
pub(crate) fn split_element(der: &[u8], tag: Tag) -> Option<(&[u8], &[u8])> {
    let (rest, element) = Any::from_der(der).ok()?;
    (element.tag() == tag).then_some((element.data, rest))
}

/// The contents of an element with this tag, which must be all that `der` holds.
pub(crate) fn sole_element(der: &[u8], tag: Tag) -> Option<&[u8]> {
    let (contents, rest) = split_element(der, tag)?;
    rest.is_empty().then_some(contents)
}

/// The bytes of a bit string, which must be all that `der` holds.
pub(crate) fn bit_string(der: &[u8]) -> Option<&[u8]> {
    // The first byte counts the unused bits, and keys and signatures have none.
    sole_element(der, Tag::BitString)?.strip_prefix(&[0])
}
