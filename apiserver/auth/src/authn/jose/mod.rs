//! JSON Web Tokens in their compact form, `HEADER.CLAIMS.SIGNATURE`.
//!
//! Only signatures by RSA and ECDSA keys are implemented. A token that names the algorithm `none`, or a shared secret,
//! never verifies.

mod public_key;
mod signer;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use keelson_model::ValueExt;
use serde_json::Value;

pub use public_key::KeyError;
pub(super) use public_key::{ALGORITHMS, PublicKey};
pub use signer::Signer;

/// A token that has been decoded. Nothing in it can be trusted until [`Jwt::is_signed_by`] says so.
pub(super) struct Jwt<'a> {
    header: Value,
    pub claims: Value,
    /// The encoded header and claims, which is what the signature covers.
    signed_part: &'a str,
    signature: Vec<u8>,
}

/// The claim of this name should be a time.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not a number")]
pub(super) struct InvalidTime(&'static str);

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let (signed_part, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed_part.split_once('.')?;
        Some(Self {
            header: decode_object(header)?,
            claims: decode_object(claims)?,
            signed_part,
            signature: BASE64.decode(signature).ok()?,
        })
    }

    pub fn issuer(&self) -> &str {
        self.claims["iss"].text()
    }

    pub fn algorithm(&self) -> &str {
        self.header["alg"].text()
    }

    /// Whether one of `keys` made the signature. If the header has a key id, only the keys with that id are tried.
    pub fn is_signed_by(&self, keys: &[PublicKey]) -> bool {
        // `crit` lists extensions that change what the signature means, and none is implemented.
        if !self.header["crit"].is_null() {
            return false;
        }
        let key_id = self.header["kid"].text();
        keys.iter()
            .filter(|key| key_id.is_empty() || key.id == key_id)
            .any(|key| key.verifies(self.algorithm(), self.signed_part.as_bytes(), &self.signature))
    }

    /// Reads a claim that holds seconds since 1970, if it is present.
    pub fn time(&self, claim: &'static str) -> Result<Option<i64>, InvalidTime> {
        let value = &self.claims[claim];
        if value.is_null() {
            return Ok(None);
        }
        let seconds = value.as_f64().ok_or(InvalidTime(claim))?;
        Ok(Some(seconds as i64))
    }
}

fn decode_object(encoded: &str) -> Option<Value> {
    let json = BASE64.decode(encoded).ok()?;
    serde_json::from_slice(&json).ok().filter(Value::is_object)
}

/// Reads a value that may be absent, a string or a list of strings. Returns `None` for anything else.
pub(super) fn string_list(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(only) => Some(vec![only.clone()]),
        Value::Array(items) => items.iter().map(|item| item.as_str().map(str::to_owned)).collect(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rsa_signatures_from_another_library_verify() {
        let sample = include_str!("rsa-sample.txt");
        let keys = PublicKey::from_pem(sample.as_bytes()).unwrap();
        for token in sample.lines().rev().take(2) {
            assert!(Jwt::parse(token).unwrap().is_signed_by(&[PublicKey::from_jwk(&keys[0].to_jwk()).unwrap()]));
            assert!(!Jwt::parse(&token.replace(".e30.", ".eyB9.")).unwrap().is_signed_by(&keys));
        }
    }

    /// Half of the numbers on this curve are a byte shorter than their place in a token.
    #[test]
    fn tokens_are_signed_and_verified_on_p521() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
        let signer = Signer::from_pem(key.serialize_pem().as_bytes()).unwrap();
        let published = [PublicKey::from_jwk(&signer.public.to_jwk()).unwrap()];
        for number in 0..16 {
            let token = signer.sign(&json!({"a": number})).unwrap();
            let jwt = Jwt::parse(&token).unwrap();
            assert_eq!(jwt.algorithm(), "ES512");
            assert!(jwt.is_signed_by(&published));
        }
    }

    #[test]
    fn a_token_verifies_only_as_it_was_signed() {
        let [(signer, keys), (_, others)] =
            [&rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ECDSA_P256_SHA256].map(|kind| {
                let key = rcgen::KeyPair::generate_for(kind).unwrap();
                let public = PublicKey::from_pem(key.public_key_pem().as_bytes()).unwrap();
                (Signer::from_pem(key.serialize_pem().as_bytes()).unwrap(), public)
            });
        let verifies = |token: &str, keys: &[PublicKey]| Jwt::parse(token).is_some_and(|jwt| jwt.is_signed_by(keys));
        let token = signer.sign(&json!({"a": 1})).unwrap();
        assert!(verifies(&token, &keys) && !verifies(&token, &others));
        assert!(verifies(&token, &[PublicKey::from_jwk(&keys[0].to_jwk()).unwrap()]));

        let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else {
            panic!("{token}")
        };
        let other = BASE64.encode(r#"{"a":2}"#);
        let none = BASE64.encode(r#"{"alg":"none"}"#);
        for parts in [&[header, &other, signature][..], &[&none, claims, ""], &[header, claims], &[&token, signature]] {
            assert!(!verifies(&parts.join("."), &keys), "{parts:?}");
        }
    }
}
