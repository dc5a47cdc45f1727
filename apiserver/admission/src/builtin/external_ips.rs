//! DenyServiceExternalIPs lets a Service keep or drop its `externalIPs`, but not gain any. With one, a Service can
//! intercept the cluster's traffic to that address.

use std::collections::HashSet;

use keelson_model::ValueExt;
use serde_json::Value;

use super::{Result, forbid};

pub fn validate(service: &Value, old: Option<&Value>) -> Result {
    let old_addresses: HashSet<_> = external_ips(old.unwrap_or(&Value::Null)).collect();
    if external_ips(service).any(|address| !old_addresses.contains(address)) {
        return forbid("Use of external IPs is denied by admission control");
    }
    Ok(())
}

fn external_ips(service: &Value) -> impl Iterator<Item = &str> {
    service["spec"]["externalIPs"].items().iter().map(ValueExt::text)
}
