//! An `EncryptionConfiguration`: which resources are encrypted, and with which keys.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_net::files::ReadError;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::ENCRYPTED_PREFIX;
use super::cipher::Cipher;

/// The file's `apiVersion` and `kind`. The second pair is an older name of the same format, which many guides show.
const FILE_TYPES: [(&str, &str); 2] =
    [("apiserver.config.k8s.io/v1", "EncryptionConfiguration"), ("v1", "EncryptionConfig")];

/// A configuration that has been checked.
pub(super) struct Config {
    /// By `PLURAL.GROUP`, `*.GROUP` or `*.*`, where the core group is empty. No list is empty.
    providers: HashMap<String, Vec<Provider>>,
}

/// One way to store a value.
#[derive(Clone)]
pub(super) enum Provider {
    /// Without encryption.
    Identity,
    Key {
        cipher: Cipher,
        /// What the values that this key has encrypted begin with.
        prefix: String,
        secret: Vec<u8>,
    },
}

/// Why `--encryption-provider-config` cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The file is missing or unreadable.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The file's content is wrong.
    #[error("--encryption-provider-config {}: {cause}", path.display())]
    Invalid {
        /// The file, as the flag names it.
        path: PathBuf,
        /// The first mistake in it.
        cause: InvalidConfig,
    },
}

/// A mistake in an EncryptionConfiguration. None of these quotes a secret.
#[derive(Debug, thiserror::Error)]
pub enum InvalidConfig {
    /// The file is not YAML of the right shape. This holds the parser's message.
    #[error("{0}")]
    Syntax(String),
    /// The file has another `apiVersion` or `kind`.
    #[error("it must be an EncryptionConfiguration of apiserver.config.k8s.io/v1")]
    WrongKind,
    /// The list `resources` is empty.
    #[error("it names no resource")]
    NoResources,
    /// An entry of `resources` lacks one of its two lists.
    #[error("each entry of `resources` needs at least one resource and one provider")]
    EmptySection,
    /// This name of a resource is malformed.
    #[error("{0:?} must be PLURAL, PLURAL.GROUP, *.GROUP, *. or *.*, in lower case")]
    MalformedResource(String),
    /// This name is of the group `events.k8s.io`, under which nothing is stored.
    #[error("{0:?} is stored as `events`; name that instead")]
    EventsGroup(String),
    /// This name would have no effect.
    #[error("{0:?} is masked by an earlier wildcard; put it first")]
    Masked(String),
    /// The file names the provider `kms`.
    #[error("the provider kms is not supported")]
    Kms,
    /// This provider has no key, or one without a name.
    #[error("{0} needs at least one key, and a name for each")]
    MissingKey(&'static str),
    /// A key's secret is not base64, or has the wrong length.
    #[error("the key {name:?} must be base64 of one of {lengths:?} bytes")]
    MalformedSecret {
        /// The key's name in the file.
        name: String,
        /// The lengths that its cipher takes.
        lengths: &'static [usize],
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct File {
    api_version: String,
    kind: String,
    resources: Vec<Section>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    resources: Vec<String>,
    providers: Vec<Choice>,
}

/// One item of `providers`. It makes one [`Provider`] for each of its keys.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Aescbc { keys: Vec<Key> },
    Aesgcm { keys: Vec<Key> },
    Secretbox { keys: Vec<Key> },
    Identity(IgnoredAny),
    Kms(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    name: String,
    secret: String,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(path).map_err(|cause| ConfigError::Invalid { path: path.to_owned(), cause })
    }

    /// The providers of a resource, by its most specific name in the file. The first encrypts, and any may decrypt.
    pub fn providers(&self, group: &str, plural: &str) -> Option<&[Provider]> {
        let names = [format!("{plural}.{group}"), format!("*.{group}"), "*.*".to_owned()];
        names.iter().find_map(|name| self.providers.get(name)).map(Vec::as_slice)
    }

    fn parse(path: &Path) -> Result<Self, InvalidConfig> {
        let file: File = keelson_model::configuration::read_file(path)
            .map_err(|error| InvalidConfig::Syntax(without_quoted_value(error.to_string())))?;
        if !FILE_TYPES.contains(&(&file.api_version, &file.kind)) {
            return Err(InvalidConfig::WrongKind);
        }

        let mut config = Self { providers: HashMap::new() };
        for section in file.resources {
            let mut providers = Vec::new();
            for choice in section.providers {
                providers.extend(choice.into_providers()?);
            }
            if section.resources.is_empty() || providers.is_empty() {
                return Err(InvalidConfig::EmptySection);
            }
            for name in section.resources {
                config.add(name, &providers)?;
            }
        }
        if config.providers.is_empty() {
            return Err(InvalidConfig::NoResources);
        }
        Ok(config)
    }

    /// Gives providers to the resource or wildcard `name`, after any that it has already.
    fn add(&mut self, name: String, providers: &[Provider]) -> Result<(), InvalidConfig> {
        let (plural, group) = name.split_once('.').unwrap_or((&name, ""));
        if name == "*" || (group == "*" && plural != "*") || name.contains(char::is_uppercase) {
            return Err(InvalidConfig::MalformedResource(name));
        }
        if group == "events.k8s.io" && matches!(plural, "events" | "*") {
            return Err(InvalidConfig::EventsGroup(name));
        }
        let full_name = format!("{plural}.{group}");
        if !self.providers.contains_key(&full_name) && self.providers(group, plural).is_some() {
            return Err(InvalidConfig::Masked(name));
        }
        self.providers.entry(full_name).or_default().extend_from_slice(providers);
        Ok(())
    }
}

impl Choice {
    fn into_providers(self) -> Result<Vec<Provider>, InvalidConfig> {
        let (cipher, keys) = match self {
            Self::Aescbc { keys } => (Cipher::AesCbc, keys),
            Self::Aesgcm { keys } => (Cipher::AesGcm, keys),
            Self::Secretbox { keys } => (Cipher::Secretbox, keys),
            Self::Identity(_) => return Ok(vec![Provider::Identity]),
            Self::Kms(_) => return Err(InvalidConfig::Kms),
        };
        if keys.is_empty() || keys.iter().any(|key| key.name.is_empty()) {
            return Err(InvalidConfig::MissingKey(cipher.name()));
        }
        keys.into_iter().map(|key| key.into_provider(cipher)).collect()
    }
}

impl Key {
    fn into_provider(self, cipher: Cipher) -> Result<Provider, InvalidConfig> {
        let Self { name, secret } = self;
        let lengths = cipher.secret_lengths();
        match BASE64_STANDARD.decode(secret.trim()) {
            Ok(secret) if lengths.contains(&secret.len()) => {
                let prefix = format!("{ENCRYPTED_PREFIX}{}:v1:{name}:", cipher.name());
                Ok(Provider::Key { cipher, prefix, secret })
            }
            _ => Err(InvalidConfig::MalformedSecret { name, lengths }),
        }
    }
}

/// The parser's message for a value of the wrong type quotes that value, which may be a secret.
fn without_quoted_value(message: String) -> String {
    match message.split_once(", expected") {
        Some((found, expected)) if found.contains('"') => format!("found a string, expected{expected}"),
        _ => message,
    }
}
