//! Keys that sign and verify tokens, from PEM and from JSON Web Keys.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use keelson_model::ValueExt;
use keelson_tls::provider;
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::{PemObject, SectionKind};
use rustls::sign::SigningKey;
use serde_json::{Value, json};
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::signature_value::EcdsaSigValue;
use x509_parser::{parse_x509_certificate, public_key};

use crate::authn::about;
use keelson_net::files::read;

/// Those that can be verified.
pub(crate) const ALGORITHMS: [&str; 9] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"];
const MIN_RSA_BYTES: usize = 2048 / 8;
const UNSUPPORTED: &str = "holds a key that is not RSA of at least 2048 bits, nor ECDSA on P-256, P-384 or P-521";

struct Curve {
    name: &'static str,
    algorithm: &'static str,
    /// Of a coordinate, and of either half of a signature.
    bytes: usize,
    verification: &'static signature::EcdsaVerificationAlgorithm,
}

static CURVES: [Curve; 3] = [
    Curve {
        name: "P-256",
        algorithm: "ES256",
        bytes: 32,
        verification: &signature::ECDSA_P256_SHA256_FIXED,
    },
    Curve {
        name: "P-384",
        algorithm: "ES384",
        bytes: 48,
        verification: &signature::ECDSA_P384_SHA384_FIXED,
    },
    Curve {
        name: "P-521",
        algorithm: "ES512",
        bytes: 66,
        verification: &signature::ECDSA_P521_SHA512_FIXED,
    },
];

#[derive(Clone)]
pub(crate) struct PublicKey {
    pub id: String,
    material: Material,
}

#[derive(Clone)]
enum Material {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    /// The point's two coordinates, after the byte that marks it as uncompressed.
    Ecdsa(&'static Curve, Vec<u8>),
}

impl PublicKey {
    /// One for each private key, public key and certificate in a file.
    pub fn from_pem(pem: &[u8]) -> Result<Vec<Self>, &'static str> {
        let mut keys = Vec::new();
        for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(&keelson_tls::normalize_pem(pem)) {
            match section.map_err(|_| "is damaged PEM")? {
                (SectionKind::PublicKey, der) => keys.push(Self::from_der(&der)?),
                (SectionKind::Certificate, der) => {
                    let (_, certificate) = parse_x509_certificate(&der).map_err(|_| "holds a damaged certificate")?;
                    keys.push(Self::from_der(certificate.public_key().raw)?);
                }
                (kind, der) => {
                    if let Some(private) = PrivateKeyDer::from_pem(kind, der) {
                        keys.push(load(private)?.1);
                    }
                }
            }
        }
        if keys.is_empty() {
            Err("holds no PEM key or certificate")
        } else {
            Ok(keys)
        }
    }

    /// The id is the one that kube-apiserver gives the same key.
    fn from_der(der: &[u8]) -> Result<Self, &'static str> {
        let (_, info) = SubjectPublicKeyInfo::from_der(der).map_err(|_| "holds a damaged public key")?;
        let curve = info.algorithm.parameters.as_ref().and_then(|parameters| parameters.as_oid().ok());
        let curve = [OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521]
            .iter()
            .position(|known| Some(known) == curve.as_ref());
        let material = match (info.parsed(), curve) {
            (Ok(public_key::PublicKey::RSA(key)), _) => Material::rsa(key.modulus, key.exponent),
            (Ok(public_key::PublicKey::EC(point)), Some(curve)) => Material::ecdsa(&CURVES[curve], point.data().into()),
            _ => None,
        };
        Ok(Self { id: BASE64.encode(digest(&SHA256, der)), material: material.ok_or(UNSUPPORTED)? })
    }

    /// `None` for a key of another kind or for another use.
    pub fn from_jwk(jwk: &Value) -> Option<Self> {
        let number = |name| BASE64.decode(jwk[name].as_str()?.trim_end_matches('=')).ok();
        let material = match (jwk["kty"].text(), jwk["use"].text()) {
            ("RSA", "" | "sig") => Material::rsa(&number("n")?, &number("e")?),
            ("EC", "" | "sig") => {
                let curve = CURVES.iter().find(|curve| jwk["crv"] == curve.name)?;
                Material::ecdsa(curve, [vec![4], number("x")?, number("y")?].concat())
            }
            _ => None,
        };
        Some(Self { id: jwk["kid"].text().to_owned(), material: material? })
    }

    pub fn jwk(&self) -> Value {
        let mut jwk = match &self.material {
            Material::Rsa(key) => json!({"kty": "RSA", "n": BASE64.encode(&key.n), "e": BASE64.encode(&key.e)}),
            Material::Ecdsa(curve, point) => {
                let (x, y) = point[1..].split_at(curve.bytes);
                json!({"kty": "EC", "crv": curve.name, "x": BASE64.encode(x), "y": BASE64.encode(y)})
            }
        };
        jwk.set("use", "sig");
        jwk.set("kid", self.id.as_str());
        jwk.set("alg", self.algorithm());
        jwk
    }

    /// The one that this server signs with.
    pub fn algorithm(&self) -> &'static str {
        match self.material {
            Material::Rsa(_) => "RS256",
            Material::Ecdsa(curve, _) => curve.algorithm,
        }
    }

    pub(super) fn verifies(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Rsa(key) => rsa(algorithm).is_some_and(|padding| key.verify(padding, message, signature).is_ok()),
            Material::Ecdsa(curve, point) => {
                algorithm == curve.algorithm
                    && UnparsedPublicKey::new(curve.verification, point).verify(message, signature).is_ok()
            }
        }
    }
}

