//! One process of a cluster: a copy of this program that runs a member or an API server.
//!
//! A child never outlives its parent. Its standard input is a pipe from the parent, which closes however the parent
//! ends, and the child stops when it does.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::time::sleep;

use super::print_line;

/// The environment variable that tells a process that it is a child.
const IS_CHILD: &str = "KEELSON_UP_CHILD";
/// How long a child that has died stays down: long enough for the user to see the others carry on.
pub const RESTART_DELAY: Duration = Duration::from_secs(5);
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// A child process. Dropping this kills it.
pub struct Child {
    pub name: String,
    /// Where the child serves clients.
    pub url: String,
    log_path: PathBuf,
    /// Kept for restarts.
    command: Command,
    process: std::process::Child,
    /// When the process was first seen to have exited. A restart clears it.
    exited_at: Option<Instant>,
}

/// If this process is a child, arranges for it to get SIGTERM once its parent has gone.
pub fn stop_with_parent() {
    if std::env::var_os(IS_CHILD).is_some() {
        std::thread::spawn(|| {
            _ = io::copy(&mut io::stdin(), &mut io::sink());
            _ = kill_process(getpid(), Signal::TERM);
        });
    }
}

impl Child {
    /// Runs this program with `arguments`. Its output replaces the file `NAME.log` in `log_dir`.
    pub fn start(name: String, url: String, arguments: Vec<OsString>, log_dir: &Path) -> Result<Self> {
        let log_path = log_dir.join(format!("{name}.log"));
        let log = create_log(log_dir, &log_path).with_context(|| format!("cannot log to {}", log_path.display()))?;

        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments);
        command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        command.env(IS_CHILD, "1");
        for (variable, _) in std::env::vars_os() {
            if !is_inherited(&variable) {
                command.env_remove(variable);
            }
        }
        // In a process group of its own the child misses Ctrl-C, so the parent can stop the children in order.
        command.process_group(0);

        let process = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name, url, log_path, command, process, exited_at: None })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Fails, with the last line of the child's log, if the child has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        let log = std::fs::read_to_string(&self.log_path).unwrap_or_default();
        bail!("{} ended with {status}: {}", self.name, log.lines().last().unwrap_or_default())
    }

    /// Reports an exit, and starts the child again once [`RESTART_DELAY`] has passed. Call it regularly.
    pub fn restart_if_exited(&mut self) -> Result<()> {
        let Some(status) = self.process.try_wait()? else { return Ok(()) };
        match self.exited_at {
            None => {
                print_line(&format!("{} ended with {status}; see {}", self.name, self.log_path.display()));
                self.exited_at = Some(Instant::now());
            }
            Some(exited_at) if exited_at.elapsed() >= RESTART_DELAY => {
                self.process = self.command.spawn().with_context(|| format!("cannot start {} again", self.name))?;
                self.exited_at = None;
                print_line(&format!("{} runs again as process {}", self.name, self.id()));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Sends SIGTERM and waits. A child that takes too long is killed, which loses nothing: the log has every write.
    pub async fn stop(mut self) {
        if self.is_running() {
            _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.is_running() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            _ = self.process.wait();
        }
    }
}

/// An empty file that only its owner can read, opened for appending.
fn create_log(directory: &Path, path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    file.set_len(0)?;
    Ok(file)
}

/// Whether a child gets this variable of its parent's environment.
fn is_inherited(variable: &OsStr) -> bool {
    let configures_another_store = variable.as_encoded_bytes().starts_with(b"ETCD_");
    // Only the first API server runs the controllers, and only the parent reports to systemd.
    let is_for_one_process = variable == "KEELSON_CONTROLLERS" || variable == "NOTIFY_SOCKET";
    !configures_another_store && !is_for_one_process
}
