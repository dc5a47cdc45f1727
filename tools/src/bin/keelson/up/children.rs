//! The processes of a cluster: copies of this program, which never outlive it.

use std::ffi::OsString;
use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::time::sleep;

/// Tells a child that its standard input is a pipe from its parent, which closes however the parent ends.
const HAS_PARENT: &str = "KEELSON_UP_CHILD";
/// Long enough to see the others carry on.
pub const RESTART_DELAY: Duration = Duration::from_secs(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Child {
    pub name: String,
    pub url: String,
    log: PathBuf,
    command: Command,
    process: std::process::Child,
    died: Option<Instant>,
}

/// In a child, sends this process SIGTERM once its parent has gone.
pub fn stop_with_parent() {
    if std::env::var_os(HAS_PARENT).is_some() {
        std::thread::spawn(|| {
            _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            _ = kill_process(getpid(), Signal::TERM);
        });
    }
}

impl Child {
    /// Its output goes to `NAME.log` in `logs`, which is begun anew.
    pub fn start(name: String, url: String, words: Vec<OsString>, logs: &Path) -> Result<Self> {
        let log = logs.join(format!("{name}.log"));
        let file = DirBuilder::new().recursive(true).mode(0o700).create(logs).and_then(|()| {
            let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&log)?;
            file.set_len(0).map(|()| file)
        });
        let file = file.with_context(|| format!("cannot log to {}", log.display()))?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(words)
            .env(HAS_PARENT, "1")
            .stdin(Stdio::piped())
            .stdout(file.try_clone()?)
            .stderr(file);
        // They are for some other store, would start the controllers in every server, or speak for the whole cluster.
        let is_setting = |name: &OsString| {
            name.as_encoded_bytes().starts_with(b"ETCD_") || name == "KEELSON_CONTROLLERS" || name == "NOTIFY_SOCKET"
        };
        std::env::vars_os()
            .filter(|(name, _)| is_setting(name))
            .for_each(|(name, _)| _ = command.env_remove(name));
        // In a group of its own it misses Ctrl-C, and can be stopped in its turn.
        let process = command.process_group(0).spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, url, log, command, process, died: None })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Fails with its last words if it has ended.
    pub fn check(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        bail!("{} ended with {status}: {}", self.name, log.lines().last().unwrap_or_default())
    }

    /// Starts it again a while after it has ended, and says so.
    pub fn revive(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        let say = |line: String| _ = writeln!(std::io::stdout(), "{line}");
        match self.died {
            None => {
                say(format!("{} ended with {status}; see {}", self.name, self.log.display()));
                self.died = Some(Instant::now());
            }
            Some(died) if died.elapsed() >= RESTART_DELAY => {
                self.process = self.command.spawn().with_context(|| format!("cannot start {} again", self.name))?;
                self.died = None;
                say(format!("{} runs again as process {}", self.name, self.id()));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// The log has everything, so one that takes too long is killed.
    pub async fn stop(mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while matches!(self.process.try_wait(), Ok(None)) && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
