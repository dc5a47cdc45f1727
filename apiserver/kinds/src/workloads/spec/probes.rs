//! Validates a container's probes and lifecycle hooks.

use keelson_model::ValueExt;
use keelson_model::names::{Check, Pattern};
use keelson_model::status::FieldErrors;

use crate::common::FieldRef;
use crate::network;
use crate::rules::FieldChecks;

/// The fields of a container that hold probes.
pub const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
const HEADER_NAME: Pattern = Pattern {
    rule: "a valid HTTP header must consist of alphanumeric characters or '-'",
    examples: &["X-Header-Name"],
    regex: "[-A-Za-z0-9]+",
};
const NUMERIC_FIELDS: [&str; 5] =
    ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"];

/// `grace_seconds` is the pod's termination grace period, which a sleep action may not outlast.
pub fn validate(container: FieldRef, grace_seconds: i64, errors: &mut FieldErrors) {
    if let Some(lifecycle) = container.field("lifecycle").present() {
        for name in ["postStart", "preStop"] {
            if let Some(hook) = lifecycle.field(name).present() {
                validate_handler(hook, grace_seconds, errors);
            }
        }
    }
    for kind in PROBES {
        if let Some(probe) = container.field(kind).present() {
            validate_probe(kind, probe, grace_seconds, errors);
        }
    }
}

/// `kind` is one of [`PROBES`].
fn validate_probe(kind: &str, probe: FieldRef, grace_seconds: i64, errors: &mut FieldErrors) {
    let is_readiness = kind == "readinessProbe";
    validate_handler(probe, grace_seconds, errors);
    errors.check_non_negative_fields(probe, &NUMERIC_FIELDS);
    if let Some(probe_grace) = probe.field("terminationGracePeriodSeconds").present() {
        if probe_grace.number() <= 0 {
            errors.invalid_field(probe_grace, "must be greater than 0");
        }
        if is_readiness {
            errors.invalid_field(probe_grace, "must not be set for readinessProbes");
        }
    }
    let threshold = probe.field("successThreshold");
    if !is_readiness && *threshold != 1 {
        errors.invalid(threshold, threshold.number(), "must be 1");
    }
}

/// A probe or a hook has exactly one action. If it has several, only the first is validated.
fn validate_handler(handler: FieldRef, grace_seconds: i64, errors: &mut FieldErrors) {
    let mut actions = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"]
        .into_iter()
        .filter(|kind| !handler[kind].is_null());
    match actions.next() {
        Some(kind) => validate_action(kind, handler.field(kind), grace_seconds, errors),
        None => errors.required(handler, "must specify a handler type"),
    }
    for extra in actions {
        errors.forbidden(handler.field(extra), "may not specify more than 1 handler type");
    }
}

fn validate_action(kind: &str, action: FieldRef, grace_seconds: i64, errors: &mut FieldErrors) {
    match kind {
        "exec" => errors.require_fields(action, &["command"]),
        "sleep" => {
            let seconds = action["seconds"].number();
            if !(0..=grace_seconds).contains(&seconds) {
                let detail =
                    format!("must be non-negative and less than terminationGracePeriodSeconds ({grace_seconds})");
                errors.invalid(action, seconds, detail);
            }
        }
        "httpGet" => {
            network::validate_port_number_or_name(action.field("port"), errors);
            errors.one_of_if_set(action.field("scheme"), &["HTTP", "HTTPS"]);
            let headers = action.field("httpHeaders");
            for header in headers.items() {
                errors.check(headers, header["name"].text(), check_header_name);
            }
        }
        _ => network::validate_port_number_or_name(action.field("port"), errors),
    }
}

fn check_header_name(name: &str) -> Check {
    HEADER_NAME.require(!name.is_empty() && name.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric()))
}
