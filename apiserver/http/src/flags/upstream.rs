//! The flags of kube-apiserver that this server does not act on: which may be ignored, and which must not be.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use keelson_text::go::parse_bool;

use crate::Error;

/// Flags that only tune kube-apiserver, or configure something that is not served. Ignoring them exposes nothing.
const IGNORED: &[&str] = &[
    "allow-metric-labels",
    "allow-metric-labels-manifest",
    "apiserver-count",
    "audit-log-batch-buffer-size",
    "audit-log-batch-max-size",
    "audit-log-batch-max-wait",
    "audit-log-batch-throttle-burst",
    "audit-log-batch-throttle-qps",
    "audit-log-truncate-max-batch-size",
    "audit-log-truncate-max-event-size",
    "audit-log-version",
    "audit-webhook-batch-throttle-burst",
    "audit-webhook-batch-throttle-qps",
    "audit-webhook-truncate-max-batch-size",
    "audit-webhook-truncate-max-event-size",
    "audit-webhook-version",
    "coordinated-leadership-lease-duration",
    "coordinated-leadership-renew-deadline",
    "coordinated-leadership-retry-period",
    "cors-allowed-origins",
    "debug-socket-path",
    "default-watch-cache-size",
    "delete-collection-workers",
    "disabled-metrics",
    "etcd-count-metric-poll-period",
    "etcd-db-metric-poll-interval",
    "etcd-healthcheck-timeout",
    "etcd-readycheck-timeout",
    "kubelet-port",
    "kubelet-read-only-port",
    "goaway-chance",
    "http2-max-streams-per-connection",
    "kubelet-certificate-authority",
    "kubelet-client-certificate",
    "kubelet-client-key",
    "kubelet-preferred-address-types",
    "kubelet-timeout",
    "lease-reuse-duration-seconds",
    "livez-grace-period",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "logging-format",
    "max-connection-bytes-per-sec",
    "min-request-timeout",
    "peer-advertise-ip",
    "peer-advertise-port",
    "peer-ca-file",
    "proxy-client-cert-file",
    "proxy-client-key-file",
    "show-hidden-metrics-for-version",
    "shutdown-watch-termination-grace-period",
    "storage-initialization-timeout",
    "storage-media-type",
    "tracing-config-file",
    "v",
    "vmodule",
    "watch-cache-sizes",
];

/// Ignored flags that are booleans, and so take a value only after `=`.
const IGNORED_SWITCHES: &[&str] = &[
    "aggregator-reject-forwarding-redirect",
    "audit-log-batch-throttle-enable",
    "audit-log-truncate-enabled",
    "audit-webhook-batch-throttle-enable",
    "audit-webhook-truncate-enabled",
    "contention-profiling",
    "enable-garbage-collector",
    "enable-logs-handler",
    "log-json-split-stream",
    "log-text-split-stream",
    "permit-address-sharing",
    "permit-port-sharing",
    "profiling",
    "shutdown-send-retry-after",
    "watch-cache",
];

/// Flags that would be unsafe or misleading to ignore.
const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        name: "audit-log-format",
        accepts: Accepts::OneOf(&["json"]),
        reason: "the audit log is always JSON",
    },
    Unsupported {
        name: "authorization-policy-file",
        accepts: Accepts::Nothing,
        reason: "there is no ABAC authorizer; use RBAC",
    },
    Unsupported {
        name: "service-account-signing-endpoint",
        accepts: Accepts::Nothing,
        reason: "tokens are signed only with --service-account-signing-key-file",
    },
    Unsupported {
        name: "emulated-version",
        accepts: Accepts::OneOf(&["1.34", "kube=1.34", "v1.34", "kube=v1.34"]),
        reason: "this server behaves only as 1.34 does",
    },
    Unsupported {
        name: "emulation-forward-compatible",
        accepts: Accepts::False,
        reason: "no other version is emulated",
    },
    Unsupported {
        name: "runtime-config-emulation-forward-compatible",
        accepts: Accepts::False,
        reason: "no other version is emulated",
    },
    Unsupported {
        name: "egress-selector-config-file",
        accepts: Accepts::Nothing,
        reason: "the store would be dialled directly",
    },
    Unsupported {
        name: "storage-backend",
        accepts: Accepts::OneOf(&["etcd3"]),
        reason: "the store must speak etcd v3",
    },
];

