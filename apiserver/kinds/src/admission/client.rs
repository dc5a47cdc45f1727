//! The checks of where a webhook is.

use keelson_model::status::Causes;
use keelson_model::{Fields, names};

use crate::common::Place;

/// No cause shows the URL, since it may hold a password.
pub fn check_url(url: Place, causes: &mut Causes) {
    let (rest, fragment) = url.text().split_once('#').unwrap_or((url.text(), ""));
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = address.split_once("://").unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    if !authority.is_empty() && !keelson_cel::has_format("uri", address) {
        return causes.required(url, "url must be a valid URL");
    }
    let faults = [
        (!scheme.eq_ignore_ascii_case("https"), "'https' is the only allowed URL scheme"),
        (authority.is_empty(), "host must be specified"),
        (authority.contains('@'), "user information is not permitted in the URL"),
        (!fragment.is_empty(), "fragments are not permitted in the URL"),
        (!query.is_empty(), "query parameters are not permitted in the URL"),
    ];
    faults.iter().filter(|fault| fault.0).for_each(|(_, why)| causes.invalid(url, "", why));
}

pub fn check_service(service: Place, causes: &mut Causes) {
    // Upstream reports each of these two at the other's path.
    for (key, reported) in [("name", "namespace"), ("namespace", "name")] {
        if service[key].text().is_empty() {
            causes.required(service.field(reported), &format!("service {key} is required"));
        }
    }
    crate::network::port(service.field("port"), causes);
    check_service_path(service.field("path"), causes);
}

/// The path at which a webhook's Service is called. An absent one is valid.
pub fn check_service_path(path: Place, causes: &mut Causes) {
    let segments = path.text().strip_prefix('/').map(|rest| rest.strip_suffix('/').unwrap_or(rest).split('/'));
    if !matches!(path.text(), "" | "/")
        && !segments.is_some_and(|mut all| all.all(|each| names::dns_subdomain(each).is_ok()))
    {
        causes.invalid(path, path.text(), "must start with a '/', and each segment must be a DNS subdomain");
    }
}
