//! Which authorizers are asked, by flags or by an `AuthorizationConfiguration` file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use keelson_cel::{Environment, Type};
use keelson_net::outbound::Client;
use serde::Deserialize;

use crate::authz::chain::Link;
use crate::authz::webhook::Webhook;

const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONDITIONS: usize = 64;

#[derive(clap::Args, Clone)]
#[group(id = "authorization")]
#[command(next_help_heading = "Authorization")]
pub struct Flags {
    /// The authorizers in order, of Node, RBAC, Webhook, AlwaysAllow and AlwaysDeny [default: AlwaysAllow]
    #[arg(long, value_delimiter = ',', value_name = "MODES")]
    pub authorization_mode: Vec<String>,
    /// An AuthorizationConfiguration, in place of the other flags. It is read again when it changes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["authorization_mode", "authorization_webhook_config_file"])]
    pub authorization_config: Option<PathBuf>,
    /// The kubeconfig of the Webhook mode
    #[arg(long, value_name = "FILE")]
    authorization_webhook_config_file: Option<PathBuf>,
    /// The version of SubjectAccessReview that the webhook takes
    #[arg(long, default_value = "v1beta1", value_parser = ["v1", "v1beta1"], value_name = "VERSION")]
    authorization_webhook_version: String,
    /// How long the webhook's yes is remembered
    #[arg(long, default_value = "5m", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    authorization_webhook_cache_authorized_ttl: Duration,
    /// How long its no is remembered
    #[arg(long, default_value = "30s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    authorization_webhook_cache_unauthorized_ttl: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Configuration {
    api_version: String,
    kind: String,
    authorizers: Vec<Authorizer>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Authorizer {
    r#type: String,
    name: String,
    webhook: Option<WebhookSettings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WebhookSettings {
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
    connection_info: Connection,
    match_conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Connection {
    r#type: String,
    kube_config_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Condition {
    expression: String,
}

impl Flags {
    /// Whether every request that is authenticated is allowed.
    pub fn allows_everyone(&self) -> bool {
        let modes = &self.authorization_mode;
        self.authorization_config.is_none() && (modes.is_empty() || modes.iter().any(|mode| mode == "AlwaysAllow"))
    }

    pub(crate) fn links(&self) -> Result<Vec<Link>, String> {
        let file = self.authorization_webhook_config_file.as_deref();
        if let Some(path) = &self.authorization_config {
            return configured(path).map_err(|cause| format!("--authorization-config {}: {cause}", path.display()));
        } else if file.is_some() != self.authorization_mode.iter().any(|mode| mode == "Webhook") {
            return Err("--authorization-mode=Webhook and --authorization-webhook-config-file need each other".into());
        } else if self.authorization_mode.is_empty() {
            return Ok(vec![Link::Allow]);
        }
        let link = |mode: &String| match file.filter(|_| mode == "Webhook") {
            None => plain(mode),
            Some(file) => Ok(Link::Webhook(Box::new(Webhook {
                version: self.authorization_webhook_version.clone(),
                allowed_for: self.authorization_webhook_cache_authorized_ttl,
                refused_for: self.authorization_webhook_cache_unauthorized_ttl,
                ..connect(file)?
            }))),
        };
        self.authorization_mode.iter().map(link).collect()
    }
}

fn plain(mode: &str) -> Result<Link, String> {
    Ok(match mode {
        "Node" => Link::Node,
        "RBAC" => Link::Rbac,
        "AlwaysAllow" => Link::Allow,
        "AlwaysDeny" => Link::Deny,
        _ => {
            return Err(format!(
                "the authorizer {mode:?} is not one of Node, RBAC, Webhook, AlwaysAllow and AlwaysDeny"
            ));
        }
    })
}

fn connect(kubeconfig: &Path) -> Result<Webhook, String> {
    let (client, url) = Client::from_kubeconfig(kubeconfig).map_err(|error| error.to_string())?;
    Ok(Webhook {
        client,
        url,
        version: "v1".to_owned(),
        timeout: MAX_TIMEOUT,
        allowed_for: Duration::from_secs(300),
        refused_for: Duration::from_secs(30),
        denies_on_failure: false,
        conditions: Vec::new(),
        answers: Default::default(),
    })
}

fn configured(path: &Path) -> Result<Vec<Link>, String> {
    let file: Configuration = keelson_model::configuration::read_file(path).map_err(|error| error.to_string())?;
    if file.kind != "AuthorizationConfiguration" || !file.api_version.starts_with("apiserver.config.k8s.io/v1") {
        return Err("it must be an AuthorizationConfiguration of apiserver.config.k8s.io/v1".to_owned());
    } else if file.authorizers.is_empty() {
        return Err("it names no authorizer".to_owned());
    }
    let link = |Authorizer { r#type, name, webhook }| {
        let link = match (r#type == "Webhook", webhook) {
            (true, Some(settings)) => configured_webhook(settings).map(Box::new).map(Link::Webhook),
            (false, None) => plain(&r#type),
            _ => Err("`webhook` must be given for the type Webhook, and only for it".to_owned()),
        };
        link.map_err(|cause| format!("the authorizer {name:?}: {cause}"))
    };
    file.authorizers.into_iter().map(link).collect()
}

fn configured_webhook(settings: WebhookSettings) -> Result<Webhook, String> {
    let require = |holds: bool, otherwise: &str| if holds { Ok(()) } else { Err(otherwise.to_owned()) };
    let duration = |text: &str| keelson_text::go::parse_duration(text).map_err(|error| format!("{text:?}: {error}"));
    let ttl = |cached: Option<bool>, given: Option<String>, default| match (cached, given.as_deref().map(duration)) {
        (Some(false), _) => Ok(Duration::ZERO),
        (_, None | Some(Ok(Duration::ZERO))) => Ok(default),
        (_, Some(given)) => given,
    };
    let timeout = duration(&settings.timeout)?;
    let conditions = settings.match_conditions.unwrap_or_default();
    let version = settings.subject_access_review_version;
    require(!timeout.is_zero() && timeout <= MAX_TIMEOUT, "timeout must be above 0s and at most 30s")?;
    require(["v1", "v1beta1"].contains(&&*version), "subjectAccessReviewVersion must be v1 or v1beta1")?;
    require(
        ["NoOpinion", "Deny"].contains(&&*settings.failure_policy),
        "failurePolicy must be NoOpinion or Deny",
    )?;
    require(conditions.len() <= MAX_CONDITIONS, "there may be at most 64 matchConditions")?;
    let condition_version = settings.match_condition_subject_access_review_version;
    require(
        conditions.is_empty() || condition_version.as_deref() == Some("v1"),
        "matchConditions need matchConditionSubjectAccessReviewVersion: v1",
    )?;
    let Connection { r#type, kube_config_file } = settings.connection_info;
    let file = kube_config_file.filter(|_| r#type == "KubeConfigFile");
    let plain = connect(&file.ok_or("connectionInfo must have the type KubeConfigFile, and a kubeConfigFile")?)?;
    let environment = Environment::new().with_variable("request", Type::dynamic());
    let compile = |condition: &Condition| environment.compile(&condition.expression).map_err(|error| error.to_string());
    Ok(Webhook {
        version,
        timeout,
        allowed_for: ttl(settings.cache_authorized_requests, settings.authorized_ttl, plain.allowed_for)?,
        refused_for: ttl(settings.cache_unauthorized_requests, settings.unauthorized_ttl, plain.refused_for)?,
        denies_on_failure: settings.failure_policy == "Deny",
        conditions: conditions.iter().map(compile).collect::<Result<_, _>>()?,
        ..plain
    })
}
