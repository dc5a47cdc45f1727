//! The flags of the audit log, and the backends that they ask for.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use keelson_net::outbound::Client;
use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;

use super::ConfigError;
use super::backend::{self, Backend, Mode, Webhook};
use super::file::{RotatingFile, Rotation};
use super::policy::Policy;

/// How many events may wait for the log backend.
const LOG_QUEUE_CAPACITY: usize = 10_000;
const DEFAULT_LOG_MEGABYTES: u32 = 100;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(clap::Args, Clone)]
#[group(id = "audit")]
#[command(next_help_heading = "Audit")]
pub struct Flags {
    /// The audit Policy, which says what is recorded. Auditing also needs --audit-log-path or
    /// --audit-webhook-config-file
    #[arg(long, file())]
    audit_policy_file: Option<PathBuf>,
    /// The audit log, with one JSON event on each line; - is standard output
    #[arg(long, file())]
    audit_log_path: Option<PathBuf>,
    /// The size at which the audit log is rotated; 0 means 100
    #[arg(long, default_value_t = 0, value_name = "MEGABYTES")]
    audit_log_maxsize: u32,
    /// How many rotated audit logs are kept; 0 keeps all
    #[arg(long, default_value_t = 0, value_name = "N")]
    audit_log_maxbackup: usize,
    /// How long rotated audit logs are kept; 0 keeps them for ever
    #[arg(long, default_value_t = 0, value_name = "DAYS")]
    audit_log_maxage: u32,
    /// Compress rotated audit logs with gzip
    #[arg(long, switch())]
    audit_log_compress: Option<bool>,
    /// Whether requests wait for the audit log to be written
    #[arg(long, value_enum, default_value = "blocking", value_name = "MODE")]
    audit_log_mode: Mode,
    /// The kubeconfig of a webhook that receives audit events
    #[arg(long, file())]
    audit_webhook_config_file: Option<PathBuf>,
    /// Whether requests wait for the audit webhook
    #[arg(long, value_enum, default_value = "batch", value_name = "MODE")]
    audit_webhook_mode: Mode,
    /// How many events may wait to be sent to the audit webhook
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    audit_webhook_batch_buffer_size: u32,
    /// The most events in one call to the audit webhook
    #[arg(long, default_value_t = 400, value_name = "N")]
    audit_webhook_batch_max_size: usize,
    /// The longest that an event waits for a batch to fill before the audit webhook is called
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "DURATION")]
    audit_webhook_batch_max_wait: Duration,
    /// The pause after a first failed call to the audit webhook. Later pauses are longer, and a batch is dropped after
    /// five calls
    #[arg(alias = "audit-webhook-batch-initial-backoff")]
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "DURATION")]
    audit_webhook_initial_backoff: Duration,
}

impl Flags {
    pub(super) fn read_policy(&self) -> Result<Option<Policy>, ConfigError> {
        let Some(path) = &self.audit_policy_file else { return Ok(None) };
        let policy = Policy::read(path).map_err(|cause| ConfigError::Policy { path: path.clone(), cause })?;
        Ok(Some(policy))
    }

    /// Starts the thread or the task of each backend. It ends when its [`Backend`] is dropped.
    pub(super) fn start_backends(&self) -> Result<Vec<Backend>, ConfigError> {
        let mut backends = Vec::new();
        if let Some(path) = &self.audit_log_path {
            backends.push(self.start_log(path).map_err(|cause| ConfigError::Log { path: path.clone(), cause })?);
        }
        if let Some(kubeconfig) = &self.audit_webhook_config_file {
            backends.push(self.start_webhook(kubeconfig)?);
        }
        Ok(backends)
    }

    fn start_log(&self, path: &Path) -> io::Result<Backend> {
        let is_stdout = path.as_os_str() == "-";
        let mut file = if is_stdout {
            None
        } else {
            Some(RotatingFile::open(path, self.rotation())?)
        };
        let append = move |line: &[u8]| match &mut file {
            Some(file) => file.append(line),
            None => io::stdout().write_all(line),
        };
        let (backend, events) = Backend::new(self.audit_log_mode, LOG_QUEUE_CAPACITY);
        std::thread::Builder::new()
            .name("audit".into())
            .spawn(|| backend::write_lines(events, append))?;
        Ok(backend)
    }

    fn rotation(&self) -> Rotation {
        let megabytes = if self.audit_log_maxsize == 0 {
            DEFAULT_LOG_MEGABYTES
        } else {
            self.audit_log_maxsize
        };
        Rotation {
            max_bytes: u64::from(megabytes) << 20,
            max_backups: self.audit_log_maxbackup,
            max_age: DAY * self.audit_log_maxage,
            compress: self.audit_log_compress == Some(true),
        }
    }

    fn start_webhook(&self, kubeconfig: &Path) -> Result<Backend, ConfigError> {
        let (client, url) = Client::from_kubeconfig(kubeconfig).map_err(ConfigError::Webhook)?;
        let webhook = Webhook {
            client,
            url,
            max_batch_size: self.audit_webhook_batch_max_size,
            // The wait is added to the current time, which an unbounded value would overflow.
            max_batch_wait: self.audit_webhook_batch_max_wait.min(DAY),
            initial_backoff: self.audit_webhook_initial_backoff,
        };
        let (backend, events) = Backend::new(self.audit_webhook_mode, self.audit_webhook_batch_buffer_size as usize);
        tokio::spawn(backend::post_batches(events, webhook));
        Ok(backend)
    }
}
