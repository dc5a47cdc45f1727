//! Calls to the `clientConfig` of an admission or conversion webhook, which is a URL or a reference to a Service.
//!
//! A Service is called at its cluster IP or at one of its endpoints, and its certificate must be for its DNS name. What
//! is sent, and what a failure leads to, is left to the caller.

mod error;
mod resolve;
mod target;

use std::fmt::Display;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_net::outbound::{self, Client, Settings};
use keelson_storage::Catalog;
use quick_cache::sync::Cache;
use serde_json::Value;

pub use self::error::{PostError, WebhookError};
use self::resolve::Routing;
use self::target::{ServiceReference, Target};

/// How many HTTPS clients are kept, each with its open connections.
const MAX_CLIENTS: usize = 500;

/// Posts to webhooks, and keeps a client for each.
pub struct WebhookClient {
    routing: Routing,
    credentials: Box<FindCredentials>,
    clients: Cache<ClientKey, Client>,
}

/// Gives the credentials to show to the webhook at a `HOST:PORT`.
type FindCredentials = dyn Fn(&str) -> Result<Settings, WebhookError> + Send + Sync;

/// Webhooks that agree in both of these share a client.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientKey {
    /// The name that the certificate is verified for, with the port.
    host_and_port: String,
    ca_bundle: String,
}

impl WebhookClient {
    /// A client that shows no credentials. `route_to_endpoints` is the value of `--enable-aggregator-routing`.
    pub fn new(route_to_endpoints: bool) -> Self {
        Self {
            routing: if route_to_endpoints {
                Routing::Endpoint
            } else {
                Routing::ClusterIp
            },
            credentials: Box::new(|_| Ok(Settings::default())),
            clients: Cache::new(MAX_CLIENTS),
        }
    }

    /// `credentials` is asked once for each new client. It is given the webhook's `HOST:PORT`, which for a Service is
    /// `NAME.NAMESPACE.svc:PORT`. Its error fails the call.
    #[must_use]
    pub fn with_credentials<E: Display>(
        self,
        credentials: impl Fn(&str) -> Result<Settings, E> + Send + Sync + 'static,
    ) -> Self {
        let credentials =
            move |webhook: &str| credentials(webhook).map_err(|error| WebhookError::Credentials(error.to_string()));
        Self { credentials: Box::new(credentials), ..self }
    }

    /// Posts `body` to the webhook whose `clientConfig` is `config`, and gives its answer.
    pub async fn post(
        &self,
        catalog: &Catalog,
        config: &Value,
        body: &Value,
        timeout: Duration,
    ) -> Result<Value, WebhookError> {
        let target = Target::parse(config)?;
        let path_and_query = format!("{}?timeout={}s", target.clean_path(), timeout.as_secs_f64().ceil());
        // Errors show the URL by which the webhook is known, and not the address that was dialled.
        let post_error =
            |cause| WebhookError::Post { url: format!("https://{}{path_and_query}", target.authority), cause };

        let address = match &target.service {
            Some(service) => resolve::address_of(catalog, service, self.routing).await.map_err(post_error)?,
            None => target.authority.clone(),
        };
        let client = self.client_for(&target, config["caBundle"].text())?;
        let answer = client.post_json(&format!("https://{address}{path_and_query}"), body, timeout).await;
        answer.map_err(|error| match error {
            outbound::Error::Timeout(_) => post_error(PostError::Timeout),
            outbound::Error::Connection(cause) if cause.contains("Connection refused") => {
                post_error(PostError::Refused { address })
            }
            outbound::Error::Connection(cause) => post_error(PostError::Connection(cause)),
            outbound::Error::Status(code) => WebhookError::Status(code),
            outbound::Error::Setup(_) | outbound::Error::Answer(_) => WebhookError::Client(error),
        })
    }

    fn client_for(&self, target: &Target, ca_bundle: &str) -> Result<Client, WebhookError> {
        let key = ClientKey { host_and_port: target.host_and_port(), ca_bundle: ca_bundle.to_owned() };
        self.clients.get_or_insert_with(&key, || {
            let ca_bundle = BASE64_STANDARD.decode(ca_bundle).map_err(|_| WebhookError::MalformedCaBundle)?;
            let mut settings = (self.credentials)(&key.host_and_port)?;
            if !ca_bundle.is_empty() {
                settings.authorities = Some(ca_bundle);
            }
            settings.server_name = target.service.as_ref().map(ServiceReference::host);
            Client::new(settings).map_err(|error| WebhookError::Client(error.into()))
        })
    }
}
