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
        #[arg(value_parser = cli::lease_id)]
        id: i64,
    },
    /// Print how long a lease has left
    Timetolive {
        #[arg(value_parser = cli::lease_id)]
        id: i64,
        /// Also print its keys
        #[arg(long)]
        keys: bool,
    },
    /// Print every lease
    List,
    /// Renew a lease until interrupted
    KeepAlive {
        #[arg(value_parser = cli::lease_id)]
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
                out.say(&json, format!("lease {} granted with TTL({ttl}s)", hex(id)))
            }
            Self::Revoke { id } => {
                let revoked = store.call(&methods::LEASE_REVOKE, pb::LeaseRevokeRequest { id }).await;
                let revoked = revoked.map_err(|failure| failure.context("failed to revoke lease"))?;
                out.say(&revoked, format!("lease {} revoked", hex(id)))
            }
            Self::Timetolive { id, keys } => {
                let lease = store.call(&methods::LEASE_TIME_TO_LIVE, pb::LeaseTimeToLiveRequest { id, keys }).await;
                let lease = lease.map_err(|failure| failure.with_code(BAD_CONNECTION))?;
                let json = Object::with_header(&lease.header).field("id", &lease.id).field("ttl", &lease.ttl);
                let json = json.field("granted-ttl", &lease.granted_ttl).field("keys", &json::or_null(&lease.keys));
                out.say(&json, describe(&lease, keys))
            }
            Self::List => {
                let list = store.call(&methods::LEASE_LEASES, pb::LeaseLeasesRequest {}).await;
                let list = list.map_err(|failure| failure.with_code(BAD_CONNECTION))?;
                let leases: Vec<_> = list.leases.iter().map(|lease| Object::default().field("id", &lease.id)).collect();
                out.show(&Object::with_header(&list.header).field("leases", &leases), |lines| {
                    lines.text(format!("found {} leases", leases.len()));
                    list.leases.iter().for_each(|lease| lines.text(hex(lease.id)));
                })
            }
            Self::KeepAlive { id, once } => keep_alive(id, once, store, out).await,
        }
    }
}

async fn keep_alive(id: i64, once: bool, store: &Store, out: Output) -> Result {
    let mut renewer = Renewer { store: store.clone(), id, stream: None };
    let mut sent = Instant::now();
    let first = store.promptly(async { Ok(renewer.renew().await?) }).await;
    let mut renewal = first.map_err(|failure| failure.with_code(BAD_CONNECTION))?;
    while renewal.ttl > 0 {
        let json = Object::with_header(&renewal.header).field("ID", &id).field("TTL", &renewal.ttl);
        out.say(&json, format!("lease {} keepalived with TTL({})", hex(id), renewal.ttl))?;
        if once {
            return Ok(());
        }
        (sent, renewal) = renewer.renew_in_time(sent, renewal.ttl).await?;
    }
    match (once, out.format) {
        (true, _) => fail(BAD_CONNECTION, Error::LeaseNotFound),
        (false, Format::Simple) => out.line(format!("lease {} expired or revoked.", hex(id))),
        (false, _) => Ok(()),
    }
}

/// Renews a lease that was asked for at `sent`, and returns only when it is gone or may be.
pub async fn hold(store: &Store, id: i64, mut ttl: i64, mut sent: Instant) {
    let mut renewer = Renewer { store: store.clone(), id, stream: None };
    while let Ok((at, renewal @ pb::LeaseKeepAliveResponse { ttl: 1.., .. })) = renewer.renew_in_time(sent, ttl).await {
        (sent, ttl) = (at, renewal.ttl);
    }
}

struct Renewer {
    store: Store,
    id: i64,
    stream: Option<(mpsc::Sender<pb::LeaseKeepAliveRequest>, Responses<pb::LeaseKeepAliveResponse>)>,
}

impl Renewer {
    /// A lease that is gone has a TTL of 0.
    async fn renew(&mut self) -> std::result::Result<pb::LeaseKeepAliveResponse, Error> {
        let (requests, mut responses) = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let (sender, requests) = store::requests();
                (sender, self.store.client.stream(&methods::LEASE_KEEP_ALIVE, requests).await?)
            }
        };
        // If the stream has broken, its responses say why.
        _ = requests.send(pb::LeaseKeepAliveRequest { id: self.id }).await;
        let response = responses.try_next().await?.ok_or(Error::Stopped)?;
        self.stream = Some((requests, responses));
        Ok(response)
    }

    /// Waits a third of `ttl` from the last renewal, then tries until it has run out. Also gives the time at which
    /// the renewal was sent, since the new TTL may have begun as early as that.
    async fn renew_in_time(&mut self, last: Instant, ttl: i64) -> Result<(Instant, pb::LeaseKeepAliveResponse)> {
        let ttl = Duration::from_secs(ttl.clamp(1, u32::MAX.into()) as u64);
        time::sleep_until(last + ttl / 3).await;
        while last.elapsed() < ttl {
            let sent = Instant::now();
            match time::timeout_at((sent + ttl / 3).min(last + ttl), self.renew()).await {
                Ok(Ok(renewal)) => return Ok((sent, renewal)),
                Ok(Err(error)) if !store::is_passing(&error) => return Err(error.into()),
                Ok(Err(_)) => time::sleep(RETRY_PAUSE).await,
                // Pings would notice a silent member too late for a short lease.
                Err(_) => self.store = self.store.rotated()?,
            }
        }
        fail(BAD_CONNECTION, format!("lease {} could not be renewed within its TTL", hex(self.id)))
    }
}

fn describe(lease: &pb::LeaseTimeToLiveResponse, keys: bool) -> Vec<u8> {
    let id = hex(lease.id);
    let granted = lease.granted_ttl;
    let left = lease.ttl;
    if (granted, left) == (0, -1) {
        return format!("lease {id} already expired").into();
    }
    let mut line = format!("lease {id} granted with TTL({granted}s), remaining({left}s)").into_bytes();
    if keys {
        line.extend([&b", attached keys(["[..], &lease.keys.join(&b' '), b"])"].concat());
    }
    line
}

/// Signed, so that it reads back as the same id.
fn hex(id: i64) -> String {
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
        assert_eq!(cli::lease_id(&hex(i64::MIN)), Ok(i64::MIN));
    }
}
