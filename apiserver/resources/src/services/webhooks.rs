//! Calls to the `clientConfig` of an admission or conversion webhook.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelson_kinds::network::parse_ip;
use keelson_model::ValueExt;
use keelson_net::outbound::{Client, Error, Settings};
use keelson_storage::Catalog;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::built_in;

/// With this many clients kept, all are dropped and made again as needed.
const MAX_CLIENTS: usize = 500;

type Result<T> = std::result::Result<T, String>;
/// The credentials to show to a webhook, given its `HOST:PORT`, or `NAME.NAMESPACE.svc:PORT` for a Service.
type Credentials = dyn Fn(&str) -> Result<Settings> + Send + Sync;

pub struct WebhookClient {
    route_to_endpoints: bool,
    credentials: Box<Credentials>,
    /// By the name that is verified, with its port, and by `caBundle`.
    clients: Mutex<HashMap<(String, String), Client>>,
}

/// Where a `clientConfig` points.
struct Target<'a> {
    /// As written in the URL, or `NAME.NAMESPACE.svc:PORT`.
    authority: String,
    /// With its escapes decoded.
    path: Vec<u8>,
    service: Option<Service<'a>>,
}

struct Service<'a> {
    namespace: &'a str,
    name: &'a str,
    port: i64,
}

impl<'a> Target<'a> {
    fn of(config: &'a Value) -> Result<Self> {
        let reference = &config["service"];
        if !reference.is_null() {
            let service = Service {
                namespace: reference["namespace"].text(),
                name: reference["name"].text(),
                port: reference["port"].as_i64().unwrap_or(443),
            };
            let authority = format!("{}:{}", service.host(), service.port);
            return Ok(Self { authority, path: reference["path"].text().into(), service: Some(service) });
        }
        let rest = match config["url"].text().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest,
            _ => return Err("the webhook's URL is not https".to_owned()),
        };
        // Validation lets an empty query and an empty fragment through.
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        Ok(Self { authority: authority.to_owned(), path: percent_decode_str(path).collect(), service: None })
    }

    fn host_and_port(&self) -> String {
        let has_port = self.authority.rsplit(']').next().is_some_and(|end| end.contains(':'));
        if has_port {
            self.authority.clone()
        } else {
            format!("{}:443", self.authority)
        }
    }
}

impl Service<'_> {
    fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

impl WebhookClient {
    pub fn new(route_to_endpoints: bool) -> Self {
        Self {
            route_to_endpoints,
            credentials: Box::new(|_| Ok(Settings::default())),
            clients: Mutex::default(),
        }
    }

    /// `credentials` is asked once for each `HOST:PORT`, which for a Service is `NAME.NAMESPACE.svc:PORT`.
    #[must_use]
    pub fn with_credentials(self, credentials: impl Fn(&str) -> Result<Settings> + Send + Sync + 'static) -> Self {
        Self { credentials: Box::new(credentials), ..self }
    }

    /// `Err` says why there is no answer, and never quotes a body.
    pub async fn post(&self, catalog: &Catalog, config: &Value, body: &Value, timeout: Duration) -> Result<Value> {
        let target = Target::of(config)?;
        let resource = format!("{}?timeout={}s", clean_path(&target.path), timeout.as_secs_f64().ceil());
        let failed = |cause: &str| format!("Post \"https://{}{resource}\": {cause}", target.authority);
        let address = match &target.service {
            Some(service) => self.locate(catalog, service).await.map_err(|cause| failed(&cause))?,
            None => target.authority.clone(),
        };
        let client = self.client(target.host_and_port(), target.service.as_ref().map(Service::host), config)?;
        client
            .post_json(&format!("https://{address}{resource}"), body, timeout)
            .await
            .map_err(|error| match error {
                Error::Timeout(_) => failed("context deadline exceeded"),
                Error::Connection(cause) if cause.contains("Connection refused") => {
                    failed(&format!("dial tcp {address}: connect: connection refused"))
                }
                Error::Connection(cause) => failed(&cause),
                Error::Status(code) => explain_status(code.as_u16()),
                Error::Setup(_) | Error::Answer(_) => error.to_string(),
            })
    }

