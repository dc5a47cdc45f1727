//! keelctl's dealings with its own process: signals, standard input, and the commands that it runs for the user.

use std::io::{self, BufRead, BufReader, Read};
use std::process::Command;

use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Result, fail};

/// More than any request can hold.
const MAX_INPUT_BYTES: u64 = 1 << 30;

/// A future that completes on SIGINT or SIGTERM. From this call on, those signals no longer end the process.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Standard input, which fails after `MAX_INPUT_BYTES` so that an endless pipe cannot use up the memory.
pub fn stdin() -> impl BufRead {
    BufReader::new(BoundedStdin(io::stdin().take(MAX_INPUT_BYTES)))
}

/// Turns the end that `Take` reports at its limit into an error, so that a value is never silently cut short.
struct BoundedStdin(io::Take<io::Stdin>);

impl Read for BoundedStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            return Err(io::Error::other("the input is 1 GiB or longer"));
        }
        self.0.read(buffer)
    }
}

/// Runs a user's command to its end. If the command fails, the failure carries its exit code.
pub async fn execute(mut command: Command) -> Result {
    let program = command.get_program().to_owned();
    let status = tokio::task::spawn_blocking(move || command.status()).await.map_err(io::Error::from)?;
    let status = status.map_err(|error| Failure::from(error).context(format!("failed to run {program:?}")))?;
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => fail(code as u8, format!("exit status {code}")),
        // A signal ended the command.
        None => fail(u8::MAX, status),
    }
}
