//! Makes the clients' calls and records them. The journal also holds the state that all tasks share.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use keelson_api::client::{Client, Options};
use keelson_api::pb::{request_op, response_op};
use keelson_api::{Code, Error, methods, pb};
use keelson_check::{Call, Hash, History, Outcome, Request, Response};
use parking_lot::{Mutex, MutexGuard};

use crate::counts::{Count, Counts};

/// A client gives up on a call after this long.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Journal {
    began: Instant,
    /// One client for each member, so that no call fails over to another.
    pub clients: Vec<Client>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub history: History,
    pub counts: Counts,
    /// The id of each member's process. `None` while the member is killed.
    pub pids: Vec<Option<u32>>,
    /// The newest revision that a watcher of every key has received. No compaction may pass it, because the checker
    /// needs the events of every revision.
    pub recorded_revision: i64,
    /// The newest revision in any response.
    pub seen_revision: i64,
    /// For each watcher, the revision through which it has received everything.
    pub watched_revisions: Vec<i64>,
    /// The terms in which a leader was seen.
    pub leader_terms: BTreeSet<u64>,
    /// How many transactions have succeeded, on all members together.
    pub acknowledged_writes: u64,
    /// For each member, when the latest write that it has acknowledged was sent.
    last_write_sent: Vec<Option<Duration>>,
    /// What the campaign did, and when. It is saved if the campaign fails.
    log: Vec<(Duration, String)>,
}

impl State {
    /// The number by which the history knows a member's present process.
    fn server_of(&self, member: usize) -> u64 {
        self.pids[member].unwrap_or(0).into()
    }
}

/// Fails the call with `DeadlineExceeded` after [`CALL_TIMEOUT`].
pub(crate) async fn with_timeout<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(result) => result,
        Err(_) => Err(Error::Other(Code::DeadlineExceeded, format!("no answer in {CALL_TIMEOUT:?}"))),
    }
}

impl Journal {
    /// Takes each member's client address.
    pub fn new(addresses: Vec<SocketAddr>) -> Result<Self> {
        let mut clients = Vec::new();
        for address in &addresses {
            clients.push(Client::new(Options {
                endpoints: vec![address.to_string()],
                retry_for: Duration::ZERO,
                dial_timeout: CALL_TIMEOUT,
                ..Options::default()
            })?);
        }
        let state = State {
            pids: vec![None; addresses.len()],
            last_write_sent: vec![None; addresses.len()],
            recorded_revision: 1,
            ..State::default()
        };
        Ok(Self { began: Instant::now(), clients, state: Mutex::new(state) })
    }

    /// The time on the history's clock.
    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Adds one to a count.
    pub fn count(&self, count: Count) {
        self.state().counts.add(count, 1);
    }

    pub fn log(&self, line: String) {
        self.state().log.push((self.now(), line));
    }

    /// Whether the member has acknowledged a write that was sent after `since`.
    pub fn has_acknowledged_write(&self, member: usize, since: Duration) -> bool {
        self.state().last_write_sent[member].is_some_and(|sent| sent > since)
    }

    /// Sends a request to a member, and records the call.
    ///
    /// The call enters the history before it is sent, with an unknown outcome, so the future may be dropped at any
    /// time.
    pub async fn call(&self, member: usize, request: Request) -> Result<Response, Error> {
        let position = self.record_start(member, request.clone());
        let result = with_timeout(send(&self.clients[member], request)).await;
        self.record_result(member, position, &result);
        result
    }

    /// Returns the call's position in the history.
    fn record_start(&self, member: usize, request: Request) -> usize {
        let began = self.now();
        let mut state = self.state();
        let server = state.server_of(member);
        let calls = &mut state.history.calls;
        calls.push(Call { server, began, ended: Duration::MAX, request, outcome: Outcome::Unknown });
        calls.len() - 1
    }