/// A flag that is refused, unless its value asks only for what this server does anyway.
struct Unsupported {
    name: &'static str,
    accepts: Accepts,
    /// Why any other value is refused.
    reason: &'static str,
}

/// The values that an unsupported flag may have, besides the empty one.
enum Accepts {
    Nothing,
    /// The flag is a boolean, and may be turned off.
    False,
    OneOf(&'static [&'static str]),
}

/// Those flags from this module's tables that are on the command line.
pub struct InertFlags(Vec<InertFlag>);

struct InertFlag {
    name: &'static str,
    /// One value for each time that the flag was given.
    values: Vec<String>,
}

impl InertFlags {
    /// Fails at the first unsupported setting. Each flag before it is logged as having no effect.
    pub fn validate(&self) -> Result<(), Error> {
        for InertFlag { name, values } in &self.0 {
            if let Some(unsupported) = UNSUPPORTED.iter().find(|unsupported| unsupported.name == *name)
                && !values.iter().flat_map(|value| value.split(',')).all(|part| unsupported.accepts.allows(part))
            {
                return Err(Error::UnsupportedFlag { flag: name, reason: unsupported.reason });
            }
            if *name == "enable-garbage-collector" && values.iter().any(|value| parse_bool(value) == Some(false)) {
                tracing::warn!("--{name} has no effect on this server, which always adds the collector's finalizers");
            } else {
                tracing::info!("--{name} has no effect on this server");
            }
        }
        Ok(())
    }
}

impl Accepts {
    fn allows(&self, value: &str) -> bool {
        match self {
            _ if value.is_empty() => true,
            Self::Nothing => false,
            Self::False => parse_bool(value) == Some(false),
            Self::OneOf(values) => values.contains(&value),
        }
    }
}

fn all_names() -> impl Iterator<Item = &'static str> {
    let ignored = IGNORED.iter().chain(IGNORED_SWITCHES).copied();
    ignored.chain(UNSUPPORTED.iter().map(|flag| flag.name))
}

/// A flag that is hidden from the help, and whose values are kept as text.
fn hidden_flag(name: &'static str) -> Arg {
    let mut flag = Arg::new(name).long(name).action(ArgAction::Append).hide(true);
    if name == "v" {
        flag = flag.short('v');
    }
    let is_switch = IGNORED_SWITCHES.contains(&name)
        || UNSUPPORTED.iter().any(|flag| flag.name == name && matches!(flag.accepts, Accepts::False));
    if is_switch {
        flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true");
    }
    flag
}

impl Args for InertFlags {
    fn augment_args(command: Command) -> Command {
        command.args(all_names().map(hidden_flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for InertFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(Vec::new());
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for name in all_names() {
            if let Some(values) = matches.get_many(name) {
                self.0.push(InertFlag { name, values: values.cloned().collect() });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::Flags;

    fn validate_line(line: &str) -> Result<(), String> {
        let flags = Flags::parse(line.split(' ').map(Into::into)).map_err(|error| error.to_string())?;
        flags.upstream.validate().map_err(|error| error.to_string())
    }

    #[test]
    fn tuning_is_accepted_and_missing_protection_is_refused() {
        let harmless = "--profiling --allow-privileged=true -v 2 --event-ttl 1h --anonymous-auth --audit-log-path= \
                        --tls-min-version=VersionTLS12 --etcd-compaction-interval=0 --etcd-compaction-interval=1m0s \
                        --emulated-version=kube=1.34 --emulation-forward-compatible=false";
        assert_eq!(validate_line(harmless), Ok(()));
        for (line, cause) in [
            ("--authorization-policy-file=abac", "use RBAC"),
            ("--audit-log-format legacy", "always JSON"),
            ("--emulated-version=1.33", "only as 1.34"),
            ("--emulation-forward-compatible", "no other version"),
            ("--no-such-flag", "unexpected argument"),
        ] {
            assert!(validate_line(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
