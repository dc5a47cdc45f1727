//! The flags of the audit log, and the sinks that they ask for.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use keelson_net::outbound::Client;
use keelson_text::flags::GoStyle;

use crate::audit::file::{RotatingFile, Rotation};
use crate::audit::sink::{self, Batching, Mode, Sink};

const LOG_QUEUE: usize = 10_000;

#[derive(clap::Args, Clone)]
#[group(id = "audit")]
#[command(next_help_heading = "Audit")]
pub struct Flags {
    /// The Policy that says what is recorded
    #[arg(long, value_name = "FILE")]
    pub(crate) audit_policy_file: Option<PathBuf>,
    /// The log, with one JSON event on each line; - is standard output
    #[arg(long, value_name = "FILE")]
    audit_log_path: Option<PathBuf>,
    /// The size at which the log is rotated; 0 means 100
    #[arg(long, default_value_t = 0, value_name = "MEGABYTES")]
    audit_log_maxsize: u32,
    /// How many rotated logs are kept; 0 keeps all
    #[arg(long, default_value_t = 0, value_name = "N")]
    audit_log_maxbackup: usize,
    /// How long they are kept; 0 keeps all
    #[arg(long, default_value_t = 0, value_name = "DAYS")]
    audit_log_maxage: u32,
    /// Compress them with gzip
    #[arg(long, switch())]
    audit_log_compress: Option<bool>,
    /// Whether requests wait for the log
    #[arg(long, value_enum, default_value = "blocking", value_name = "MODE")]
    audit_log_mode: Mode,
    /// The kubeconfig of a webhook that is sent the events
    #[arg(long, value_name = "FILE")]
    audit_webhook_config_file: Option<PathBuf>,
    /// Whether requests wait for the webhook
    #[arg(long, value_enum, default_value = "batch", value_name = "MODE")]
    audit_webhook_mode: Mode,
    /// How many events may wait for it
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    audit_webhook_batch_buffer_size: u32,
    /// The most events in one call
    #[arg(long, default_value_t = 400, value_name = "N")]
    audit_webhook_batch_max_size: usize,
    /// The longest that an event waits for others
    #[arg(long, default_value = "30s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    audit_webhook_batch_max_wait: Duration,
    /// The pause after the first of five failed calls
    #[arg(alias = "audit-webhook-batch-initial-backoff")]
    #[arg(long, default_value = "10s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    audit_webhook_initial_backoff: Duration,
}

impl Flags {
    /// Starts each. It ends when its `Sink` is dropped.
    pub(crate) fn sinks(&self) -> Result<Vec<Sink>, String> {
        let mut sinks = Vec::new();
        if let Some(path) = &self.audit_log_path {
            let rotation = Rotation {
                max_bytes: u64::from(if self.audit_log_maxsize == 0 { 100 } else { self.audit_log_maxsize }) << 20,
                max_backups: self.audit_log_maxbackup,
                max_age: Duration::from_secs(u64::from(self.audit_log_maxage) * 86_400),
                compress: self.audit_log_compress == Some(true),
            };
            let failure = |error| format!("--audit-log-path {}: {error}", path.display());
            let mut file = (path.as_os_str() != "-")
                .then(|| RotatingFile::open(path, rotation))
                .transpose()
                .map_err(failure)?;
            let append = move |line: &[u8]| match &mut file {
                Some(file) => file.append(line),
                None => std::io::stdout().write_all(line),
            };
            let (sink, items) = Sink::new(self.audit_log_mode, LOG_QUEUE);
            std::thread::Builder::new()
                .name("audit".into())
                .spawn(|| sink::write_lines(items, append))
                .map_err(failure)?;
            sinks.push(sink);
        }
        if let Some(path) = &self.audit_webhook_config_file {
            let (client, url) = Client::from_kubeconfig(path).map_err(|error| error.to_string())?;
            let batching = Batching {
                max_size: self.audit_webhook_batch_max_size,
                max_wait: self.audit_webhook_batch_max_wait.min(Duration::from_secs(86_400)),
                backoff: self.audit_webhook_initial_backoff,
            };
            let (sink, items) = Sink::new(self.audit_webhook_mode, self.audit_webhook_batch_buffer_size as usize);
            tokio::spawn(sink::post_batches(items, client, url, batching));
            sinks.push(sink);
        }
        Ok(sinks)
    }
}
