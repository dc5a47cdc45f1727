//! `lease`, and the renewal that `lock` and `elect` also use.

use std::time::Duration;

use clap::Subcommand;
use futures_util::TryStreamExt;
use keelson_api::client::Responses;
use keelson_api::{Error, methods, pb};
use tokio::sync::mpsc;
use tokio::time::{self, Instant};

use crate::cli;
use crate::failure::{BAD_CONNECTION, Result, fail};
use crate::output::json::{self, Object};
use crate::output::{Format, Output};
use crate::store::{self, Store};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum Verb {
    /// Create a lease that lasts TTL seconds
    Grant { ttl: i64 },
    /// End a lease and delete its keys
    Revoke {
        #[arg(value_parser = cli::parse_lease_id)]
        id: i64,
    },
    /// Print how long a lease has left
    Timetolive {
        #[arg(value_parser = cli::parse_lease_id)]
        id: i64,
        /// Also print its keys
        #[arg(long)]
        keys: bool,
    },
    /// Print every lease
    List,
    /// Renew a lease until interrupted
    KeepAlive {
        #[arg(value_parser = cli::parse_lease_id)]
        id: i64,
        /// Renew it only once
        #[arg(long)]
        once: bool,
    },
}

impl Verb {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match self {
            Self::Grant { ttl } => {
                let granted = store.call(&methods::LEASE_GRANT, pb::LeaseGrantRequest { ttl, id: 0 }).await;
                let pb::LeaseGrantResponse { header, id, ttl, error } =
                    granted.map_err(|failure| failure.context("failed to grant lease"))?;
                let json = Object::with_header(&header).field("ID", &id).field("TTL", &ttl).field("Error", &error);
                out.print_message(&json, format!("lease {} granted with TTL({ttl}s)", format_id(id)))
            }
            Self::Revoke { id } => {
                let revoked = store.call(&methods::LEASE_REVOKE, pb::LeaseRevokeRequest { id }).await;
                let revoked = revoked.map_err(|failure| failure.context("failed to revoke lease"))?;
                out.print_message(&revoked, format!("lease {} revoked", format_id(id)))
            }
            Self::Timetolive { id, keys } => {
                let lease = store.call(&methods::LEASE_TIME_TO_LIVE, pb::LeaseTimeToLiveRequest { id, keys }).await;
                let lease = lease.map_err(|failure| failure.with_code(BAD_CONNECTION))?;
                let json = Object::with_header(&lease.header)
                    .field("id", &lease.id)
                    .field("ttl", &lease.ttl)
                    .field("granted-ttl", &lease.granted_ttl)
                    .field("keys", &json::or_null(&lease.keys));
                out.print_message(&json, describe(&lease, keys))
            }
            Self::List => {
                let list = store.call(&methods::LEASE_LEASES, pb::LeaseLeasesRequest {}).await;
                let list = list.map_err(|failure| failure.with_code(BAD_CONNECTION))?;
                let leases: Vec<_> = list.leases.iter().map(|lease| Object::default().field("id", &lease.id)).collect();
                out.print(&Object::with_header(&list.header).field("leases", &leases), |lines| {
                    lines.push_text(format!("found {} leases", leases.len()));
                    lines.push_texts(list.leases.iter().map(|lease| format_id(lease.id)));
                })
            }
            Self::KeepAlive { id, once } => keep_alive(id, once, store, out).await,
        }
    }
}

async fn keep_alive(id: i64, once: bool, store: &Store, out: Output) -> Result {
    let mut renewer = Renewer::new(store, id);
    let first = store.with_request_timeout(async { Ok(renewer.renew().await?) }).await;
    let mut renewal = first.map_err(|failure| failure.with_code(BAD_CONNECTION))?;
    while renewal.ttl > 0 {
        let json = Object::with_header(&renewal.header).field("ID", &id).field("TTL", &renewal.ttl);
        out.print_message(&json, format!("lease {} keepalived with TTL({})", format_id(id), renewal.ttl))?;
        if once {
            return Ok(());
        }
        renewal = renewer.renew_before_expiry(renewal.sent_at, renewal.ttl).await?;
    }

    if once {
        return fail(BAD_CONNECTION, Error::LeaseNotFound);
    }
    if out.format == Format::Simple {
        out.print_line(format!("lease {} expired or revoked.", format_id(id)))?;
    }
    Ok(())
}

