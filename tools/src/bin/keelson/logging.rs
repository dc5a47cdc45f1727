//! Where log lines go, and in which form.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::prelude::*;

/// Logs lines of text at `level` and above to standard error.
pub fn start_on_stderr(level: &str) -> Result<()> {
    start(level, false, &[])
}

/// Logs to each of `outputs`, which are written as for etcd's `--log-outputs`. With none, logs to standard error.
pub fn start(level: &str, json: bool, outputs: &[String]) -> Result<()> {
    let writers = outputs.iter().map(|output| open_output(output)).collect::<Result<Vec<_>>>()?;
    let writer = writers
        .into_iter()
        .reduce(|earlier, next| BoxMakeWriter::new(earlier.and(next)))
        .unwrap_or_else(|| BoxMakeWriter::new(std::io::stderr));

    let format = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    let format = if json {
        format.json().flatten_event(true).boxed()
    } else {
        format.boxed()
    };

    // Other crates' lines are left out. At the debug level, h2 would print headers, and tokens with them.
    let only_keelson = Targets::new().with_target("keelson", level.parse::<LevelFilter>()?);
    tracing_subscriber::registry().with(format).with(only_keelson).try_init()?;
    Ok(())
}

fn open_output(output: &str) -> Result<BoxMakeWriter> {
    Ok(match output {
        // Under systemd, standard error is the journal.
        "default" | "stderr" | "systemd/journal" => BoxMakeWriter::new(std::io::stderr),
        "stdout" => BoxMakeWriter::new(std::io::stdout),
        path => {
            let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
            BoxMakeWriter::new(file.with_context(|| format!("cannot log to {path}"))?)
        }
    })
}