impl Material {
    fn rsa(modulus: &[u8], exponent: &[u8]) -> Option<Self> {
        let key = RsaPublicKeyComponents { n: unpadded(modulus).to_vec(), e: unpadded(exponent).to_vec() };
        (key.n.len() >= MIN_RSA_BYTES).then_some(Self::Rsa(key))
    }

    fn ecdsa(curve: &'static Curve, point: Vec<u8>) -> Option<Self> {
        (point.len() == 1 + 2 * curve.bytes).then_some(Self::Ecdsa(curve, point))
    }
}

fn rsa(algorithm: &str) -> Option<&'static RsaParameters> {
    Some(match algorithm {
        "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
        "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
        "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
        "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
        "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
        "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    })
}

fn unpadded(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|byte| **byte == 0).count()..]
}

fn load(key: PrivateKeyDer<'static>) -> Result<(Arc<dyn SigningKey>, PublicKey), &'static str> {
    let private = provider().key_provider.load_private_key(key).map_err(|_| UNSUPPORTED)?;
    let public = PublicKey::from_der(&private.public_key().ok_or(UNSUPPORTED)?)?;
    Ok((private, public))
}

/// The private key of service account tokens.
pub struct Signer {
    private: Box<dyn rustls::sign::Signer>,
    pub(crate) public: PublicKey,
}

impl Signer {
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::from_pem(&read(path)?).map_err(|why| about(path, why))
    }

    pub(crate) fn from_pem(pem: &[u8]) -> Result<Self, &'static str> {
        let key = PrivateKeyDer::from_pem_slice(&keelson_tls::normalize_pem(pem))
            .map_err(|_| "holds no unencrypted PEM private key")?;
        let (private, public) = load(key)?;
        let schemes = [
            SignatureScheme::RSA_PKCS1_SHA256,
            SignatureScheme::ECDSA_NISTP256_SHA256,
            SignatureScheme::ECDSA_NISTP384_SHA384,
            SignatureScheme::ECDSA_NISTP521_SHA512,
        ];
        Ok(Self { private: private.choose_scheme(&schemes).ok_or(UNSUPPORTED)?, public })
    }

    /// A JWT, or `None` if the system has no random numbers to give.
    pub fn sign(&self, claims: &Value) -> Option<String> {
        let header = json!({"alg": self.public.algorithm(), "kid": self.public.id});
        let signed = [&header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = self.private.sign(signed.as_bytes()).ok()?;
        if let Material::Ecdsa(curve, _) = self.public.material {
            // TLS has the two numbers in ASN.1. A token has them side by side, at their full width.
            let (_, EcdsaSigValue { r, s }) = EcdsaSigValue::from_der(&signature).ok()?;
            let widened = |number: &[u8]| [&vec![0; curve.bytes.saturating_sub(number.len())], number].concat();
            signature = [r, s].map(|number| widened(unpadded(number.as_ref()))).concat();
        }
        Some(format!("{signed}.{}", BASE64.encode(signature)))
    }
}
