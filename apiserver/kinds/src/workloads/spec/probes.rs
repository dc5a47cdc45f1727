//! A container's probes and lifecycle hooks.

use keelson_model::ValueExt;
use keelson_model::names::Pattern;
use keelson_model::status::FieldErrors;

use crate::common::FieldRef;
use crate::network;
use crate::rules::Rules;

pub const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
const HEADER_NAME: Pattern = Pattern {
    rule: "a valid HTTP header must consist of alphanumeric characters or '-'",
    examples: &["X-Header-Name"],
    regex: "[-A-Za-z0-9]+",
};
const COUNTS: [&str; 5] =
    ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"];

/// `grace` is the pod's termination grace period, which no sleep may outlast.
pub fn validate(container: FieldRef, grace: i64, errors: &mut FieldErrors) {
    if let Some(lifecycle) = container.field("lifecycle").present() {
        for hook in ["postStart", "preStop"].into_iter().filter_map(|name| lifecycle.field(name).present()) {
            handler(hook, grace, errors);
        }
    }
    for kind in PROBES {
        let Some(probe) = container.field(kind).present() else { continue };
        handler(probe, grace, errors);
        errors.none_negative(probe, &COUNTS);
        if let Some(own_grace) = probe.field("terminationGracePeriodSeconds").present() {
            if own_grace.number() <= 0 {
                errors.refuse(own_grace, "must be greater than 0");
            }
            if kind == "readinessProbe" {
                errors.refuse(own_grace, "must not be set for readinessProbes");
            }
        }
        if kind != "readinessProbe" && probe["successThreshold"] != 1 {
            errors.invalid(probe.field("successThreshold"), probe["successThreshold"].number(), "must be 1");
        }
    }
}

fn handler(handler: FieldRef, grace: i64, errors: &mut FieldErrors) {
    let mut given = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"]
        .into_iter()
        .filter(|kind| !handler[kind].is_null());
    match given.next() {
        Some(kind) => action(kind, handler.field(kind), grace, errors),
        None => errors.required(handler, "must specify a handler type"),
    }
    for extra in given {
        errors.forbidden(handler.field(extra), "may not specify more than 1 handler type");
    }
}

fn action(kind: &str, action: FieldRef, grace: i64, errors: &mut FieldErrors) {
    match kind {
        "exec" => errors.need_each(action, &["command"]),
        "sleep" if !(0..=grace).contains(&action["seconds"].number()) => {
            let why = format!("must be non-negative and less than terminationGracePeriodSeconds ({grace})");
            errors.invalid(action, action["seconds"].number(), &why);
        }
        "sleep" => {}
        _ => network::port_number_or_name(action.field("port"), errors),
    }
    if kind == "httpGet" {
        errors.choice_if_set(action.field("scheme"), &["HTTP", "HTTPS"]);
        let headers = action.field("httpHeaders");
        for header in headers.items() {
            errors.check(headers, header["name"].text(), |name| {
                let fits = !name.is_empty() && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric());
                HEADER_NAME.require(fits)
            });
        }
    }
}
