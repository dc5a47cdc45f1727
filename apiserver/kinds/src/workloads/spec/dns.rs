//! Validates a pod's `dnsConfig`, from which the kubelet writes its `resolv.conf`.

use keelson_model::ValueExt;
use keelson_model::names::{self, Check, Pattern};
use keelson_model::status::FieldErrors;

use super::security::is_lower_word;
use crate::common::FieldRef;
use crate::fields::strings;
use crate::network;
use crate::rules::FieldChecks;

const MAX_NAMESERVERS: usize = 3;
const MAX_SEARCH_PATHS: usize = 32;
/// The limit on the search paths when they are joined by spaces.
const MAX_SEARCH_LIST_BYTES: usize = 2048;

pub fn validate(spec: FieldRef, errors: &mut FieldErrors) {
    let config = spec.field("dnsConfig");
    let servers = config.field("nameservers");
    if spec["dnsPolicy"] == "None" {
        if config.is_null() {
            errors.required(config, "must provide `dnsConfig` when `dnsPolicy` is None");
            return;
        }
        if servers.is_null() {
            errors.required(servers, "must provide at least one DNS nameserver when `dnsPolicy` is None");
            return;
        }
    }
    if servers.items().len() > MAX_NAMESERVERS {
        errors.invalid_field(servers, "must not have more than 3 nameservers");
    }
    for server in servers.elements() {
        errors.check_string(server, network::check_ip);
    }
    validate_search_paths(config.field("searches"), errors);
    for option in config.field("options").elements() {
        if option["name"].is_null() {
            errors.required(option, "must not be empty");
        }
    }
}

fn validate_search_paths(searches: FieldRef, errors: &mut FieldErrors) {
    let count = searches.items().len();
    if count > MAX_SEARCH_PATHS {
        errors.invalid_field(searches, "must not have more than 32 search paths");
    }
    let spaces = count.saturating_sub(1);
    if strings(&searches).map(str::len).sum::<usize>() + spaces > MAX_SEARCH_LIST_BYTES {
        errors.invalid_field(searches, "must not have more than 2048 characters (including spaces) in the search list");
    }
    for domain in searches.elements().filter(|domain| domain.text() != ".") {
        let without_final_dot = domain.text().strip_suffix('.').unwrap_or(domain.text());
        errors.check(domain, without_final_dot, check_search_domain);
    }
}

/// A search path is a DNS subdomain whose labels may also contain, and begin with, an underscore.
fn check_search_domain(name: &str) -> Check {
    const FORM: Pattern = Pattern {
        rule: "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '_', '-' or '.', \
               and must start and end with an alphanumeric character",
        examples: &["example.com"],
        regex: r"_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?(\._?[a-z0-9]([-_a-z0-9]*[a-z0-9])?)*",
    };
    let is_label = |label: &str| is_lower_word(label.strip_prefix('_').unwrap_or(label));
    names::all([names::max_length(name, 253), FORM.require(name.split('.').all(is_label))])
}
