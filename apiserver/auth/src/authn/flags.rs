//! kube-apiserver's flags for authentication.

use std::path::PathBuf;
use std::time::Duration;

use keelson_text::flags::GoStyle;

// No doc comment here: clap would show it as the description of the command.
#[derive(Clone, Default, clap::Args)]
#[group(id = "authentication")]
#[command(next_help_heading = "Authentication")]
pub struct Flags {
    /// Whether requests with no credentials go on as system:anonymous [default: true]
    #[arg(long, switch())]
    pub anonymous_auth: Option<bool>,
    /// The authorities of client certificates
    #[arg(long, file())]
    pub client_ca_file: Option<PathBuf>,
    /// Static tokens, as lines of token,name,uid,"group,group"
    #[arg(long, file())]
    pub token_auth_file: Option<PathBuf>,
    /// Accept the bootstrap tokens among the Secrets of kube-system
    #[arg(long, switch())]
    pub enable_bootstrap_token_auth: Option<bool>,
    /// The audiences that stand for this server [default: the service account issuers]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub api_audiences: Vec<String>,

    /// An issuer of service account tokens. The first is written into new ones
    #[arg(long, value_name = "URL")]
    pub service_account_issuer: Vec<String>,
    /// The private key that signs service account tokens
    #[arg(long, file())]
    pub service_account_signing_key_file: Option<PathBuf>,
    /// Keys or certificates that verify service account tokens
    #[arg(long, file())]
    pub service_account_key_file: Vec<PathBuf>,
    /// Where the discovery document says that the keys are
    #[arg(long, value_name = "URL")]
    pub service_account_jwks_uri: Option<String>,
    /// Whether a token from a Secret works only while the Secret and its account exist [default: true]
    #[arg(long, switch())]
    pub service_account_lookup: Option<bool>,
    /// The longest life of a requested token
    #[arg(long, value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    pub service_account_max_token_expiration: Option<Duration>,
    /// Whether the tokens that pods get by default last a year [default: true]
    #[arg(long, switch())]
    pub service_account_extend_token_expiration: Option<bool>,

    /// An AuthenticationConfiguration: OIDC issuers and anonymous paths
    #[arg(long, file())]
    pub authentication_config: Option<PathBuf>,
    /// The one OIDC issuer, in place of --authentication-config
    #[arg(long, value_name = "URL")]
    pub oidc_issuer_url: Option<String>,
    /// The audience of its tokens
    #[arg(long, value_name = "ID")]
    pub oidc_client_id: Option<String>,
    /// The authorities of its certificate [default: the system's]
    #[arg(long, file())]
    pub oidc_ca_file: Option<PathBuf>,
    /// The claim that names the user [default: sub]
    #[arg(long, value_name = "CLAIM")]
    pub oidc_username_claim: Option<String>,
    /// Goes before user names; - for nothing [default: the issuer and #, unless the claim is email]
    #[arg(long, allow_hyphen_values = true, value_name = "PREFIX")]
    pub oidc_username_prefix: Option<String>,
    /// The claim that lists the user's groups
    #[arg(long, value_name = "CLAIM")]
    pub oidc_groups_claim: Option<String>,
    /// Goes before group names
    #[arg(long, value_name = "PREFIX")]
    pub oidc_groups_prefix: Option<String>,
    /// A claim that every token must have
    #[arg(long, value_name = "CLAIM=VALUE")]
    pub oidc_required_claim: Vec<String>,
    /// The algorithms that tokens may be signed with [default: RS256]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub oidc_signing_algs: Vec<String>,

    /// A kubeconfig for a service that reviews tokens
    #[arg(long, file())]
    pub authentication_token_webhook_config_file: Option<PathBuf>,
    /// The version of TokenReview that it speaks [default: v1beta1]
    #[arg(long, value_parser = ["v1", "v1beta1"], value_name = "VERSION")]
    pub authentication_token_webhook_version: Option<String>,
    /// How long its answers are remembered [default: 2m]
    #[arg(long, value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    pub authentication_token_webhook_cache_ttl: Option<Duration>,

    /// The authorities of front proxies, which name users in headers
    #[arg(long, file())]
    pub requestheader_client_ca_file: Option<PathBuf>,
    /// The common names of front proxies [default: any]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_allowed_names: Vec<String>,
    /// The headers that may name the user, such as X-Remote-User
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_username_headers: Vec<String>,
    /// The headers that may give the UID, such as X-Remote-Uid
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_uid_headers: Vec<String>,
    /// The headers that name groups, such as X-Remote-Group
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_group_headers: Vec<String>,
    /// What the headers with extra values begin with, such as X-Remote-Extra-
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_extra_headers_prefix: Vec<String>,
}
