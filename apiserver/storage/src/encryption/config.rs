//! An `EncryptionConfiguration`: which resources are sealed, and with which keys.

use std::collections::HashMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::encryption::cipher::Cipher;

/// The second is the older name of the same format, which many guides still show.
const KINDS: [(&str, &str); 2] =
    [("apiserver.config.k8s.io/v1", "EncryptionConfiguration"), ("v1", "EncryptionConfig")];

/// By `PLURAL.GROUP`, `*.GROUP` or `*.*`. The core group is empty. The first of each list seals, and any opens.
pub struct Config(HashMap<String, Vec<Provider>>);

#[derive(Clone)]
pub enum Provider {
    Identity,
    Key { cipher: Cipher, prefix: String, secret: Vec<u8> },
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
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse(path).map_err(|cause| format!("--encryption-provider-config {}: {cause}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self, String> {
        // The parser's words for a value of the wrong type quote it, and it may be a key.
        let discreet = |cause: String| match cause.split_once(", expected") {
            Some((found, expected)) if found.contains('"') => format!("found a string, expected{expected}"),
            _ => cause,
        };
        let file: File = keelson_model::configuration::read_file(path).map_err(|error| discreet(error.to_string()))?;
        if !KINDS.contains(&(&file.api_version, &file.kind)) {
            return Err("it must be an EncryptionConfiguration of apiserver.config.k8s.io/v1".to_owned());
        }
        let mut config = Self(HashMap::new());
        for Section { resources, providers } in file.resources {
            let providers = providers.into_iter().map(Choice::providers).collect::<Result<Vec<_>, _>>()?.concat();
            if resources.is_empty() || providers.is_empty() {
                return Err("each entry of `resources` needs at least one resource and one provider".to_owned());
            }
            for name in resources {
                let (plural, group) = name.split_once('.').unwrap_or((&name, ""));
                let key = format!("{plural}.{group}");
                if name == "*" || group == "*" && plural != "*" || name.contains(char::is_uppercase) {
                    return Err(format!("{name:?} must be PLURAL, PLURAL.GROUP, *.GROUP, *. or *.*, in lower case"));
                } else if key == "events.events.k8s.io" || key == "*.events.k8s.io" {
                    return Err(format!("{name:?} is stored as `events`; name that instead"));
                } else if !config.0.contains_key(&key) && config.providers(group, plural).is_some() {
                    return Err(format!("{name:?} is masked by an earlier wildcard; put it first"));
                }
                config.0.entry(key).or_default().extend(providers.iter().cloned());
            }
        }
        if config.0.is_empty() {
            Err("it names no resource".to_owned())
        } else {
            Ok(config)
        }
    }

    pub fn providers(&self, group: &str, plural: &str) -> Option<&[Provider]> {
        let keys = [format!("{plural}.{group}"), format!("*.{group}"), "*.*".to_owned()];
        keys.iter().find_map(|key| self.0.get(key)).map(Vec::as_slice)
    }
}

impl Choice {
    fn providers(self) -> Result<Vec<Provider>, String> {
        let (cipher, keys) = match self {
            Self::Aescbc { keys } => (Cipher::Cbc, keys),
            Self::Aesgcm { keys } => (Cipher::Gcm, keys),
            Self::Secretbox { keys } => (Cipher::Secretbox, keys),
            Self::Identity(_) => return Ok(vec![Provider::Identity]),
            Self::Kms(_) => return Err("the provider kms is not supported".to_owned()),
        };
        if keys.is_empty() || keys.iter().any(|key| key.name.is_empty()) {
            return Err(format!("{} needs at least one key, and a name for each", cipher.name()));
        }
        let provider = |Key { name, secret }| {
            let lengths = cipher.key_lengths();
            let secret = BASE64_STANDARD.decode(secret.trim()).ok().filter(|secret| lengths.contains(&secret.len()));
            let secret =
                secret.ok_or_else(|| format!("the key {name:?} must be base64 of one of {lengths:?} bytes"))?;
            Ok(Provider::Key { cipher, prefix: format!("k8s:enc:{}:v1:{name}:", cipher.name()), secret })
        };
        keys.into_iter().map(provider).collect()
    }
}
