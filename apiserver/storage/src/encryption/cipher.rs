//! The three ciphers, in upstream's stored form: a random nonce, then the sealed value.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockDecryptMut, BlockEncryptMut, KeyInit, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, Payload};
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use crypto_secretbox::XSalsa20Poly1305;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cipher {
    Cbc,
    Gcm,
    Secretbox,
}

/// Runs `$work` with `$aes` standing for the AES of the key's length.
macro_rules! with_aes {
    ($key:expr, $aes:ident => $work:expr) => {
        match $key.len() {
            16 => {
                type $aes = Aes128;
                $work
            }
            24 => {
                type $aes = Aes192;
                $work
            }
            _ => {
                type $aes = Aes256;
                $work
            }
        }
    };
}

impl Cipher {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cbc => "aescbc",
            Self::Gcm => "aesgcm",
            Self::Secretbox => "secretbox",
        }
    }

    pub fn key_lengths(self) -> &'static [usize] {
        if self == Self::Secretbox { &[32] } else { &[16, 24, 32] }
    }

    fn nonce_length(self) -> usize {
        match self {
            Self::Cbc => 16,
            Self::Gcm => 12,
            Self::Secretbox => 24,
        }
    }

    /// `place` is the key in the store. GCM binds the value to it, so that values cannot be swapped.
    pub fn seal(self, key: &[u8], place: &[u8], plain: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = vec![0; self.nonce_length()];
        SystemRandom::new().fill(&mut nonce).ok()?;
        let sealed = match self {
            Self::Cbc => {
                with_aes!(key, A => cbc::Encryptor::<A>::new_from_slices(key, &nonce).ok()?.encrypt_padded_vec_mut::<Pkcs7>(plain))
            }
            Self::Gcm => with_aes!(key, A => {
                AesGcm::<A, U12>::new_from_slice(key).ok()?.encrypt(nonce[..].into(), Payload { msg: plain, aad: place }).ok()?
            }),
            Self::Secretbox => XSalsa20Poly1305::new_from_slice(key).ok()?.encrypt(nonce[..].into(), plain).ok()?,
        };
        Some([nonce, sealed].concat())
    }

    pub fn open(self, key: &[u8], place: &[u8], stored: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = stored.split_at_checked(self.nonce_length())?;
        match self {
            Self::Cbc => {
                with_aes!(key, A => cbc::Decryptor::<A>::new_from_slices(key, nonce).ok()?.decrypt_padded_vec_mut::<Pkcs7>(sealed).ok())
            }
            Self::Gcm => with_aes!(key, A => {
                AesGcm::<A, U12>::new_from_slice(key).ok()?.decrypt(nonce.into(), Payload { msg: sealed, aad: place }).ok()
            }),
            Self::Secretbox => XSalsa20Poly1305::new_from_slice(key).ok()?.decrypt(nonce.into(), sealed).ok(),
        }
    }
}