/// Keeps renewing a lease whose grant was requested at `sent_at`. Returns only when the lease is gone, or may be.
pub async fn renew_until_lost(store: &Store, id: i64, mut ttl: i64, mut sent_at: Instant) {
    let mut renewer = Renewer::new(store, id);
    while let Ok(renewal) = renewer.renew_before_expiry(sent_at, ttl).await
        && renewal.ttl > 0
    {
        sent_at = renewal.sent_at;
        ttl = renewal.ttl;
    }
}

/// Renews one lease over a stream, which it opens again when that breaks.
struct Renewer {
    store: Store,
    id: i64,
    stream: Option<KeepAliveStream>,
}

struct KeepAliveStream {
    requests: mpsc::Sender<pb::LeaseKeepAliveRequest>,
    responses: Responses<pb::LeaseKeepAliveResponse>,
}

/// The store's response to a renewal.
struct Renewal {
    header: Option<pb::ResponseHeader>,
    /// In seconds. It is 0 if the lease is gone.
    ttl: i64,
    /// When the request was sent. The new TTL may have begun as early as this.
    sent_at: Instant,
}

impl Renewer {
    fn new(store: &Store, id: i64) -> Self {
        Self { store: store.clone(), id, stream: None }
    }

    /// Makes one attempt. The stream is kept only if the attempt completes, so a late response is never taken for the
    /// next one.
    async fn renew(&mut self) -> Result<Renewal, Error> {
        let sent_at = Instant::now();
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let (requests, request_stream) = store::request_channel();
                let responses = self.store.client.stream(&methods::LEASE_KEEP_ALIVE, request_stream).await?;
                KeepAliveStream { requests, responses }
            }
        };
        // If the stream has broken, its responses say why.
        _ = stream.requests.send(pb::LeaseKeepAliveRequest { id: self.id }).await;
        let response = stream.responses.try_next().await?.ok_or(Error::Stopped)?;
        self.stream = Some(stream);
        Ok(Renewal { header: response.header, ttl: response.ttl, sent_at })
    }

    /// Waits until a third of the TTL has passed since `last_sent_at`, and then tries until the TTL has run out.
    async fn renew_before_expiry(&mut self, last_sent_at: Instant, ttl_seconds: i64) -> Result<Renewal> {
        let ttl = Duration::from_secs(ttl_seconds.clamp(1, u32::MAX.into()) as u64);
        let expiry = last_sent_at + ttl;
        time::sleep_until(last_sent_at + ttl / 3).await;
        while Instant::now() < expiry {
            let attempt_deadline = expiry.min(Instant::now() + ttl / 3);
            match time::timeout_at(attempt_deadline, self.renew()).await {
                Ok(Ok(renewal)) => return Ok(renewal),
                Ok(Err(error)) if store::is_transient(&error) => time::sleep(RETRY_PAUSE).await,
                Ok(Err(error)) => return Err(error.into()),
                // Move to another member, since pings would notice a silent one too late for a short lease.
                Err(_) => self.store = self.store.rotated()?,
            }
        }
        fail(BAD_CONNECTION, format!("lease {} could not be renewed within its TTL", format_id(self.id)))
    }
}

/// The simple output of `timetolive`. It is bytes because keys need not be UTF-8.
fn describe(lease: &pb::LeaseTimeToLiveResponse, with_keys: bool) -> Vec<u8> {
    let id = format_id(lease.id);
    let granted = lease.granted_ttl;
    let left = lease.ttl;
    if granted == 0 && left == -1 {
        return format!("lease {id} already expired").into();
    }
    let mut line = format!("lease {id} granted with TTL({granted}s), remaining({left}s)").into_bytes();
    if with_keys {
        line.extend([&b", attached keys(["[..], &lease.keys.join(&b' '), b"])"].concat());
    }
    line
}

/// A lease id in hexadecimal. A negative id keeps its sign, so that the text parses back to the same id.
fn format_id(id: i64) -> String {
    if id < 0 {
        format!("-{:015x}", id.unsigned_abs())
    } else {
        format!("{id:016x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_described_with_its_keys() {
        let keys = vec!["a".into(), "b".into()];
        let lease = pb::LeaseTimeToLiveResponse { header: None, id: 31, ttl: 9, granted_ttl: 10, keys };
        let expected = "lease 000000000000001f granted with TTL(10s), remaining(9s), attached keys([a b])";
        assert_eq!(describe(&lease, true), expected.as_bytes());
        let gone = pb::LeaseTimeToLiveResponse { id: -31, ttl: -1, ..Default::default() };
        assert_eq!(describe(&gone, true), b"lease -00000000000001f already expired");
        assert_eq!(cli::parse_lease_id(&format_id(i64::MIN)), Ok(i64::MIN));
    }
}