    fn record_result(&self, member: usize, position: usize, result: &Result<Response, Error>) {
        let state = &mut *self.state();
        // The call is missing if the history has been taken meanwhile.
        let Some(call) = state.history.calls.get_mut(position) else { return };
        call.ended = self.now();
        call.outcome = match result.clone() {
            Ok(response) => Outcome::Answered(response),
            Err(error) => Outcome::from(error),
        };
        state.seen_revision = state.seen_revision.max(call.revision().unwrap_or(0));

        let timed_out = result.as_ref().is_err_and(|error| error.code() == Code::DeadlineExceeded);
        let count = match call.outcome {
            Outcome::Answered(_) => Count::Answered,
            Outcome::Refused(_) => Count::Refused,
            Outcome::Unknown if timed_out => Count::TimedOut,
            Outcome::Unknown => Count::Failed,
        };
        state.counts.add(count, 1);

        if let Ok(Response::Kv(response_op::Response::ResponseTxn(txn))) = result
            && txn.succeeded
        {
            state.acknowledged_writes += 1;
            state.last_write_sent[member] = state.last_write_sent[member].max(Some(call.began));
        }
    }

    pub async fn range(&self, member: usize, range: pb::RangeRequest) -> Result<pb::RangeResponse, Error> {
        match self.call(member, Request::Kv(request_op::Request::RequestRange(range))).await? {
            Response::Kv(response_op::Response::ResponseRange(response)) => Ok(response),
            _ => unreachable!("`send` gives a range's response for a range"),
        }
    }

    pub async fn txn(&self, member: usize, txn: pb::TxnRequest) -> Result<pb::TxnResponse, Error> {
        match self.call(member, Request::Kv(request_op::Request::RequestTxn(txn))).await? {
            Response::Kv(response_op::Response::ResponseTxn(response)) => Ok(response),
            _ => unreachable!("`send` gives a transaction's response for a transaction"),
        }
    }

    /// Records a member's hash at `revision`. Returns the compacted revision that the hash starts from.
    pub async fn hash(&self, member: usize, revision: i64) -> Result<i64, Error> {
        let call = self.clients[member].call(&methods::HASH_KV, pb::HashKvRequest { revision });
        let response = with_timeout(call).await?;
        let compacted = response.compact_revision;

        let mut state = self.state();
        let server = state.server_of(member);
        state.history.hashes.push(Hash { server, revision, compacted, hash: response.hash });
        state.counts.add(Count::Hashes, 1);
        Ok(compacted)
    }

    /// Takes the history. What tasks learn afterwards is not recorded in it.
    pub fn close(&self) -> (History, Counts) {
        let mut state = self.state();
        (std::mem::take(&mut state.history), state.counts.clone())
    }

    /// Writes the log and the failure to `faults.txt` in `folder`, and the history to `history.txt`.
    pub fn save(&self, history: &History, failure: &str, folder: &Path) -> io::Result<()> {
        let mut faults_file = File::create(folder.join("faults.txt"))?;
        for (time, line) in &self.state().log {
            writeln!(faults_file, "{time:.3?} {line}")?;
        }
        writeln!(faults_file, "{failure}")?;

        let mut history_file = BufWriter::new(File::create(folder.join("history.txt"))?);
        for call in &history.calls {
            writeln!(history_file, "{call:?}")?;
        }
        for (stream, exchanges) in history.streams.iter().enumerate() {
            for (time, exchange) in exchanges {
                writeln!(history_file, "stream {stream} {time:?} {exchange:?}")?;
            }
        }
        for hash in &history.hashes {
            writeln!(history_file, "{hash:?}")?;
        }
        history_file.flush()
    }
}

async fn send(client: &Client, request: Request) -> Result<Response, Error> {
    match request {
        Request::Kv(request_op::Request::RequestRange(range)) => {
            let response = client.call(&methods::RANGE, range).await?;
            Ok(Response::Kv(response_op::Response::ResponseRange(response)))
        }
        Request::Kv(request_op::Request::RequestTxn(txn)) => {
            let response = client.call(&methods::TXN, txn).await?;
            Ok(Response::Kv(response_op::Response::ResponseTxn(response)))
        }
        Request::Grant(grant) => {
            let response = client.call(&methods::LEASE_GRANT, grant).await?;
            Ok(Response::Lease { seconds: response.ttl })
        }
        Request::Compact(revision) => {
            client.call(&methods::COMPACT, pb::CompactionRequest { revision, physical: false }).await?;
            Ok(Response::Done)
        }
        other => unreachable!("kube-apiserver never sends {other:?}"),
    }
}
