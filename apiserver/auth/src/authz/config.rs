//! Builds the list of authorizers from the flags, or from an `AuthorizationConfiguration` file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keelson_cel::{CompileError, Environment, Program, Type};
use keelson_model::configuration;
use keelson_net::files::ReadError;
use keelson_net::outbound::{Client, KubeconfigError};
use keelson_text::go::{DurationError, parse_duration};
use serde::Deserialize;

use super::Flags;
use super::chain::Mode;
use super::webhook::{FailurePolicy, WebhookAuthorizer, WebhookSettings};

const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MATCH_CONDITIONS: usize = 64;
const DEFAULT_AUTHORIZED_TTL: Duration = Duration::from_secs(300);
const DEFAULT_UNAUTHORIZED_TTL: Duration = Duration::from_secs(30);

/// What is wrong with the authorization flags, or with a file that they name.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// The configuration file cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// The configuration file is invalid.
    #[error("--authorization-config {}: {cause}", path.display())]
    File {
        /// The value of the flag.
        path: PathBuf,
        /// What is wrong in the file.
        cause: Box<InvalidFile>,
    },
    /// Only one of the two flags of the Webhook mode is given.
    #[error("--authorization-mode=Webhook and --authorization-webhook-config-file need each other")]
    UnpairedWebhookFlags,
    /// An item of `--authorization-mode` cannot be set up.
    #[error(transparent)]
    Mode(#[from] InvalidAuthorizer),
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidFile {
    #[error(transparent)]
    Parse(#[from] configuration::FileError),
    #[error("it must be an AuthorizationConfiguration of apiserver.config.k8s.io/v1")]
    WrongKind,
    #[error("it names no authorizer")]
    Empty,
    #[error("the authorizer {name:?}: {cause}")]
    Authorizer { name: String, cause: InvalidAuthorizer },
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidAuthorizer {
    #[error("the authorizer {0:?} is not one of Node, RBAC, Webhook, AlwaysAllow and AlwaysDeny")]
    UnknownType(String),
    #[error("`webhook` must be given for the type Webhook, and only for it")]
    WebhookSection,
    #[error("{text:?}: {cause}")]
    Duration { text: String, cause: DurationError },
    #[error("timeout must be above 0s and at most 30s")]
    Timeout,
    #[error("subjectAccessReviewVersion must be v1 or v1beta1")]
    ReviewVersion,
    #[error("failurePolicy must be NoOpinion or Deny")]
    FailurePolicy,
    #[error("there may be at most {MAX_MATCH_CONDITIONS} matchConditions")]
    TooManyConditions,
    #[error("matchConditions need matchConditionSubjectAccessReviewVersion: v1")]
    ConditionVersion,
    #[error("connectionInfo must have the type KubeConfigFile, and a kubeConfigFile")]
    ConnectionInfo,
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    Condition(#[from] CompileError),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AuthorizationConfig {
    api_version: String,
    kind: String,
    authorizers: Vec<AuthorizerConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AuthorizerConfig {
    r#type: String,
    name: String,
    webhook: Option<WebhookConfig>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WebhookConfig {
    timeout: String,
    #[serde(rename = "authorizedTTL")]
    authorized_ttl: Option<String>,
    #[serde(rename = "unauthorizedTTL")]
    unauthorized_ttl: Option<String>,
    cache_authorized_requests: Option<bool>,
    cache_unauthorized_requests: Option<bool>,
    subject_access_review_version: String,
    match_condition_subject_access_review_version: Option<String>,
    failure_policy: String,
    connection_info: ConnectionInfo,
    match_conditions: Option<Vec<MatchCondition>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ConnectionInfo {
    r#type: String,
    kube_config_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MatchCondition {
    expression: String,
}

/// Returns the authorizers in the order in which they are asked. With no flag at all, that is `AlwaysAllow` alone.
pub(super) fn load(flags: &Flags) -> Result<Vec<Mode>, ConfigError> {
    match &flags.authorization_config {
        Some(path) => from_file(path).map_err(|cause| ConfigError::File { path: path.clone(), cause }),
        None => from_flags(flags),
    }
}

fn from_flags(flags: &Flags) -> Result<Vec<Mode>, ConfigError> {
    let kubeconfig = flags.authorization_webhook_config_file.as_deref();
    if kubeconfig.is_some() != flags.authorization_mode.iter().any(|name| name == "Webhook") {
        return Err(ConfigError::UnpairedWebhookFlags);
    }
    if flags.authorization_mode.is_empty() {
        return Ok(vec![Mode::AlwaysAllow]);
    }
    let mut modes = Vec::new();
    for name in &flags.authorization_mode {
        modes.push(match kubeconfig {
            Some(kubeconfig) if name == "Webhook" => webhook_from_flags(flags, kubeconfig)?,
            _ => built_in_mode(name)?,
        });
    }
    Ok(modes)
}

fn webhook_from_flags(flags: &Flags, kubeconfig: &Path) -> Result<Mode, InvalidAuthorizer> {
    let (client, url) = Client::from_kubeconfig(kubeconfig)?;
    let settings = WebhookSettings {
        url,
        review_version: flags.authorization_webhook_version.clone(),
        timeout: MAX_TIMEOUT,
        authorized_ttl: flags.authorization_webhook_cache_authorized_ttl,
        unauthorized_ttl: flags.authorization_webhook_cache_unauthorized_ttl,
        failure_policy: FailurePolicy::NoOpinion,
        match_conditions: Vec::new(),
    };
    Ok(Mode::Webhook(Box::new(WebhookAuthorizer::new(client, settings))))
}

fn built_in_mode(name: &str) -> Result<Mode, InvalidAuthorizer> {
    match name {
        "Node" => Ok(Mode::Node),
        "RBAC" => Ok(Mode::Rbac),
        "AlwaysAllow" => Ok(Mode::AlwaysAllow),
        "AlwaysDeny" => Ok(Mode::AlwaysDeny),
        _ => Err(InvalidAuthorizer::UnknownType(name.to_owned())),
    }
}

fn from_file(path: &Path) -> Result<Vec<Mode>, Box<InvalidFile>> {
    let config: AuthorizationConfig = configuration::read_file(path).map_err(InvalidFile::Parse)?;
    // The prefix also matches v1alpha1 and v1beta1, which have the same fields.
    if config.kind != "AuthorizationConfiguration" || !config.api_version.starts_with("apiserver.config.k8s.io/v1") {
        return Err(InvalidFile::WrongKind.into());
    }
    if config.authorizers.is_empty() {
        return Err(InvalidFile::Empty.into());
    }
    let mut modes = Vec::new();
    for AuthorizerConfig { r#type, name, webhook } in config.authorizers {
        let mode = match webhook {
            Some(webhook) if r#type == "Webhook" => webhook_from_config(webhook),
            None if r#type != "Webhook" => built_in_mode(&r#type),
            _ => Err(InvalidAuthorizer::WebhookSection),
        };
        modes.push(mode.map_err(|cause| InvalidFile::Authorizer { name, cause })?);
    }
    Ok(modes)
}

fn webhook_from_config(config: WebhookConfig) -> Result<Mode, InvalidAuthorizer> {
    let timeout = duration(&config.timeout)?;
    if timeout.is_zero() || timeout > MAX_TIMEOUT {
        return Err(InvalidAuthorizer::Timeout);
    }
    if !matches!(config.subject_access_review_version.as_str(), "v1" | "v1beta1") {
        return Err(InvalidAuthorizer::ReviewVersion);
    }
    let failure_policy = match config.failure_policy.as_str() {
        "NoOpinion" => FailurePolicy::NoOpinion,
        "Deny" => FailurePolicy::Deny,
        _ => return Err(InvalidAuthorizer::FailurePolicy),
    };
    let conditions = config.match_conditions.unwrap_or_default();
    if conditions.len() > MAX_MATCH_CONDITIONS {
        return Err(InvalidAuthorizer::TooManyConditions);
    }
    if !conditions.is_empty() && config.match_condition_subject_access_review_version.as_deref() != Some("v1") {
        return Err(InvalidAuthorizer::ConditionVersion);
    }

    let (client, url) = match &config.connection_info.kube_config_file {
        Some(path) if config.connection_info.r#type == "KubeConfigFile" => Client::from_kubeconfig(path)?,
        _ => return Err(InvalidAuthorizer::ConnectionInfo),
    };
    let settings = WebhookSettings {
        url,
        review_version: config.subject_access_review_version,
        timeout,
        authorized_ttl: cache_ttl(config.cache_authorized_requests, config.authorized_ttl, DEFAULT_AUTHORIZED_TTL)?,
        unauthorized_ttl: cache_ttl(
            config.cache_unauthorized_requests,
            config.unauthorized_ttl,
            DEFAULT_UNAUTHORIZED_TTL,
        )?,
        failure_policy,
        match_conditions: compile_conditions(&conditions)?,
    };
    Ok(Mode::Webhook(Box::new(WebhookAuthorizer::new(client, settings))))
}

/// A TTL of zero stands for the default. Only the separate switch turns the cache off.
fn cache_ttl(is_enabled: Option<bool>, ttl: Option<String>, default: Duration) -> Result<Duration, InvalidAuthorizer> {
    if is_enabled == Some(false) {
        return Ok(Duration::ZERO);
    }
    let Some(ttl) = ttl else { return Ok(default) };
    let ttl = duration(&ttl)?;
    Ok(if ttl.is_zero() { default } else { ttl })
}

fn duration(text: &str) -> Result<Duration, InvalidAuthorizer> {
    parse_duration(text).map_err(|cause| InvalidAuthorizer::Duration { text: text.to_owned(), cause })
}

fn compile_conditions(conditions: &[MatchCondition]) -> Result<Vec<Program>, CompileError> {
    let environment = Environment::new().with_variable("request", Type::dynamic());
    conditions.iter().map(|condition| environment.compile(&condition.expression)).collect()
}
