//! `watch`: prints changes, and may run a command for each.

use std::ffi::OsString;
use std::io::BufRead;
use std::process::{Command, Stdio};

use bytes::Bytes;
use clap::{Args, Parser};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keelson_api::{mvcc, pb};
use tokio::sync::{Notify, mpsc};

use crate::cli;
use crate::failure::{BAD_ARGUMENTS, BAD_INPUT, FAILED, INTERRUPTED, Result, fail};
use crate::keys::{KeyArgs, KeyRange};
use crate::output::json::Object;
use crate::output::{self, Output};
use crate::process::{execute, stdin};
use crate::quoting::{self, quote};
use crate::store::{self, Store};
use crate::watcher::{self, Watcher};

#[derive(Args)]
pub struct Watch {
    /// [default: $ETCDCTL_WATCH_KEY]
    #[arg(value_parser = cli::bytes_parser())]
    key: Option<Bytes>,
    /// Watch every key from KEY up to this one, which is left out [default: $ETCDCTL_WATCH_RANGE_END]
    #[arg(value_parser = cli::bytes_parser())]
    range_end: Option<Bytes>,
    /// Run this for each event, with ETCD_WATCH_REVISION, _EVENT_TYPE, _KEY and _VALUE set
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Watch every key that begins with KEY
    #[arg(long)]
    prefix: bool,
    /// Begin at this revision
    #[arg(long, default_value_t)]
    rev: i64,
    /// Also print what each event replaced
    #[arg(long)]
    prev_kv: bool,
    /// Print the store's revision now and then while nothing changes
    #[arg(long)]
    progress_notify: bool,
    /// Read `watch ...` and `progress` lines from standard input
    #[arg(long, short)]
    interactive: bool,
}

#[derive(Parser)]
#[command(name = "watch -i", no_binary_name = true)]
enum InputLine {
    Watch(Watch),
    Progress,
}

impl Watch {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        if self.interactive {
            run_interactive(store, out).await
        } else {
            self.follow(store, out, &Notify::new()).await
        }
    }

    fn request(&self) -> Result<pb::WatchCreateRequest> {
        let (key, range_end) = match (&self.key, cli::variable_value("ETCDCTL_WATCH_KEY")) {
            (Some(key), None) => (key.clone(), self.range_end.clone()),
            (None, Some(key)) => (key, cli::variable_value("ETCDCTL_WATCH_RANGE_END")),
            _ => return fail(BAD_ARGUMENTS, "give the key to watch either as an argument or in ETCDCTL_WATCH_KEY"),
        };
        let KeyRange { key, range_end } = KeyArgs { key, range_end, prefix: self.prefix, from_key: false }.range()?;
        let Self { rev: start_revision, prev_kv, progress_notify, .. } = *self;
        Ok(pb::WatchCreateRequest { key, range_end, start_revision, prev_kv, progress_notify, ..Default::default() })
    }

    /// Prints responses until the store cancels the watch or something fails.
    async fn follow(self, store: &Store, out: Output, progress_requested: &Notify) -> Result {
        let mut watcher = Watcher::start(store, self.request()?).await?;
        loop {
            let response = tokio::select! {
                response = watcher.next() => response?,
                () = progress_requested.notified() => {
                    watcher.request_progress();
                    continue;
                }
            };
            print_response(&response, out)?;
            if response.canceled {
                output::warn(format!("watch was canceled ({})", watcher::cancel_reason(&response)));
                return fail(INTERRUPTED, "watch is canceled by the server");
            }
            for event in &response.events {
                self.run_command(store::revision_of(&response.header), event).await?;
            }
        }
    }

    /// Runs the user's command for one event, if there is a command.
    async fn run_command(&self, revision: i64, event: &mvcc::Event) -> Result {
        let (Some((program, arguments)), Some(kv)) = (self.command.split_first(), &event.kv) else {
            return Ok(());
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).envs([
            ("ETCD_WATCH_REVISION", revision.to_string()),
            ("ETCD_WATCH_EVENT_TYPE", quote(event.r#type().as_str_name().as_bytes())),
            ("ETCD_WATCH_KEY", quote(&kv.key)),
            ("ETCD_WATCH_VALUE", quote(&kv.value)),
        ]);
        execute(command)
            .await
            .map_err(|failure| failure.context(format!("{program:?} failed")).with_code(FAILED))
    }
}

fn print_response(response: &pb::WatchResponse, out: Output) -> Result {
    if response.events.is_empty() && !response.canceled {
        out.print_line(format!("progress notify: {}", store::revision_of(&response.header)))?;
    }
    let json = Object::default()
        .field("Header", &response.header.unwrap_or_default())
        .field("Events", &response.events)
        .field("CompactRevision", &response.compact_revision)
        .field("Canceled", &response.canceled)
        .field("Created", &false);
    out.print(&json, |lines| {
        for event in &response.events {
            lines.push_text(event.r#type().as_str_name());
            lines.push_key_values(&event.prev_kv);
            lines.push_key_values(&event.kv);
        }
    })
}

/// Runs every watch that standard input asks for, until the input ends. A malformed line only gets a warning.
async fn run_interactive(store: &Store, out: Output) -> Result {
    let (sender, mut lines) = mpsc::channel(1);
    // Reading standard input blocks, so it needs a thread of its own.
    std::thread::spawn(move || stdin().split(b'\n').try_for_each(|line| sender.blocking_send(line)));
    let progress_requested = Notify::new();
    let mut watches = FuturesUnordered::new();
    loop {
        let line = tokio::select! {
            line = lines.recv() => line,
            Some(ended) = watches.next() => match ended as Result {
                Err(failure) if failure.code != INTERRUPTED => return Err(failure),
                // A watch that the store has cancelled leaves the others running.
                _ => continue,
            },
        };
        let Some(line) = line else {
            return fail(BAD_INPUT, "error reading watch request line: EOF");
        };
        let Some(words) = quoting::split_words(&line?) else {
            output::warn("Invalid command: a quote or an escape is malformed");
            continue;
        };
        match cli::parse(words) {
            Ok(Some(InputLine::Watch(watch))) => match watch.request() {
                Ok(_) => watches.push(watch.follow(store, out, &progress_requested)),
                Err(failure) => output::warn(format!("Invalid command: {}", failure.message)),
            },
            Ok(Some(InputLine::Progress)) => progress_requested.notify_waiters(),
            Ok(None) => {}
            Err(failure) => output::warn(format!("Invalid command: {}", failure.message)),
        }
    }
}
