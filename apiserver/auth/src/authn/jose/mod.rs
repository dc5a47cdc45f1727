//! JSON Web Tokens in their compact form. Only signatures by RSA and ECDSA keys exist here: no `none`, no shared secret.

mod keys;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use keelson_model::ValueExt;
use serde_json::Value;

pub use keys::Signer;
pub(crate) use keys::{ALGORITHMS, PublicKey};

/// A token whose signature has not been checked.
pub(crate) struct Jwt<'a> {
    header: Value,
    pub claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let object = |part| serde_json::from_slice(&BASE64.decode(part).ok()?).ok().filter(Value::is_object);
        Some(Self {
            header: object(header)?,
            claims: object(claims)?,
            signed,
            signature: BASE64.decode(signature).ok()?,
        })
    }

    pub fn issuer(&self) -> &str {
        self.claims["iss"].text()
    }

    pub fn algorithm(&self) -> &str {
        self.header["alg"].text()
    }

    pub fn is_signed_by(&self, keys: &[PublicKey]) -> bool {
        let id = self.header["kid"].text();
        let mut named = keys.iter().filter(|key| id.is_empty() || key.id == id);
        // `crit` lists extensions that change what the signature means.
        self.header["crit"].is_null()
            && named.any(|key| key.verifies(self.algorithm(), self.signed.as_bytes(), &self.signature))
    }

    /// A claim that holds seconds since 1970.
    pub fn time(&self, claim: &str) -> Result<Option<i64>, String> {
        match &self.claims[claim] {
            Value::Null => Ok(None),
            value => value.as_f64().map(|seconds| Some(seconds as i64)).ok_or(format!("{claim} is not a number")),
        }
    }
}

/// A claim that holds nothing, a string or a list of strings.
pub(crate) fn strings(claim: &Value) -> Option<Vec<String>> {
    match claim {
        Value::Null => Some(Vec::new()),
        Value::String(one) => Some(vec![one.clone()]),
        claim => claim.as_array()?.iter().map(|item| item.as_str().map(str::to_owned)).collect(),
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
            assert!(Jwt::parse(token).unwrap().is_signed_by(&[PublicKey::from_jwk(&keys[0].jwk()).unwrap()]));
            assert!(!Jwt::parse(&token.replace(".e30.", ".eyB9.")).unwrap().is_signed_by(&keys));
        }
    }

    /// Half of the numbers on this curve are a byte shorter than their place in a token.
    #[test]
    fn tokens_are_signed_and_verified_on_p521() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
        let signer = Signer::from_pem(key.serialize_pem().as_bytes()).unwrap();
        let published = [PublicKey::from_jwk(&signer.public.jwk()).unwrap()];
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
        let good = |token: &str, keys: &[PublicKey]| Jwt::parse(token).is_some_and(|jwt| jwt.is_signed_by(keys));
        let token = signer.sign(&json!({"a": 1})).unwrap();
        assert!(good(&token, &keys) && !good(&token, &others));
        assert!(good(&token, &[PublicKey::from_jwk(&keys[0].jwk()).unwrap()]));

        let [header, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else {
            panic!("{token}")
        };
        let other = BASE64.encode(r#"{"a":2}"#);
        let none = BASE64.encode(r#"{"alg":"none"}"#);
        for parts in [&[header, &other, signature][..], &[&none, claims, ""], &[header, claims], &[&token, signature]] {
            assert!(!good(&parts.join("."), &keys), "{parts:?}");
        }
    }
}
