//! Calls to the `clientConfig` of an admission or conversion webhook.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelson_kinds::network::parse_ip;
use keelson_model::Fields;
use keelson_outbound::{Client, Settings};
use keelson_registry::Registry;
use parking_lot::Mutex;
use serde_json::Value;

use crate::built_in;

/// With this many clients kept, all are dropped and made again as needed.
const MAX_CLIENTS: usize = 500;

type Result<T> = std::result::Result<T, String>;
/// The credentials to show to a webhook, given its `HOST:PORT`, or `NAME.NAMESPACE.svc:PORT` for a Service.
type Credentials = dyn Fn(&str) -> Result<Settings> + Send + Sync;

pub struct Webhooks {
    route_to_endpoints: bool,
    credentials: Box<Credentials>,
    /// By the name that is verified, with its port, and by `caBundle`.
    clients: Mutex<HashMap<(String, String), Client>>,
}

impl Webhooks {
    pub fn new(route_to_endpoints: bool) -> Self {
        Self { route_to_endpoints, credentials: Box::new(|_| Ok(Settings::default())), clients: Mutex::default() }
    }

    /// `credentials` is asked once for each `HOST:PORT`, which for a Service is `NAME.NAMESPACE.svc:PORT`.
    #[must_use]
    pub fn with_credentials(self, credentials: impl Fn(&str) -> Result<Settings> + Send + Sync + 'static) -> Self {
        Self { credentials: Box::new(credentials), ..self }
    }

    /// `Err` says why there is no answer, and never quotes a body.
    pub async fn post(&self, registry: &Registry, config: &Value, body: &Value, timeout: Duration) -> Result<Value> {
        let service = &config["service"];
        let (mut url, client) = if service.is_null() {
            let url = config["url"].text();
            let rest = url.split_once("://").filter(|parts| parts.0.eq_ignore_ascii_case("https"));
            let host = rest.ok_or("the webhook's URL is not https")?.1.split('/').next().unwrap_or_default();
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            (url.to_owned(), self.client(if has_port { host.to_owned() } else { format!("{host}:443") }, None, config)?)
        } else {
            let (namespace, name) = (service["namespace"].text(), service["name"].text());
            let (verified, port) = (format!("{name}.{namespace}.svc"), service["port"].as_i64().unwrap_or(443));
            let url =
                format!("https://{}{}", self.locate(registry, namespace, name, port).await?, service["path"].text());
            (url, self.client(format!("{verified}:{port}"), Some(verified), config)?)
        };
        // An admission webhook is told how long it has.
        if body["kind"] == "AdmissionReview" {
            url += &format!("?timeout={}s", timeout.as_secs_f64().ceil());
        }
        client.post_json(&url, body, timeout).await.map_err(|error| error.to_string())
    }

    fn client(&self, target: String, server_name: Option<String>, config: &Value) -> Result<Client> {
        let (key, mut clients) = ((target, config["caBundle"].text().to_owned()), self.clients.lock());
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let bundle = STANDARD.decode(&key.1).map_err(|_| "caBundle is not base64")?;
        let given = (self.credentials)(&key.0)?;
        let authorities = Some(bundle).filter(|bundle| !bundle.is_empty()).or(given.authorities.clone());
        let client = Client::new(Settings { authorities, server_name, ..given }).map_err(|error| error.to_string())?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }

    /// `HOST:PORT` of a Service's port.
    async fn locate(&self, registry: &Registry, namespace: &str, name: &str, port: i64) -> Result<String> {
        let found = async { built_in(registry, "services")?.find(namespace, name).await }.await;
        let entry = found.map_err(|status| status.message)?.ok_or_else(|| format!("service {name:?} not found"))?;
        let spec = &entry.shared()["spec"];
        if spec["type"] == "ExternalName" {
            return Ok(format!("{}:{port}", spec["externalName"].text()));
        }
        let wanted = spec["ports"].items().iter().find(|each| each["port"] == port && each["protocol"] == "TCP");
        let wanted = wanted.ok_or_else(|| format!("no service port {port} found for service {name:?}"))?;
        if !self.route_to_endpoints {
            let address = join(&spec["clusterIP"], &wanted["port"]);
            return address.ok_or_else(|| format!("cannot route to service {name:?}, which has no cluster IP"));
        }
        let ready =
            ready_endpoints(registry, namespace, name, wanted["name"].text()).map_err(|status| status.message)?;
        fastrand::choice(ready).ok_or_else(|| format!("no endpoints available for service {name:?}"))
    }
}

fn join(address: &Value, port: &Value) -> Option<String> {
    Some(std::net::SocketAddr::new(parse_ip(address.text())?, port.as_u64()?.try_into().ok()?).to_string())
}

/// From the Service's EndpointSlices, or else from its Endpoints, which no controller may be mirroring.
fn ready_endpoints(
    registry: &Registry,
    namespace: &str,
    name: &str,
    port_name: &str,
) -> keelson_model::status::Result<Vec<String>> {
    let port = |holder: &Value| {
        let named = holder["ports"].items().iter().find(|port| port["name"].text() == port_name);
        named.map_or(Value::Null, |port| port["port"].clone())
    };
    let mut slices = built_in(registry, "endpointslices")?.all_cached(namespace);
    slices.retain(|slice| slice.label("kubernetes.io/service-name") == Some(name));
    let mut found = Vec::new();
    // Validation keeps loopback and link-local addresses out of the IP types only.
    for slice in slices.iter().map(|slice| slice.shared()).filter(|slice| slice["addressType"] != "FQDN") {
        let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
        found.extend(ready.filter_map(|endpoint| join(&endpoint["addresses"][0], &port(slice))));
    }
    if let Some(endpoints) = built_in(registry, "endpoints")?.cached(namespace, name).filter(|_| slices.is_empty()) {
        for subset in endpoints.shared()["subsets"].items() {
            found.extend(subset["addresses"].items().iter().filter_map(|address| join(&address["ip"], &port(subset))));
        }
    }
    Ok(found)
}
