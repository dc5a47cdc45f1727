//! A server under measurement, and what Linux tells of it.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const START_TIMEOUT: Duration = Duration::from_secs(300);
const PROBE_PAUSE: Duration = Duration::from_millis(5);

/// Dropping it kills the server.
pub struct Process {
    command: Command,
    child: Child,
}

impl Process {
    /// `command` is split at its spaces.
    pub fn start(command: &str, flags: Vec<String>) -> Result<Self> {
        let mut words = command.split_whitespace();
        let program = words.next().context("the command is empty")?;
        let mut command = Command::new(program);
        command.args(words).args(flags).stdin(Stdio::null()).stdout(Stdio::null());
        Ok(Self { child: command.spawn().with_context(|| format!("cannot run {program}"))?, command })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Kills it without warning. Gives the moment at which it was started again.
    pub fn restart(&mut self) -> Result<Instant> {
        self.child.kill().and_then(|()| self.child.wait())?;
        let began = Instant::now();
        self.child = self.command.spawn()?;
        Ok(began)
    }

    pub async fn until<T>(&mut self, probe: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            match probe().await {
                Err(_) if self.child.try_wait()?.is_none() && Instant::now() < deadline => {}
                outcome => return outcome.context("the server did not become ready"),
            }
            tokio::time::sleep(PROBE_PAUSE).await;
        }
    }

    pub fn bytes_written(&self) -> Result<u64> {
        sum(self.id(), "io", &["write_bytes:"])
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Anonymous and shared memory, without mapped files.
pub fn heap_mib(pid: u32) -> Result<u64> {
    Ok(sum(pid, "status", &["RssAnon:", "RssShmem:"])? >> 10)
}

fn sum(pid: u32, file: &str, names: &[&str]) -> Result<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).with_context(|| format!("process {pid}"))?;
    let lines = text.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
    Ok(lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum())
}
