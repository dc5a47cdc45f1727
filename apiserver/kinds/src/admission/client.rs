//! The checks of where a webhook is.

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};

use crate::common::FieldRef;
use crate::rules::Rules;

/// A webhook's URL. No cause shows the user information in it, since that may hold a password.
pub fn validate_webhook_url(url: FieldRef, errors: &mut FieldErrors) {
    const FORM: &str = "; desired format: https://host[/path]";
    let (rest, fragment) = url.text().split_once('#').unwrap_or((url.text(), ""));
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = address.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", address));
    let authority = rest.strip_prefix("//").and_then(|rest| rest.split('/').next()).unwrap_or_default();
    if !authority.is_empty() && !keelson_cel::has_format("uri", address) {
        return errors.required(url, format_args!("url must be a valid URL{FORM}"));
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

pub fn validate_webhook_service(service: FieldRef, errors: &mut FieldErrors) {
    // Upstream reports each of these two at the other's path.
    for (key, reported) in [("namespace", "name"), ("name", "namespace")] {
        if service[key].text().is_empty() {
            errors.required(service.field(reported), "");
        }
    }
    crate::network::called_port(service.field("port"), errors);
    check_service_path(service.field("path"), errors);
}

/// The path at which a webhook's Service is called. An absent one is valid.
fn check_service_path(path: FieldRef, errors: &mut FieldErrors) {
    if matches!(path.text(), "" | "/") {
        return;
    }
    if !path.text().starts_with('/') {
        errors.refuse(path, "must start with a '/'");
    }
    let mut rest = path.text().chars();
    rest.next();
    for (index, segment) in rest.as_str().strip_suffix('/').unwrap_or(rest.as_str()).split('/').enumerate() {
        if segment.is_empty() {
            errors.refuse(path, format_args!("segment[{index}] may not be empty"));
        } else if let Err(faults) = names::dns_subdomain(segment) {
            faults.iter().for_each(|why| errors.refuse(path, format_args!("segment[{index}]: {why}")));
        }
    }
}
