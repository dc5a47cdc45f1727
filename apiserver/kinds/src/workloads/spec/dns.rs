//! A pod's own name, and how it resolves others.

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use keelson_model::status::Causes;

use super::security::is_lower_word;
use crate::common::Place;
use crate::network;
use crate::rules::{Rules, require};

pub fn validate(spec: Place, causes: &mut Causes) {
    causes.spelled_if_set(spec.field("hostname"), names::dns_label);
    causes.spelled_if_set(spec.field("subdomain"), names::dns_label);
    causes.need_choice(spec.field("dnsPolicy"), &["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let config = spec.field("dnsConfig");
    let (servers, searches) = (config.field("nameservers"), config.field("searches"));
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
    searches.each().for_each(|domain| causes.spelled(domain, search_domain));
    for option in config.field("options").each().filter(|option| option["name"].is_null()) {
        causes.required(option, "must not be empty");
    }
}

fn search_domain(domain: &str) -> Check {
    let name = domain.strip_suffix('.').unwrap_or(domain);
    let is_label = |label: &str| is_lower_word(label.strip_prefix('_').unwrap_or(label));
    require(
        domain == "." || name.len() <= 253 && name.split('.').all(is_label),
        "must be '.', or a lowercase DNS subdomain of at most 253 characters, in which '_' is allowed",
    )
}
