//! Validates the two ways to say where a webhook is: a URL, or a reference to a Service.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};

use crate::common::FieldRef;
use crate::rules::FieldChecks;

/// Validates a webhook's URL. No error shows the URL's user information, which may hold a password.
pub fn validate_webhook_url(url: FieldRef, errors: &mut FieldErrors) {
    const FORM: &str = "; desired format: https://host[/path]";
    // The URL is split by hand, because each part has its own error, as after Go's lenient `url.Parse`.
    let (rest, fragment) = url.text().split_once('#').unwrap_or((url.text(), ""));
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = address.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", address));
    let authority = rest.strip_prefix("//").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    if !authority.is_empty() && !keelson_cel::has_format("uri", address) {
        errors.required(url, format_args!("url must be a valid URL{FORM}"));
        return;
    }
    if !scheme.eq_ignore_ascii_case("https") {
        errors.invalid(url, scheme.to_lowercase(), format_args!("'https' is the only allowed URL scheme{FORM}"));
    }
    if authority.rsplit('@').next().is_none_or(str::is_empty) {
        errors.invalid(url, "", format_args!("host must be specified{FORM}"));
    }
    if authority.contains('@') {
        errors.invalid(url, "", "user information is not permitted in the URL");
    }
    if !fragment.is_empty() {
        errors.invalid(url, fragment, "fragments are not permitted in the URL");
    }
    if !query.is_empty() {
        errors.invalid(url, query, "query parameters are not permitted in the URL");
    }
}

fn is_scheme(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    text.starts_with(|first: char| first.is_ascii_alphabetic()) && text.bytes().all(is_allowed)
}

/// Validates a `ServiceReference`.
pub fn validate_webhook_service(service: FieldRef, errors: &mut FieldErrors) {
    // Upstream reports each of these two fields under the other's path.
    errors.require(service.field_as("namespace", "name"));
    errors.require(service.field_as("name", "namespace"));
    crate::network::validate_service_reference_port(service.field("port"), errors);
    validate_service_path(service.field("path"), errors);
}

/// Validates the path at which a webhook's Service is called. An absent path is valid.
fn validate_service_path(path: FieldRef, errors: &mut FieldErrors) {
    if matches!(path.text(), "" | "/") {
        return;
    }
    if !path.text().starts_with('/') {
        errors.invalid_field(path, "must start with a '/'");
    }
    // As in upstream, the first character is skipped even if it is not a slash.
    let mut characters = path.text().chars();
    characters.next();
    let segments = characters.as_str();
    for (index, segment) in segments.strip_suffix('/').unwrap_or(segments).split('/').enumerate() {
        if segment.is_empty() {
            errors.invalid_field(path, format_args!("segment[{index}] may not be empty"));
        } else if let Err(violations) = names::dns_subdomain(segment) {
            for detail in violations.iter() {
                errors.invalid_field(path, format_args!("segment[{index}]: {detail}"));
            }
        }
    }
}
