//! kube-apiserver's flags for authentication. Each field's doc is the flag's help.

use std::path::PathBuf;
use std::time::Duration;

use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;

/// The flags that turn on and configure the methods of authentication.
#[derive(Clone, Default, clap::Args)]
#[group(id = "authentication")]
#[command(next_help_heading = "Authentication", about = None, long_about = None)]
pub struct Flags {
    /// Treat requests that have no credentials as the user system:anonymous. It is always off with the AlwaysAllow
    /// authorizer [default: true]
    #[arg(long, switch())]
    pub anonymous_auth: Option<bool>,
    /// The CA certificates that may sign client certificates. A certificate's common name is the user, and its
    /// organizations are the groups
    #[arg(long, file())]
    pub client_ca_file: Option<PathBuf>,
    /// A CSV file of static bearer tokens, with lines of the form token,name,uid,"group,group"
    #[arg(long, file())]
    pub token_auth_file: Option<PathBuf>,
    /// Accept the bootstrap tokens that are stored as Secrets in kube-system, with which new nodes join
    #[arg(long, switch())]
    pub enable_bootstrap_token_auth: Option<bool>,
    /// The audiences that identify this server. A token must be for one of them [default: the values of
    /// --service-account-issuer]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub api_audiences: Vec<String>,

    /// The issuer of service account tokens. If it is repeated, all are accepted and the first goes into new tokens
    #[arg(long, value_name = "URL")]
    pub service_account_issuer: Vec<String>,
    /// The private key that signs service account tokens
    #[arg(long, file())]
    pub service_account_signing_key_file: Option<PathBuf>,
    /// Keys or certificates that verify service account tokens. May be repeated [default: the signing key]
    #[arg(long, file())]
    pub service_account_key_file: Vec<PathBuf>,
    /// The URL of the service account public keys, as given in the issuer's discovery document [default: this server's
    /// /openid/v1/jwks]
    #[arg(long, value_name = "URL")]
    pub service_account_jwks_uri: Option<String>,
    /// Accept a service account token from a Secret only while the Secret and its account exist [default: true]
    #[arg(long, switch())]
    pub service_account_lookup: Option<bool>,
    /// The longest lifetime that a TokenRequest can get. A request for more is shortened to this
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub service_account_max_token_expiration: Option<Duration>,
    /// Make the tokens that are mounted into pods by default valid for a year, for clients that never reload them
    /// [default: true]
    #[arg(long, switch())]
    pub service_account_extend_token_expiration: Option<bool>,

    /// An AuthenticationConfiguration file, which lists OIDC issuers and the paths that may be anonymous. It is
    /// reloaded when it changes
    #[arg(long, file())]
    pub authentication_config: Option<PathBuf>,
    /// The URL of a single OIDC issuer whose tokens are accepted. For several issuers, use --authentication-config
    #[arg(long, value_name = "URL")]
    pub oidc_issuer_url: Option<String>,
    /// The client ID that OIDC tokens must have as their audience
    #[arg(long, value_name = "ID")]
    pub oidc_client_id: Option<String>,
    /// The CA certificates that verify the OIDC issuer's server [default: the system's]
    #[arg(long, file())]
    pub oidc_ca_file: Option<PathBuf>,
    /// The claim of an OIDC token that holds the user name [default: sub]
    #[arg(long, value_name = "CLAIM")]
    pub oidc_username_claim: Option<String>,
    /// A prefix for OIDC user names, or - for none [default: the issuer's URL and #, or none if the claim is email]
    #[arg(long, allow_hyphen_values = true, value_name = "PREFIX")]
    pub oidc_username_prefix: Option<String>,
    /// The claim of an OIDC token that lists the user's groups
    #[arg(long, value_name = "CLAIM")]
    pub oidc_groups_claim: Option<String>,
    /// A prefix for OIDC group names
    #[arg(long, value_name = "PREFIX")]
    pub oidc_groups_prefix: Option<String>,
    /// A claim that every OIDC token must have, with its value. May be repeated
    #[arg(long, value_name = "CLAIM=VALUE")]
    pub oidc_required_claim: Vec<String>,
    /// The algorithms that OIDC tokens may be signed with [default: RS256]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub oidc_signing_algs: Vec<String>,

    /// A kubeconfig for a webhook that is asked about the bearer tokens that no other method accepts
    #[arg(long, file())]
    pub authentication_token_webhook_config_file: Option<PathBuf>,
    /// The API version of the TokenReviews that are sent to the token webhook [default: v1beta1]
    #[arg(long, value_parser = ["v1", "v1beta1"], value_name = "VERSION")]
    pub authentication_token_webhook_version: Option<String>,
    /// How long the token webhook's answers are cached [default: 2m]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    pub authentication_token_webhook_cache_ttl: Option<Duration>,

    /// The CA certificates that may sign the client certificates of front proxies, which name the user in request
    /// headers
    #[arg(long, file())]
    pub requestheader_client_ca_file: Option<PathBuf>,
    /// The common names that a front proxy's certificate may have [default: any]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_allowed_names: Vec<String>,
    /// The headers in which a front proxy gives the user name, such as X-Remote-User
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_username_headers: Vec<String>,
    /// The headers in which a front proxy gives the user's UID, such as X-Remote-Uid
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_uid_headers: Vec<String>,
    /// The headers in which a front proxy gives the user's groups, such as X-Remote-Group
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_group_headers: Vec<String>,
    /// The prefixes of the headers in which a front proxy gives extra user information, such as X-Remote-Extra-
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub requestheader_extra_headers_prefix: Vec<String>,
}
