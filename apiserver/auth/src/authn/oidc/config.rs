//! The `AuthenticationConfiguration` file, and the one issuer that the `--oidc-*` flags describe.

use keelson_model::{configuration, text};
use serde::Deserialize;

use crate::authn::Flags;
use crate::authn::about;
use keelson_net::files::read;

const VERSIONS: [&str; 3] =
    ["apiserver.config.k8s.io/v1", "apiserver.config.k8s.io/v1beta1", "apiserver.config.k8s.io/v1alpha1"];

/// Every field may be left out, and an unknown one is an error: a misspelled rule must not go unenforced.
macro_rules! sections {
    ($($name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        pub(crate) struct $name { $($(#[$note])* pub $field: $type,)* }
    )*};
}

sections! {
    Config {
        api_version: String,
        kind: String,
        jwt: Vec<Authenticator>,
        anonymous: Option<Anonymous>,
    }
    Anonymous {
        enabled: bool,
        conditions: Vec<Condition>,
    }
    Condition {
        path: String,
    }
    Authenticator {
        issuer: Source,
        claim_validation_rules: Vec<ClaimRule>,
        claim_mappings: Mappings,
        user_validation_rules: Vec<UserRule>,
    }
    Source {
        url: String,
        #[serde(rename = "discoveryURL")]
        discovery_url: String,
        certificate_authority: String,
        audiences: Vec<String>,
        audience_match_policy: String,
        egress_selector_type: String,
    }
    ClaimRule {
        claim: String,
        required_value: String,
        expression: String,
        message: String,
    }
    Mappings {
        username: Mapping,
        groups: Mapping,
        uid: Mapping,
        extra: Vec<Extra>,
    }
    Mapping {
        claim: String,
        prefix: Option<String>,
        expression: String,
    }
    Extra {
        key: String,
        value_expression: String,
    }
    UserRule {
        expression: String,
        message: String,
    }
}

impl Config {
    pub fn parse(content: &[u8]) -> Result<Self, String> {
        let mut document = text::from_yaml(content).map_err(|error| error.to_string())?;
        if let Some(duplicate) = document.strict_errors.messages.pop() {
            return Err(duplicate);
        }
        let version = document.value["apiVersion"].as_str().unwrap_or_default();
        if document.value["kind"] != "AuthenticationConfiguration" || !VERSIONS.contains(&version) {
            return Err(format!("is not an AuthenticationConfiguration of {}", VERSIONS[0]));
        }
        let config: Self = configuration::from_value(document.value).map_err(|error| error.to_string())?;
        if config
            .anonymous
            .as_ref()
            .is_some_and(|anonymous| !anonymous.enabled && !anonymous.conditions.is_empty())
        {
            return Err("anonymous.conditions: needs enabled: true".into());
        }
        Ok(config)
    }
}

impl Authenticator {
    pub fn from_flags(flags: &Flags) -> Result<Option<Self>, String> {
        let (url, audience) = match (&flags.oidc_issuer_url, &flags.oidc_client_id) {
            (Some(url), Some(audience)) => (url.clone(), audience.clone()),
            (None, None) => return Ok(None),
            _ => return Err("--oidc-issuer-url and --oidc-client-id must be given together".into()),
        };
        let mut config = Self::default();
        let claim = flags.oidc_username_claim.clone().unwrap_or_else(|| "sub".into());
        let prefix = match flags.oidc_username_prefix.as_deref() {
            None if claim != "email" => format!("{url}#"),
            None | Some("-") => String::new(),
            Some(prefix) => prefix.to_owned(),
        };
        config.claim_mappings.username = Mapping { claim, prefix: Some(prefix), ..Mapping::default() };
        if let Some(claim) = flags.oidc_groups_claim.clone() {
            let prefix = Some(flags.oidc_groups_prefix.clone().unwrap_or_default());
            config.claim_mappings.groups = Mapping { claim, prefix, ..Mapping::default() };
        }
        for pair in &flags.oidc_required_claim {
            let (claim, value) = pair.split_once('=').ok_or("--oidc-required-claim takes CLAIM=VALUE")?;
            let claim = claim.trim().to_owned();
            let required_value = value.trim().to_owned();
            config.claim_validation_rules.push(ClaimRule { claim, required_value, ..ClaimRule::default() });
        }
        if let Some(path) = &flags.oidc_ca_file {
            config.issuer.certificate_authority = String::from_utf8_lossy(&read(path)?).into_owned();
            if config.issuer.certificate_authority.is_empty() {
                return Err(about(path, "is empty"));
            }
        }
        (config.issuer.url, config.issuer.audiences) = (url, vec![audience]);
        Ok(Some(config))
    }
}
