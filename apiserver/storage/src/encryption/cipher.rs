//! The three ciphers, in the form that kube-apiserver stores: a random nonce, and then the ciphertext.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockCipher, BlockDecryptMut, BlockEncryptMut, KeyInit, KeyIvInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, Payload};
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use crypto_secretbox::XSalsa20Poly1305;

/// AES-GCM with a nonce of 12 bytes.
type Gcm<Aes> = AesGcm<Aes, U12>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cipher {
    AesCbc,
    AesGcm,
    Secretbox,
}

impl Cipher {
    /// The provider's name, in the configuration and in stored values.
    pub fn name(self) -> &'static str {
        match self {
            Self::AesCbc => "aescbc",
            Self::AesGcm => "aesgcm",
            Self::Secretbox => "secretbox",
        }
    }

    /// In bytes. For AES, the secret's length chooses between AES-128, AES-192 and AES-256.
    pub fn secret_lengths(self) -> &'static [usize] {
        match self {
            Self::AesCbc | Self::AesGcm => &[16, 24, 32],
            Self::Secretbox => &[32],
        }
    }

    fn nonce_length(self) -> usize {
        match self {
            Self::AesCbc => 16,
            Self::AesGcm => 12,
            Self::Secretbox => 24,
        }
    }

    /// GCM binds the value to `store_key`, so that the values of two keys cannot be swapped. The others ignore it.
    pub fn encrypt(self, secret: &[u8], store_key: &[u8], plaintext: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = vec![0; self.nonce_length()];
        SystemRandom::new().fill(&mut nonce).ok()?;
        let bound = Payload { msg: plaintext, aad: store_key };
        let ciphertext = match (self, secret.len()) {
            (Self::AesCbc, 16) => cbc_encrypt::<Aes128>(secret, &nonce, plaintext),
            (Self::AesCbc, 24) => cbc_encrypt::<Aes192>(secret, &nonce, plaintext),
            (Self::AesCbc, _) => cbc_encrypt::<Aes256>(secret, &nonce, plaintext),
            (Self::AesGcm, 16) => aead_encrypt::<Gcm<Aes128>>(secret, &nonce, bound),
            (Self::AesGcm, 24) => aead_encrypt::<Gcm<Aes192>>(secret, &nonce, bound),
            (Self::AesGcm, _) => aead_encrypt::<Gcm<Aes256>>(secret, &nonce, bound),
            (Self::Secretbox, _) => aead_encrypt::<XSalsa20Poly1305>(secret, &nonce, plaintext.into()),
        }?;
        Some([nonce, ciphertext].concat())
    }

    /// The reverse of [`Self::encrypt`]. `None` if the value is damaged or was encrypted with another secret, as far as
    /// the cipher can tell: CBC has only its padding to go by.
    pub fn decrypt(self, secret: &[u8], store_key: &[u8], stored: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = stored.split_at_checked(self.nonce_length())?;
        let bound = Payload { msg: ciphertext, aad: store_key };
        match (self, secret.len()) {
            (Self::AesCbc, 16) => cbc_decrypt::<Aes128>(secret, nonce, ciphertext),
            (Self::AesCbc, 24) => cbc_decrypt::<Aes192>(secret, nonce, ciphertext),
            (Self::AesCbc, _) => cbc_decrypt::<Aes256>(secret, nonce, ciphertext),
            (Self::AesGcm, 16) => aead_decrypt::<Gcm<Aes128>>(secret, nonce, bound),
            (Self::AesGcm, 24) => aead_decrypt::<Gcm<Aes192>>(secret, nonce, bound),
            (Self::AesGcm, _) => aead_decrypt::<Gcm<Aes256>>(secret, nonce, bound),
            (Self::Secretbox, _) => aead_decrypt::<XSalsa20Poly1305>(secret, nonce, ciphertext.into()),
        }
    }
}

fn cbc_encrypt<Aes>(secret: &[u8], nonce: &[u8], plaintext: &[u8]) -> Option<Vec<u8>>
where
    Aes: BlockCipher + BlockEncryptMut + KeyInit,
{
    let encryptor = cbc::Encryptor::<Aes>::new_from_slices(secret, nonce).ok()?;
    Some(encryptor.encrypt_padded_vec_mut::<Pkcs7>(plaintext))
}

fn cbc_decrypt<Aes>(secret: &[u8], nonce: &[u8], ciphertext: &[u8]) -> Option<Vec<u8>>
where
    Aes: BlockCipher + BlockDecryptMut + KeyInit,
{
    let decryptor = cbc::Decryptor::<Aes>::new_from_slices(secret, nonce).ok()?;
    decryptor.decrypt_padded_vec_mut::<Pkcs7>(ciphertext).ok()
}

fn aead_encrypt<A: Aead + KeyInit>(secret: &[u8], nonce: &[u8], payload: Payload) -> Option<Vec<u8>> {
    A::new_from_slice(secret).ok()?.encrypt(nonce.into(), payload).ok()
}

fn aead_decrypt<A: Aead + KeyInit>(secret: &[u8], nonce: &[u8], payload: Payload) -> Option<Vec<u8>> {
    A::new_from_slice(secret).ok()?.decrypt(nonce.into(), payload).ok()
}
