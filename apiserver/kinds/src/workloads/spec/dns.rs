//! How a pod resolves names.

use keelson_model::Fields;
use keelson_model::names::{self, Check, Pattern};
use keelson_model::status::Causes;

use super::security::is_lower_word;
use crate::common::Place;
use crate::network;
use crate::rules::Rules;

pub fn validate(spec: Place, causes: &mut Causes) {
    let config = spec.field("dnsConfig");
    let servers = config.field("nameservers");
    let searches = config.field("searches");
    if spec["dnsPolicy"] == "None" && config.is_null() {
        return causes.required(config, "must provide `dnsConfig` when `dnsPolicy` is None");
    } else if spec["dnsPolicy"] == "None" && servers.is_null() {
        return causes.required(servers, "must provide at least one DNS nameserver when `dnsPolicy` is None");
    }
    if servers.items().len() > 3 {
        causes.refuse(servers, "must not have more than 3 nameservers");
    }
    servers.each().for_each(|server| causes.spelled(server, network::ip));
    if searches.items().len() > 32 {
        causes.refuse(searches, "must not have more than 32 search paths");
    }
    if searches.items().iter().map(|domain| domain.text().len() + 1).sum::<usize>() > 2049 {
        causes.refuse(searches, "must not have more than 2048 characters (including spaces) in the search list");
    }
    for domain in searches.each().filter(|domain| domain.text() != ".") {
        causes.check(domain, domain.text().strip_suffix('.').unwrap_or(domain.text()), search_domain);
    }
    for option in config.field("options").each().filter(|option| option["name"].is_null()) {
        causes.required(option, "must not be empty");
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
