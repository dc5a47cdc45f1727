//! A server under measurement, and what Linux reports about it.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const START_TIMEOUT: Duration = Duration::from_secs(300);
const PROBE_INTERVAL: Duration = Duration::from_millis(5);

/// A running server, which is killed when this is dropped.
pub struct Process {
    /// Kept for a restart.
    command: Command,
    child: Child,
}

impl Process {
    /// Runs `command`, which is split at its spaces, with `flags` after it.
    pub fn start(command: &str, flags: Vec<String>) -> Result<Self> {
        let mut words = command.split_whitespace();
        let program = words.next().context("the command is empty")?;
        let mut command = Command::new(program);
        command.args(words).args(flags).stdin(Stdio::null()).stdout(Stdio::null());
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        Ok(Self { command, child })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Kills the server with SIGKILL and starts it again. Returns the moment of that start.
    pub fn restart(&mut self) -> Result<Instant> {
        self.kill()?;
        let began = Instant::now();
        self.child = self.command.spawn()?;
        Ok(began)
    }

    fn kill(&mut self) -> std::io::Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Repeats `probe` until it succeeds. Gives up when the server exits, or after [`START_TIMEOUT`].
    pub async fn wait_until_ready<T>(&mut self, probe: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            match probe().await {
                Err(_) if self.child.try_wait()?.is_none() && Instant::now() < deadline => {}
                outcome => return outcome.context("the server did not become ready"),
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    }

    /// How many bytes the server has caused to be written to disk since it started.
    pub fn bytes_written(&self) -> Result<u64> {
        sum_proc_fields(self.id(), "io", &["write_bytes:"])
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.kill();
    }
}

/// A process's resident anonymous and shared memory. Mapped files do not count.
pub fn heap_mib(pid: u32) -> Result<u64> {
    let kib = sum_proc_fields(pid, "status", &["RssAnon:", "RssShmem:"])?;
    Ok(kib >> 10)
}

/// Adds up the named fields of a file in `/proc/PID` whose lines are a name and a number.
fn sum_proc_fields(pid: u32, file: &str, names: &[&str]) -> Result<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).with_context(|| format!("process {pid}"))?;
    let lines = text.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum())
}
