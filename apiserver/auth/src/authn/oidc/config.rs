//! The `AuthenticationConfiguration` file, and the single issuer that the `--oidc-*` flags describe.
//!
//! Every field may be left out, but an unknown field is an error: a misspelled rule must not go unenforced.

use http::Uri;
use keelson_model::{configuration, text};
use keelson_net::files;
use serde::Deserialize;

use super::error::{FlagError, InvalidConfig, InvalidField};
use crate::authn::{ConfigError, Flags};

pub(super) const API_VERSIONS: [&str; 3] =
    ["apiserver.config.k8s.io/v1", "apiserver.config.k8s.io/v1beta1", "apiserver.config.k8s.io/v1alpha1"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct AuthenticationConfig {
    // These two are checked before the file is deserialized. They are here only so that they are not unknown fields.
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    pub jwt: Vec<JwtConfig>,
    pub anonymous: Option<AnonymousConfig>,
}

/// Which requests may go on without credentials.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AnonymousConfig {
    pub enabled: bool,
    /// If there are any, only their paths may be requested anonymously.
    pub conditions: Vec<AnonymousCondition>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AnonymousCondition {
    path: String,
}

/// One item of `jwt`: an issuer, and how its tokens become users.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct JwtConfig {
    pub issuer: IssuerConfig,
    pub claim_validation_rules: Vec<ClaimValidationRule>,
    pub claim_mappings: ClaimMappings,
    pub user_validation_rules: Vec<UserValidationRule>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct IssuerConfig {
    pub url: String,
    /// Where the discovery document is, if not under `url`.
    #[serde(rename = "discoveryURL")]
    pub discovery_url: String,
    /// In PEM. If it is empty, the system's authorities are used.
    pub certificate_authority: String,
    pub audiences: Vec<String>,
    audience_match_policy: String,
    egress_selector_type: String,
}

/// Either a `claim` with its `required_value`, or an `expression` with its `message`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ClaimValidationRule {
    pub claim: String,
    pub required_value: String,
    pub expression: String,
    pub message: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClaimMappings {
    pub username: ClaimOrExpression,
    pub groups: ClaimOrExpression,
    pub uid: ClaimOrExpression,
    pub extra: Vec<ExtraMapping>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClaimOrExpression {
    pub claim: String,
    /// What is put before the claim's value. An empty prefix is not the same as a missing one.
    pub prefix: Option<String>,
    pub expression: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ExtraMapping {
    pub key: String,
    pub value_expression: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UserValidationRule {
    pub expression: String,
    pub message: String,
}

impl AuthenticationConfig {
    pub fn parse(content: &[u8]) -> Result<Self, InvalidConfig> {
        let mut document = text::from_yaml(content).map_err(InvalidConfig::Syntax)?;
        if let Some(duplicate) = document.strict_errors.messages.pop() {
            return Err(InvalidConfig::DuplicateKey(duplicate));
        }
        let api_version = document.value["apiVersion"].as_str().unwrap_or_default();
        if document.value["kind"] != "AuthenticationConfiguration" || !API_VERSIONS.contains(&api_version) {
            return Err(InvalidConfig::WrongKind);
        }
        let config: Self = configuration::from_value(document.value).map_err(InvalidConfig::Shape)?;
        if let Some(anonymous) = &config.anonymous
            && !anonymous.enabled
            && !anonymous.conditions.is_empty()
        {
            return Err(InvalidConfig::ConditionsWhileDisabled);
        }
        Ok(config)
    }
}

impl AnonymousConfig {
    pub fn allows(&self, path: &str) -> bool {
        self.enabled && (self.conditions.is_empty() || self.conditions.iter().any(|condition| condition.path == path))
    }
}

impl JwtConfig {
    /// Translates the `--oidc-*` flags. Returns `None` if they name no issuer.
    pub fn from_flags(flags: &Flags) -> Result<Option<Self>, ConfigError> {
        let (url, client_id) = match (&flags.oidc_issuer_url, &flags.oidc_client_id) {
            (Some(url), Some(client_id)) => (url, client_id),
            (None, None) => return Ok(None),
            _ => return Err(FlagError::Unpaired.into()),
        };
        let mut config = Self::default();
        config.issuer.url = url.clone();
        config.issuer.audiences = vec![client_id.clone()];

        let claim = flags.oidc_username_claim.clone().unwrap_or_else(|| "sub".into());
        let prefix = match flags.oidc_username_prefix.as_deref() {
            None if claim != "email" => format!("{url}#"),
            None | Some("-") => String::new(),
            Some(prefix) => prefix.to_owned(),
        };
        config.claim_mappings.username = ClaimOrExpression::prefixed_claim(claim, prefix);
        if let Some(claim) = flags.oidc_groups_claim.clone() {
            let prefix = flags.oidc_groups_prefix.clone().unwrap_or_default();
            config.claim_mappings.groups = ClaimOrExpression::prefixed_claim(claim, prefix);
        }

        for pair in &flags.oidc_required_claim {
            let (claim, value) = pair.split_once('=').ok_or(FlagError::RequiredClaim)?;
            config.claim_validation_rules.push(ClaimValidationRule {
                claim: claim.trim().to_owned(),
                required_value: value.trim().to_owned(),
                ..ClaimValidationRule::default()
            });
        }

        if let Some(path) = &flags.oidc_ca_file {
            let pem = files::read(path)?;
            // An empty bundle would stand for the system's authorities.
            if pem.is_empty() {
                return Err(FlagError::EmptyCaFile(path.clone()).into());
            }
            config.issuer.certificate_authority = String::from_utf8_lossy(&pem).into_owned();
        }
        Ok(Some(config))
    }
}

impl ClaimOrExpression {
    fn prefixed_claim(claim: String, prefix: String) -> Self {
        Self { claim, prefix: Some(prefix), expression: String::new() }
    }
}

impl IssuerConfig {
    /// `taken_urls` are those of earlier issuers and of service account tokens.
    pub fn validate(&self, taken_urls: &[String]) -> Result<(), InvalidField> {
        const NOT_PLAIN: &str = "must be an https URL with no user, query or fragment";
        let invalid = |field: &str, problem: &str| Err(InvalidField::new(format!("issuer.{field}"), problem));

        if !is_plain_https_url(&self.url) {
            return invalid("url", NOT_PLAIN);
        }
        if taken_urls.contains(&self.url) {
            return invalid("url", "is also that of another issuer, or of service account tokens");
        }
        if !self.discovery_url.is_empty() && !is_plain_https_url(&self.discovery_url) {
            return invalid("discoveryURL", NOT_PLAIN);
        }
        if self.discovery_url.trim_end_matches('/') == self.url.trim_end_matches('/') {
            return invalid("discoveryURL", "must differ from url");
        }
        if self.audiences.is_empty() || self.audiences.iter().any(String::is_empty) {
            return invalid("audiences", "needs at least one, and none may be empty");
        }
        let has_valid_policy = match self.audience_match_policy.as_str() {
            "" => self.audiences.len() == 1,
            policy => policy == "MatchAny",
        };
        if !has_valid_policy {
            return invalid("audienceMatchPolicy", "must be MatchAny, or may be left out if there is one audience");
        }
        if !self.egress_selector_type.is_empty() {
            return invalid("egressSelectorType", "is not supported; issuers are dialled directly");
        }
        Ok(())
    }
}

/// Whether `url` is an https URL with no user, query or fragment, as OIDC requires of an issuer.
pub fn is_plain_https_url(url: &str) -> bool {
    let has_no_user = |uri: Uri| uri.authority().is_some_and(|authority| !authority.as_str().contains('@'));
    url.starts_with("https://") && !url.contains(['?', '#']) && url.parse().is_ok_and(has_no_user)
}