    fn client(&self, target: String, server_name: Option<String>, config: &Value) -> Result<Client> {
        let key = (target, config["caBundle"].text().to_owned());
        let mut clients = self.clients.lock();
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
    async fn locate(&self, catalog: &Catalog, service: &Service<'_>) -> Result<String> {
        let &Service { namespace, name, port } = service;
        let found = async { built_in(catalog, "services")?.find(namespace, name).await }.await;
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
            ready_endpoints(catalog, namespace, name, wanted["name"].text()).map_err(|status| status.message)?;
        fastrand::choice(ready).ok_or_else(|| format!("no endpoints available for service {name:?}"))
    }
}

/// The shortest absolute path that means the same, escaped for a URL. A server in Go answers any other spelling with
/// a redirect, which is not followed, and envtest writes `//` into every webhook's URL.
fn clean_path(path: &[u8]) -> String {
    let mut segments = Vec::new();
    for segment in path.split(|byte| *byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(keelson_text::go::escape_url_path(segment)),
        }
    }
    format!("/{}", segments.join("/"))
}

/// Kubernetes' words for a status whose body is not shown.
fn explain_status(code: u16) -> String {
    let text = match code {
        400 => "the server rejected our request for an unknown reason",
        401 => "the server has asked for the client to provide credentials",
        404 => "the server could not find the requested resource",
        405 => "the server does not allow this method on the requested resource",
        409 => "the server reported a conflict",
        422 => "the server rejected our request due to an error in our request",
        429 => "the server has received too many requests and has asked us to try again later",
        503 => "the server is currently unable to handle the request",
        504 => {
            "the server was unable to return a response in the time allotted, but may still be processing the request"
        }
        500.. => {
            return format!("an error on the server (\"status {code}\") has prevented the request from succeeding");
        }
        _ => return format!("the server responded with the status code {code} but did not return more information"),
    };
    text.to_owned()
}

fn join(address: &Value, port: &Value) -> Option<String> {
    Some(std::net::SocketAddr::new(parse_ip(address.text())?, port.as_u64()?.try_into().ok()?).to_string())
}

/// From the Service's EndpointSlices, or else from its Endpoints, which no controller may be mirroring.
fn ready_endpoints(
    catalog: &Catalog,
    namespace: &str,
    name: &str,
    port_name: &str,
) -> keelson_model::status::Result<Vec<String>> {
    let port = |holder: &Value| {
        let named = holder["ports"].items().iter().find(|port| port["name"].text() == port_name);
        named.map_or(Value::Null, |port| port["port"].clone())
    };
    let mut slices = built_in(catalog, "endpointslices")?.all_cached(namespace)?;
    slices.retain(|slice| slice.label("kubernetes.io/service-name") == Some(name));
    let mut found = Vec::new();
    // Validation keeps loopback and link-local addresses out of the IP types only.
    for slice in slices.iter().map(|slice| slice.shared()).filter(|slice| slice["addressType"] != "FQDN") {
        let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
        found.extend(ready.filter_map(|endpoint| join(&endpoint["addresses"][0], &port(slice))));
    }
    if slices.is_empty()
        && let Some(endpoints) = built_in(catalog, "endpoints")?.cached(namespace, name)?
    {
        for subset in endpoints.shared()["subsets"].items() {
            found.extend(subset["addresses"].items().iter().filter_map(|address| join(&address["ip"], &port(subset))));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn url_called(config: &Value) -> String {
        let target = Target::of(config).unwrap();
        format!("{}{}", target.authority, clean_path(&target.path))
    }

    #[test]
    fn a_webhook_is_called_at_its_clean_path() {
        for (written, called) in [
            ("", "/"),
            ("/?", "/"),
            ("//mutate", "/mutate"),
            ("/a/./b/../c/", "/a/c"),
            ("/../..//a", "/a"),
            ("/a%2F%2fb/%2e%2e/%63", "/a/c"),
            ("/a b/é/x:y", "/a%20b/%C3%A9/x:y"),
        ] {
            let config = json!({"url": format!("https://[::1]:9443{written}")});
            assert_eq!(url_called(&config), format!("[::1]:9443{called}"));
        }
        let service = json!({"service": {"namespace": "n", "name": "s", "path": "/convert/"}});
        assert_eq!(url_called(&service), "s.n.svc:443/convert");
    }
}
