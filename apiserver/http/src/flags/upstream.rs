//! The flags of kube-apiserver that this server does not act on: which may be ignored, and which must not be.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::server::Error;

/// These tune, or set up something that is not served, so that ignoring them exposes nothing.
const IGNORED: &str = "
    allow-metric-labels allow-metric-labels-manifest apiserver-count audit-log-batch-buffer-size audit-log-batch-max-size
    audit-log-batch-max-wait audit-log-batch-throttle-burst audit-log-batch-throttle-qps
    audit-log-truncate-max-batch-size audit-log-truncate-max-event-size audit-log-version
    audit-webhook-batch-throttle-burst audit-webhook-batch-throttle-qps audit-webhook-truncate-max-batch-size
    audit-webhook-truncate-max-event-size audit-webhook-version coordinated-leadership-lease-duration
    coordinated-leadership-renew-deadline coordinated-leadership-retry-period cors-allowed-origins debug-socket-path
    default-watch-cache-size delete-collection-workers disabled-metrics etcd-count-metric-poll-period
    etcd-db-metric-poll-interval etcd-healthcheck-timeout etcd-readycheck-timeout kubelet-port kubelet-read-only-port
    goaway-chance http2-max-streams-per-connection kubelet-certificate-authority kubelet-client-certificate
    kubelet-client-key kubelet-preferred-address-types kubelet-timeout lease-reuse-duration-seconds livez-grace-period
    log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size logging-format
    max-connection-bytes-per-sec min-request-timeout peer-advertise-ip peer-advertise-port peer-ca-file
    proxy-client-cert-file proxy-client-key-file show-hidden-metrics-for-version
    shutdown-watch-termination-grace-period storage-initialization-timeout storage-media-type tracing-config-file v
    vmodule watch-cache-sizes";

/// The same, for flags that take a value only after `=`.
const IGNORED_SWITCHES: &str = "
    aggregator-reject-forwarding-redirect audit-log-batch-throttle-enable audit-log-truncate-enabled
    audit-webhook-batch-throttle-enable audit-webhook-truncate-enabled contention-profiling
    enable-garbage-collector enable-logs-handler log-json-split-stream
    log-text-split-stream permit-address-sharing permit-port-sharing profiling
    shutdown-send-retry-after watch-cache";

const OFF: &[&str] = &["false", "False", "FALSE", "f", "F", "0"];

/// Flags, the values that ask only for what is done anyway, and why any other is refused.
const REFUSED: &[(&str, &[&str], &str)] = &[
    ("audit-log-format", &["json"], "the audit log is always JSON"),
    ("authorization-policy-file", &[], "there is no ABAC authorizer; use RBAC"),
    (
        "service-account-signing-endpoint",
        &[],
        "tokens are signed only with --service-account-signing-key-file",
    ),
    (
        "emulated-version",
        &["1.34", "kube=1.34", "v1.34", "kube=v1.34"],
        "this server behaves only as 1.34 does",
    ),
    (
        "emulation-forward-compatible runtime-config-emulation-forward-compatible",
        OFF,
        "no other version is emulated",
    ),
    ("egress-selector-config-file", &[], "the store would be dialled directly"),
    ("storage-backend", &["etcd3"], "the store must speak etcd v3"),
];

/// The flags of this file that were given, with their values.
pub struct Given(Vec<(&'static str, Vec<String>)>);

impl Given {
    pub fn judge(&self) -> Result<(), Error> {
        for (name, values) in &self.0 {
            let refusal = REFUSED.iter().find(|(names, ..)| names.split(' ').any(|each| each == *name));
            if let Some((_, harmless, why)) = refusal
                && values
                    .iter()
                    .flat_map(|value| value.split(','))
                    .any(|part| !part.is_empty() && !harmless.contains(&part))
            {
                return Err(Error::new(format!("--{name} is not supported: {why}")));
            }
            if *name == "enable-garbage-collector" && values.iter().any(|value| OFF.contains(&value.as_str())) {
                tracing::warn!("--{name} has no effect on this server, which always adds the collector's finalizers");
            } else {
                tracing::info!("--{name} has no effect on this server");
            }
        }
        Ok(())
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    let lists = [IGNORED, IGNORED_SWITCHES].into_iter().chain(REFUSED.iter().map(|refusal| refusal.0));
    lists.flat_map(str::split_whitespace)
}

impl Args for Given {
    fn augment_args(command: Command) -> Command {
        let refused_switches = REFUSED.iter().filter(|refusal| refusal.1 == OFF).map(|refusal| refusal.0);
        let switches: Vec<_> = refused_switches.chain([IGNORED_SWITCHES]).flat_map(str::split_whitespace).collect();
        command.args(names().map(|name| {
            let flag = Arg::new(name)
                .long(name)
                .short((name == "v").then_some('v'))
                .action(ArgAction::Append)
                .hide(true);
            if switches.contains(&name) {
                flag.num_args(0..=1).require_equals(true).default_missing_value("true")
            } else {
                flag
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(names().filter_map(|name| Some((name, matches.get_many(name)?.cloned().collect()))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| self.0.extend(given.0))
    }
}

#[cfg(test)]
mod tests {
    use crate::Flags;

    fn verdict(line: &str) -> Result<(), String> {
        let flags = Flags::parse(line.split(' ').map(Into::into)).map_err(|error| error.to_string())?;
        flags.upstream.judge().map_err(|error| error.to_string())
    }

    #[test]
    fn tuning_is_accepted_and_missing_protection_is_refused() {
        let harmless = "--profiling --allow-privileged=true -v 2 --event-ttl 1h --anonymous-auth --audit-log-path= \
                        --tls-min-version=VersionTLS12 --etcd-compaction-interval=0 --etcd-compaction-interval=1m0s \
                        --emulated-version=kube=1.34 --emulation-forward-compatible=false";
        assert_eq!(verdict(harmless), Ok(()));
        for (line, cause) in [
            ("--authorization-policy-file=abac", "use RBAC"),
            ("--audit-log-format legacy", "always JSON"),
            ("--emulated-version=1.33", "only as 1.34"),
            ("--emulation-forward-compatible", "no other version"),
            ("--no-such-flag", "unexpected argument"),
        ] {
            assert!(verdict(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
