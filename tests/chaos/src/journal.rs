//! Makes the clients' calls, and keeps the history and the counts that all tasks share.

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

/// After this a client gives up on a call.
const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Journal {
    began: Instant,
    /// One for each member, so that no call fails over.
    pub clients: Vec<Client>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub history: History,
    pub counts: Counts,
    /// The id of each member's process. None while it is killed.
    pub servers: Vec<Option<u64>>,
    /// The newest revision that a watcher of every key has received. Compaction must not pass it.
    pub recorded: i64,
    /// The newest revision in any response.
    pub seen: i64,
    /// The revision through which each watcher has had everything.
    pub watched: Vec<i64>,
    /// The terms in which a leader was seen.
    pub terms: BTreeSet<u64>,
    pub writes: u64,
    /// When each member was sent the latest write that it has acknowledged.
    written: Vec<Option<Duration>>,
    notes: Vec<(Duration, String)>,
}

pub(crate) async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = |_| Error::Other(Code::DeadlineExceeded, format!("no answer in {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, call).await.map_err(late)?
}

impl Journal {
    pub fn new(addresses: Vec<SocketAddr>) -> Result<Self> {
        let client = |address: &SocketAddr| {
            let endpoints = vec![address.to_string()];
            Client::new(Options { endpoints, retry_for: Duration::ZERO, dial_timeout: DEADLINE, ..Options::default() })
        };
        let clients = addresses.iter().map(client).collect::<Result<_, _>>()?;
        let servers = vec![None; addresses.len()];
        let written = vec![None; addresses.len()];
        let state = Mutex::new(State { servers, written, recorded: 1, ..State::default() });
        Ok(Self { began: Instant::now(), clients, state })
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn count(&self, count: Count, amount: u64) {
        self.state().counts.add(count, amount);
    }

    pub fn note(&self, text: String) {
        self.state().notes.push((self.now(), text));
    }

    pub fn has_written(&self, member: usize, since: Duration) -> bool {
        self.state().written[member] > Some(since)
    }

    /// The call is in the history before it is sent, as one of unknown outcome, so it may be dropped at any time.
    pub async fn call(&self, member: usize, request: Request) -> Result<Response, Error> {
        let began = self.now();
        let at = {
            let mut state = self.state();
            let server = state.servers[member].unwrap_or(0);
            let request = request.clone();
            state
                .history
                .calls
                .push(Call { server, began, ended: Duration::MAX, request, outcome: Outcome::Unknown });
            state.history.calls.len() - 1
        };
        let result = in_time(send(&self.clients[member], request)).await;
        let state = &mut *self.state();
        let Some(call) = state.history.calls.get_mut(at) else {
            return result;
        };
        (call.ended, call.outcome) = (self.now(), result.clone().map_or_else(Outcome::from, Outcome::Answered));
        state.seen = state.seen.max(call.revision().unwrap_or(0));
        let count = match (&call.outcome, &result) {
            (Outcome::Answered(_), _) => Count::Answered,
            (Outcome::Refused(_), _) => Count::Refused,
            (_, Err(error)) if error.code() == Code::DeadlineExceeded => Count::TimedOut,
            _ => Count::Failed,
        };
        state.counts.add(count, 1);
        if let Ok(Response::Kv(response_op::Response::ResponseTxn(pb::TxnResponse { succeeded: true, .. }))) = result {
            state.writes += 1;
            state.written[member] = state.written[member].max(Some(began));
        }
        result
    }

    pub async fn range(&self, member: usize, range: pb::RangeRequest) -> Result<pb::RangeResponse, Error> {
        match self.call(member, Request::Kv(request_op::Request::RequestRange(range))).await? {
            Response::Kv(response_op::Response::ResponseRange(response)) => Ok(response),
            _ => unreachable!("`send` answers in kind"),
        }
    }

    pub async fn txn(&self, member: usize, txn: pb::TxnRequest) -> Result<pb::TxnResponse, Error> {
        match self.call(member, Request::Kv(request_op::Request::RequestTxn(txn))).await? {
            Response::Kv(response_op::Response::ResponseTxn(response)) => Ok(response),
            _ => unreachable!("`send` answers in kind"),
        }
    }

    /// Gives the compacted revision that the hash starts from.
    pub async fn hash(&self, member: usize, revision: i64) -> Result<i64, Error> {
        let answer = in_time(self.clients[member].call(&methods::HASH_KV, pb::HashKvRequest { revision })).await?;
        let mut state = self.state();
        let server = state.servers[member].unwrap_or(0);
        let compacted = answer.compact_revision;
        state.history.hashes.push(Hash { server, revision, compacted, hash: answer.hash });
        state.counts.add(Count::Hashes, 1);
        Ok(compacted)
    }

    /// Takes the history. What tasks learn afterwards is dropped.
    pub fn close(&self) -> (History, Counts) {
        let mut state = self.state();
        (std::mem::take(&mut state.history), state.counts.clone())
    }

    pub fn save(&self, history: &History, why: &str, folder: &Path) -> io::Result<()> {
        let mut faults = File::create(folder.join("faults.txt"))?;
        self.state().notes.iter().try_for_each(|(time, note)| writeln!(faults, "{time:.3?} {note}"))?;
        writeln!(faults, "{why}")?;
        let mut out = BufWriter::new(File::create(folder.join("history.txt"))?);
        history.calls.iter().try_for_each(|call| writeln!(out, "{call:?}"))?;
        for (stream, exchanges) in history.streams.iter().enumerate() {
            exchanges
                .iter()
                .try_for_each(|(time, exchange)| writeln!(out, "stream {stream} {time:?} {exchange:?}"))?;
        }
        history.hashes.iter().try_for_each(|hash| writeln!(out, "{hash:?}"))?;
        out.flush()
    }
}

async fn send(client: &Client, request: Request) -> Result<Response, Error> {
    use request_op::Request::{RequestRange, RequestTxn};
    use response_op::Response::{ResponseRange, ResponseTxn};
    Ok(match request {
        Request::Kv(RequestRange(range)) => Response::Kv(ResponseRange(client.call(&methods::RANGE, range).await?)),
        Request::Kv(RequestTxn(txn)) => Response::Kv(ResponseTxn(client.call(&methods::TXN, txn).await?)),
        Request::Grant(grant) => Response::Lease { seconds: client.call(&methods::LEASE_GRANT, grant).await?.ttl },
        Request::Compact(revision) => {
            client.call(&methods::COMPACT, pb::CompactionRequest { revision, physical: false }).await?;
            Response::Done
        }
        other => unreachable!("kube-apiserver never sends {other:?}"),
    })
}
