//! The keys that verify tokens, read from PEM or from JSON Web Keys (JWK).

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use keelson_model::ValueExt;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::{PemObject, SectionKind};
use rustls::sign::SigningKey;
use serde_json::{Value, json};
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521, Oid};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};
use x509_parser::{parse_x509_certificate, public_key};

/// The algorithms that can be verified.
pub const ALGORITHMS: [&str; 9] = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"];
const MIN_RSA_BYTES: usize = 2048 / 8;
/// The first byte of a point that is given by both of its coordinates.
const UNCOMPRESSED_POINT: u8 = 4;

/// What is wrong with a file of keys. Each message follows the file's path.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("is damaged PEM")]
    DamagedPem,
    #[error("holds a damaged certificate")]
    DamagedCertificate,
    #[error("holds a damaged public key")]
    DamagedPublicKey,
    #[error("holds no PEM key or certificate")]
    NoKey,
    #[error("holds no unencrypted PEM private key")]
    NoPrivateKey,
    #[error("holds a key that is not RSA of at least 2048 bits, nor ECDSA on P-256, P-384 or P-521")]
    Unsupported,
}

#[derive(Clone)]
pub struct PublicKey {
    /// What a token's header names as `kid`.
    pub id: String,
    material: Material,
}

#[derive(Clone)]
enum Material {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Ecdsa {
        curve: &'static Curve,
        /// One byte for the point's form, and then its two coordinates.
        point: Vec<u8>,
    },
}

struct Curve {
    /// The curve's name in a JWK.
    name: &'static str,
    oid: Oid<'static>,
    /// The only algorithm that a key on this curve may be used with.
    algorithm: &'static str,
    /// The size of a coordinate, and of either half of a signature.
    number_bytes: usize,
    verification: &'static signature::EcdsaVerificationAlgorithm,
}

static CURVES: [Curve; 3] = [
    Curve {
        name: "P-256",
        oid: OID_EC_P256,
        algorithm: "ES256",
        number_bytes: 32,
        verification: &signature::ECDSA_P256_SHA256_FIXED,
    },
    Curve {
        name: "P-384",
        oid: OID_NIST_EC_P384,
        algorithm: "ES384",
        number_bytes: 48,
        verification: &signature::ECDSA_P384_SHA384_FIXED,
    },
    Curve {
        name: "P-521",
        oid: OID_NIST_EC_P521,
        algorithm: "ES512",
        number_bytes: 66,
        verification: &signature::ECDSA_P521_SHA512_FIXED,
    },
];

impl PublicKey {
    /// Returns a key for each private key, public key and certificate in `pem`. There must be at least one.
    pub fn from_pem(pem: &[u8]) -> Result<Vec<Self>, KeyError> {
        let mut keys = Vec::new();
        for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(&keelson_tls::normalize_pem(pem)) {
            let (kind, der) = section.map_err(|_| KeyError::DamagedPem)?;
            if kind == SectionKind::PublicKey {
                keys.push(Self::from_der(&der)?);
            } else if kind == SectionKind::Certificate {
                let (_, certificate) = parse_x509_certificate(&der).map_err(|_| KeyError::DamagedCertificate)?;
                keys.push(Self::from_der(certificate.public_key().raw)?);
            } else if let Some(private) = PrivateKeyDer::from_pem(kind, der) {
                keys.push(Self::of(&*load_private_key(private)?)?);
            }
        }
        if keys.is_empty() {
            return Err(KeyError::NoKey);
        }
        Ok(keys)
    }

    /// The public half of a private key.
    pub(super) fn of(private: &dyn SigningKey) -> Result<Self, KeyError> {
        Self::from_der(&private.public_key().ok_or(KeyError::Unsupported)?)
    }

