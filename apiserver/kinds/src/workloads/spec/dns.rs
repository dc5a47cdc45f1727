//! How a pod resolves names.

use keelson_model::ValueExt;
use keelson_model::names::{self, Check, Pattern};
use keelson_model::status::FieldErrors;

use super::security::is_lower_word;
use crate::common::FieldRef;
use crate::network;
use crate::rules::Rules;

pub fn validate(spec: FieldRef, errors: &mut FieldErrors) {
    let config = spec.field("dnsConfig");
    let servers = config.field("nameservers");
    let searches = config.field("searches");
    if spec["dnsPolicy"] == "None" && config.is_null() {
        return errors.required(config, "must provide `dnsConfig` when `dnsPolicy` is None");
    } else if spec["dnsPolicy"] == "None" && servers.is_null() {
        return errors.required(servers, "must provide at least one DNS nameserver when `dnsPolicy` is None");
    }
    if servers.items().len() > 3 {
        errors.refuse(servers, "must not have more than 3 nameservers");
    }
    servers.elements().for_each(|server| errors.spelled(server, network::ip));
    if searches.items().len() > 32 {
        errors.refuse(searches, "must not have more than 32 search paths");
    }
    if searches.items().iter().map(|domain| domain.text().len() + 1).sum::<usize>() > 2049 {
        errors.refuse(searches, "must not have more than 2048 characters (including spaces) in the search list");
    }
    for domain in searches.elements().filter(|domain| domain.text() != ".") {
        errors.check(domain, domain.text().strip_suffix('.').unwrap_or(domain.text()), search_domain);
    }
    for option in config.field("options").elements().filter(|option| option["name"].is_null()) {
        errors.required(option, "must not be empty");
    }
}

fn search_domain(name: &str) -> Check {
    const FORM: Pattern = Pattern {
        rule: "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '_', '-' or '.', \
               and must start and end with an alphanumeric character",
        examples: &["example.com"],
        regex: r"_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?(\._?[a-z0-9]([-_a-z0-9]*[a-z0-9])?)*",
    };
    let is_label = |label: &str| is_lower_word(label.strip_prefix('_').unwrap_or(label));
    names::all([names::max_length(name, 253), FORM.require(name.split('.').all(is_label))])
}
