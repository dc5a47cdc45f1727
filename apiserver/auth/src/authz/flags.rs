//! kube-apiserver's flags for authorization. Each field's doc is the flag's help.

use std::path::PathBuf;
use std::time::Duration;

use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;

/// The flags that choose and configure the authorizers.
#[derive(clap::Args, Clone)]
#[group(id = "authorization")]
#[command(next_help_heading = "Authorization", about = None, long_about = None)]
pub struct Flags {
    /// The authorizers to ask, in order. The choices are Node, RBAC, Webhook, AlwaysAllow and AlwaysDeny [default:
    /// AlwaysAllow]
    #[arg(long, value_delimiter = ',', value_name = "MODES")]
    pub authorization_mode: Vec<String>,
    /// An AuthorizationConfiguration file, which replaces the other authorization flags. It is reloaded when it changes
    #[arg(long, file(), conflicts_with_all = ["authorization_mode", "authorization_webhook_config_file"])]
    pub authorization_config: Option<PathBuf>,
    /// A kubeconfig for the webhook that the Webhook mode asks
    #[arg(long, file())]
    pub(super) authorization_webhook_config_file: Option<PathBuf>,
    /// The API version of the SubjectAccessReviews that are sent to the authorization webhook
    #[arg(long, default_value = "v1beta1", value_parser = ["v1", "v1beta1"], value_name = "VERSION")]
    pub(super) authorization_webhook_version: String,
    /// How long to cache the authorization webhook's answers that allow a request
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", default_value = "5m")]
    pub(super) authorization_webhook_cache_authorized_ttl: Duration,
    /// How long to cache the authorization webhook's answers that do not allow a request
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", default_value = "30s")]
    pub(super) authorization_webhook_cache_unauthorized_ttl: Duration,
}

impl Flags {
    /// Whether the modes include `AlwaysAllow`, which is also the default. A configuration file is not looked into.
    pub fn allows_everyone(&self) -> bool {
        let modes = &self.authorization_mode;
        self.authorization_config.is_none() && (modes.is_empty() || modes.iter().any(|mode| mode == "AlwaysAllow"))
    }
}