    /// Reads a `SubjectPublicKeyInfo`. The key gets the id that kube-apiserver would give it.
    fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        let (_, info) = SubjectPublicKeyInfo::from_der(der).map_err(|_| KeyError::DamagedPublicKey)?;
        let material = match info.parsed() {
            Ok(public_key::PublicKey::RSA(key)) => Material::rsa(key.modulus, key.exponent),
            Ok(public_key::PublicKey::EC(point)) => {
                curve_of(&info).and_then(|curve| Material::ecdsa(curve, point.data().into()))
            }
            _ => None,
        };
        Ok(Self { id: BASE64.encode(digest(&SHA256, der)), material: material.ok_or(KeyError::Unsupported)? })
    }

    /// Returns `None` for a key that is malformed, of an unsupported kind, or not for signatures.
    pub fn from_jwk(jwk: &Value) -> Option<Self> {
        if !matches!(jwk["use"].text(), "" | "sig") {
            return None;
        }
        let number = |field| BASE64.decode(jwk[field].as_str()?.trim_end_matches('=')).ok();
        let material = match jwk["kty"].text() {
            "RSA" => Material::rsa(&number("n")?, &number("e")?)?,
            "EC" => {
                let curve = CURVES.iter().find(|curve| jwk["crv"] == curve.name)?;
                Material::ecdsa(curve, [vec![UNCOMPRESSED_POINT], number("x")?, number("y")?].concat())?
            }
            _ => return None,
        };
        Some(Self { id: jwk["kid"].text().to_owned(), material })
    }

    pub fn to_jwk(&self) -> Value {
        let mut jwk = match &self.material {
            Material::Rsa(key) => json!({"kty": "RSA", "n": BASE64.encode(&key.n), "e": BASE64.encode(&key.e)}),
            Material::Ecdsa { curve, point } => {
                let (x, y) = point[1..].split_at(curve.number_bytes);
                json!({"kty": "EC", "crv": curve.name, "x": BASE64.encode(x), "y": BASE64.encode(y)})
            }
        };
        jwk.set("use", "sig");
        jwk.set("kid", self.id.as_str());
        jwk.set("alg", self.algorithm());
        jwk
    }

    /// The algorithm that this server uses when it signs with such a key.
    pub fn algorithm(&self) -> &'static str {
        match self.material {
            Material::Rsa(_) => "RS256",
            Material::Ecdsa { curve, .. } => curve.algorithm,
        }
    }

    /// The size of each half of a signature, if this is an ECDSA key.
    pub(super) fn ecdsa_number_bytes(&self) -> Option<usize> {
        match self.material {
            Material::Rsa(_) => None,
            Material::Ecdsa { curve, .. } => Some(curve.number_bytes),
        }
    }

    /// `algorithm` comes from the token, so it counts only if it fits this kind of key.
    pub(super) fn verifies(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        match &self.material {
            Material::Rsa(key) => {
                rsa_parameters(algorithm).is_some_and(|parameters| key.verify(parameters, message, signature).is_ok())
            }
            Material::Ecdsa { curve, point } => {
                algorithm == curve.algorithm
                    && UnparsedPublicKey::new(curve.verification, point).verify(message, signature).is_ok()
            }
        }
    }
}

impl Material {
    /// Returns `None` if the key is too short.
    fn rsa(modulus: &[u8], exponent: &[u8]) -> Option<Self> {
        let n = strip_leading_zeros(modulus).to_vec();
        let e = strip_leading_zeros(exponent).to_vec();
        (n.len() >= MIN_RSA_BYTES).then_some(Self::Rsa(RsaPublicKeyComponents { n, e }))
    }

    /// Returns `None` if the point has the wrong size for the curve.
    fn ecdsa(curve: &'static Curve, point: Vec<u8>) -> Option<Self> {
        (point.len() == 1 + 2 * curve.number_bytes).then_some(Self::Ecdsa { curve, point })
    }
}

fn curve_of(info: &SubjectPublicKeyInfo) -> Option<&'static Curve> {
    let oid = info.algorithm.parameters.as_ref()?.as_oid().ok()?;
    CURVES.iter().find(|curve| curve.oid == oid)
}

fn rsa_parameters(algorithm: &str) -> Option<&'static RsaParameters> {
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

pub(super) fn strip_leading_zeros(number: &[u8]) -> &[u8] {
    let zeros = number.iter().take_while(|byte| **byte == 0).count();
    &number[zeros..]
}

pub(super) fn load_private_key(der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, KeyError> {
    keelson_tls::provider().key_provider.load_private_key(der).map_err(|_| KeyError::Unsupported)
}
