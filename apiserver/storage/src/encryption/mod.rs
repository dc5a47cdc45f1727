//! Encryption of stored values, in the form that kube-apiserver reads and writes.
//!
//! An encrypted value is `k8s:enc:PROVIDER:v1:KEY_NAME:` followed by the cipher's output. A resource has a list of
//! providers: the first encrypts, and any of them may decrypt. No error quotes a key or a value.

mod cipher;
mod config;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use keelson_net::files::{REFRESH_PERIOD, Reloadable};
use keelson_text::flags::GoStyle;

use self::config::{Config, Provider};
pub use self::config::{ConfigError, InvalidConfig};

/// What every encrypted value begins with.
const ENCRYPTED_PREFIX: &str = "k8s:enc:";

/// kube-apiserver's flags for encryption at rest.
#[derive(clap::Args, Clone)]
#[group(id = "encryption")]
#[command(next_help_heading = "Encryption at rest")]
pub struct Flags {
    /// An EncryptionConfiguration, with the providers aescbc, aesgcm, secretbox and identity
    #[arg(long, file())]
    encryption_provider_config: Option<PathBuf>,
    /// Read --encryption-provider-config again when it changes
    #[arg(long, switch())]
    encryption_provider_config_automatic_reload: Option<bool>,
}

/// The server's EncryptionConfiguration.
pub struct Encryption {
    path: PathBuf,
    reloads: bool,
    config: Reloadable<Config>,
}

/// Encrypts and decrypts the values of one resource, by the configuration that is in force at each call.
pub struct Transformer {
    encryption: Arc<Encryption>,
    group: String,
    plural: String,
}

pub(crate) struct Decrypted {
    pub plaintext: Bytes,
    /// Whether a write would use another key or provider. Then even a write that changes nothing stores the value anew.
    pub is_stale: bool,
}

/// Why a value cannot be written or read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TransformError {
    #[error("the value cannot be encrypted")]
    CannotEncrypt,
    #[error("no configured key decrypts it")]
    NoKeyFits,
    #[error("it is not encrypted, and `identity` is not a provider")]
    NotEncrypted,
    #[error("it is encrypted, and no --encryption-provider-config covers it")]
    NotConfigured,
}

impl Encryption {
    /// Reads the file that `flags` name. `None` if they name none.
    pub fn new(flags: &Flags) -> Result<Option<Arc<Self>>, ConfigError> {
        let Some(path) = flags.encryption_provider_config.clone() else {
            return Ok(None);
        };
        let config = Reloadable::new(vec![path.clone()], |_| Config::read(&path))?;
        let reloads = flags.encryption_provider_config_automatic_reload == Some(true);
        Ok(Some(Arc::new(Self { path, reloads, config })))
    }

    /// The transformer of a resource. `None` if the resource is not encrypted, and no reload can change that.
    pub fn transform(self: &Arc<Self>, group: &str, plural: &str) -> Option<Arc<Transformer>> {
        if !self.reloads && self.config.get().providers(group, plural).is_none() {
            return None;
        }
        let encryption = Arc::clone(self);
        Some(Arc::new(Transformer { encryption, group: group.to_owned(), plural: plural.to_owned() }))
    }

    /// Follows the file, if the flags ask for that. A broken file leaves the last good one in force.
    pub async fn maintain(self: Arc<Self>) {
        if !self.reloads {
            return;
        }
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            self.config.refresh(|_| Config::read(&self.path));
        }
    }
}

impl Transformer {
    /// `store_key` is the value's whole key in the store.
    pub(crate) fn encrypt(&self, store_key: &[u8], plaintext: Bytes) -> Result<Bytes, TransformError> {
        let config = self.encryption.config.get();
        let Some(Provider::Key { cipher, prefix, secret }) = self.providers(&config).first() else {
            return Ok(plaintext);
        };
        let ciphertext = cipher.encrypt(secret, store_key, &plaintext).ok_or(TransformError::CannotEncrypt)?;
        Ok([prefix.as_bytes(), &ciphertext].concat().into())
    }

