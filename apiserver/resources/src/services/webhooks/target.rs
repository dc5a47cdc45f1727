//! Reads where a webhook's `clientConfig` points.

use keelson_model::ValueExt;
use keelson_text::go::escape_url_path;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::WebhookError;

const DEFAULT_PORT: i64 = 443;

pub(super) struct Target<'a> {
    /// The host and any port as the URL has them, or `NAME.NAMESPACE.svc:PORT`.
    pub authority: String,
    /// With its escapes decoded, and so perhaps not UTF-8.
    path: Vec<u8>,
    /// `None` for a webhook that is given by its URL.
    pub service: Option<ServiceReference<'a>>,
}

pub(super) struct ServiceReference<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub port: i64,
}

impl<'a> Target<'a> {
    pub fn parse(config: &'a Value) -> Result<Self, WebhookError> {
        match &config["service"] {
            Value::Null => Self::of_url(config["url"].text()),
            reference => Ok(Self::of_service(reference)),
        }
    }

    fn of_service(reference: &'a Value) -> Self {
        let service = ServiceReference {
            namespace: reference["namespace"].text(),
            name: reference["name"].text(),
            port: reference["port"].as_i64().unwrap_or(DEFAULT_PORT),
        };
        let authority = format!("{}:{}", service.host(), service.port);
        Self { authority, path: reference["path"].text().into(), service: Some(service) }
    }

    fn of_url(url: &str) -> Result<Self, WebhookError> {
        let after_scheme = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => rest,
            _ => return Err(WebhookError::NotHttps),
        };
        // Validation lets an empty query and an empty fragment through.
        let before_query = after_scheme.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = before_query.split_once('/').unwrap_or((before_query, ""));
        Ok(Self { authority: authority.to_owned(), path: percent_decode_str(path).collect(), service: None })
    }

    /// The authority, with the default port if it has none.
    pub fn host_and_port(&self) -> String {
        // An IPv6 address has colons of its own, inside its brackets.
        let after_brackets = self.authority.rsplit(']').next().unwrap_or_default();
        if after_brackets.contains(':') {
            self.authority.clone()
        } else {
            format!("{}:{DEFAULT_PORT}", self.authority)
        }
    }

    /// The shortest absolute path that means the same, escaped for a URL. A server in Go answers any other form with a
    /// redirect, which is not followed, and envtest writes `//` into every webhook's URL.
    pub fn clean_path(&self) -> String {
        let mut segments = Vec::new();
        for segment in self.path.split(|byte| *byte == b'/') {
            match segment {
                b"" | b"." => {}
                b".." => _ = segments.pop(),
                _ => segments.push(escape_url_path(segment)),
            }
        }
        format!("/{}", segments.join("/"))
    }
}

impl ServiceReference<'_> {
    /// The Service's DNS name, which its certificate must be for.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn url_called(config: &Value) -> String {
        let target = Target::parse(config).unwrap();
        format!("{}{}", target.authority, target.clean_path())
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
