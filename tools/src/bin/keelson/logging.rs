//! Where log lines go, and in which form.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::prelude::*;

/// `outputs` are `stderr`, `stdout` or files. None means `stderr`.
pub fn start(level: &str, json: bool, outputs: &[String]) -> Result<()> {
    let writers = outputs.iter().map(|output| writer(output)).collect::<Result<Vec<_>>>()?;
    let writer = writers.into_iter().reduce(|all, next| BoxMakeWriter::new(all.and(next)));
    let lines = tracing_subscriber::fmt::layer().with_target(false);
    let lines = lines.with_writer(writer.unwrap_or_else(|| BoxMakeWriter::new(std::io::stderr)));
    let lines = if json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.boxed()
    };
    // Only our own lines: at the debug level, h2 would print headers, and tokens with them.
    let ours = Targets::new().with_target("keelson", level.parse::<LevelFilter>()?);
    Ok(tracing_subscriber::registry().with(lines).with(ours).try_init()?)
}

fn writer(output: &str) -> Result<BoxMakeWriter> {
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