    pub(crate) fn decrypt(&self, store_key: &[u8], stored: Bytes) -> Result<Decrypted, TransformError> {
        let config = self.encryption.config.get();
        for (position, provider) in self.providers(&config).iter().enumerate() {
            if let Some(plaintext) = try_decrypt(provider, store_key, &stored) {
                return Ok(Decrypted { plaintext, is_stale: position > 0 });
            }
        }
        Err(if is_encrypted(&stored) {
            TransformError::NoKeyFits
        } else {
            TransformError::NotEncrypted
        })
    }

    /// A resource that the file does not name is not encrypted.
    fn providers<'a>(&self, config: &'a Config) -> &'a [Provider] {
        config.providers(&self.group, &self.plural).unwrap_or(&[Provider::Identity])
    }
}

pub(crate) fn is_encrypted(stored: &[u8]) -> bool {
    stored.starts_with(ENCRYPTED_PREFIX.as_bytes())
}

/// `None` if the value is not this provider's, or does not decrypt.
fn try_decrypt(provider: &Provider, store_key: &[u8], stored: &Bytes) -> Option<Bytes> {
    match provider {
        Provider::Identity if is_encrypted(stored) => None,
        Provider::Identity => Some(stored.clone()),
        Provider::Key { cipher, prefix, secret } => {
            let ciphertext = stored.strip_prefix(prefix.as_bytes())?;
            cipher.decrypt(secret, store_key, ciphertext).map(Bytes::from)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

    fn configured(sections: &str) -> Result<Arc<Encryption>, ConfigError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let head = "\u{feff}apiVersion: apiserver.config.k8s.io/v1 \r\nkind: EncryptionConfiguration\r\n\r\n";
        std::fs::write(&file, format!("{head}resources: [{sections}]")).unwrap();
        let flags = Flags {
            encryption_provider_config: Some(file.path().into()),
            encryption_provider_config_automatic_reload: None,
        };
        Encryption::new(&flags).map(Option::unwrap)
    }

    /// The transformer of Secrets, given these providers with one key each.
    fn transformer(providers: &[&str]) -> Arc<Transformer> {
        let provider = |name: &&str| format!("{{{name}: {{keys: [{{name: k, secret: {SECRET}}}]}}}}");
        let providers = providers.iter().map(provider).collect::<Vec<_>>().join(",");
        let encryption = configured(&format!("{{resources: [secrets], providers: [{providers}]}}")).unwrap();
        encryption.transform("", "secrets").unwrap()
    }

    #[test]
    fn the_first_provider_encrypts_and_any_decrypts() {
        let names = ["aescbc", "aesgcm", "secretbox", "identity"];
        let with_all = transformer(&names);
        for name in names {
            let stored = transformer(&[name]).encrypt(b"/a", "hunter2".into()).unwrap();
            assert_eq!(stored.starts_with(format!("k8s:enc:{name}:v1:k:").as_bytes()), name != "identity");

            let decrypted = with_all.decrypt(b"/a", stored.clone()).unwrap();
            assert_eq!(decrypted.plaintext, "hunter2");
            assert_eq!(decrypted.is_stale, name != "aescbc");

            let others: Vec<_> = names.into_iter().filter(|other| *other != name).collect();
            assert!(transformer(&others).decrypt(b"/a", stored.clone()).is_err());
            assert_eq!(with_all.decrypt(b"/b", stored.clone()).is_err(), name == "aesgcm");
            assert_eq!(with_all.decrypt(b"/a", stored.slice(..stored.len() - 1)).is_err(), name != "identity");
        }
    }

    #[test]
    fn a_wrong_file_is_named_without_its_keys() {
        for (sections, cause) in [
            (
                "{resources: [secrets], providers: [{aescbc: {keys: [{name: k, secret: c2hvcnQ=}]}}]}",
                "base64 of one of",
            ),
            ("{resources: [secrets], providers: [{aescbc: {keys: [c2hvcnQ=]}}]}", "found a string"),
            ("{resources: [secrets], providers: [{kms: {name: k}}]}", "kms is not supported"),
            ("{resources: ['*.*', secrets], providers: [{identity: {}}]}", "masked"),
        ] {
            let error = configured(sections).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("c2hvcnQ"), "{error}");
        }
    }
}
