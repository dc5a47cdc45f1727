//! Lists and their pages: from the cache where it has the revision, and otherwise from the store.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::StatusCode;
use keelson_api::Error;
use keelson_model::status::{Result, Status};
use serde::{Deserialize, Serialize};

use crate::Revision;
use crate::cache::{Entry, Filter, Snapshot};
use crate::codec::Age;
use crate::resource::successor;
use crate::{Resource, StoreError, VersionMatch};

const TOKEN_VERSION: &str = "meta.k8s.io/v1";
/// The most unreadable values that one list of a snapshot names.
const MAX_LEFT_OUT: usize = 10;

pub struct ListOptions {
    pub filter: Filter,
    pub version: VersionMatch,
    /// `usize::MAX` for no limit.
    pub limit: usize,
    /// Where to go on from, relative to the filter's prefix.
    pub start: String,
}

/// Holds pointers only. The objects' bytes stay shared with the cache.
pub struct Page {
    pub revision: Revision,
    pub entries: Vec<Arc<Entry>>,
    pub continue_token: Option<String>,
    /// Known only without selectors.
    pub remaining: Option<usize>,
}

/// A continue token in upstream's form, so that any server of a cluster can take it.
pub struct ContinueToken {
    /// The state that the next page is to show.
    pub version: VersionMatch,
    /// The key to go on from, relative to the filter's prefix.
    pub start: String,
}

#[derive(Serialize, Deserialize)]
struct TokenJson {
    v: String,
    /// Negative for "the present".
    rv: i64,
    start: String,
}

impl ContinueToken {
    pub fn parse(text: &str) -> Result<Self> {
        let token = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let token =
            token.filter(|token: &TokenJson| token.v == TOKEN_VERSION && token.rv != 0 && !token.start.is_empty());
        let token = token.ok_or_else(|| Status::bad_request("invalid continue token: continue key is not valid"))?;
        let version = if token.rv < 0 {
            VersionMatch::Latest
        } else {
            VersionMatch::Exact(Revision::new(token.rv))
        };
        Ok(Self { version, start: token.start.trim_start_matches('/').to_owned() })
    }

    fn text(rv: i64, start: String) -> String {
        BASE64_URL_SAFE_NO_PAD
            .encode(serde_json::json!(TokenJson { v: TOKEN_VERSION.to_owned(), rv, start }).to_string())
    }
}

impl ListOptions {
    pub fn latest(filter: Filter) -> Self {
        Self { filter, version: VersionMatch::Latest, limit: usize::MAX, start: String::new() }
    }

    /// `left` is how many keys of the range follow the entries. With selectors, only whether there are any counts.
    fn page(&self, revision: Revision, entries: Vec<Arc<Entry>>, left: usize) -> Page {
        let next = |last: &Arc<Entry>| format!("{}\0", &last.key[self.filter.prefix().len()..]);
        let token = entries.last().filter(|_| left > 0).map(|last| ContinueToken::text(revision.get(), next(last)));
        Page {
            revision,
            entries,
            continue_token: token,
            remaining: (left > 0 && self.filter.is_plain()).then_some(left),
        }
    }
}

impl Resource {
    pub async fn list(self: &Arc<Self>, listing: &ListOptions) -> Result<Page> {
        self.ready().await?;
        let (first, end) = listing.filter.range(&self.kind);
        let first = first.max(listing.filter.prefix() + &listing.start);
        let (revision, snapshot) = match listing.version {
            VersionMatch::NotOlderThan(revision) if self.can_reach(revision) => {
                self.wait_for_revision(revision).await?;
                (revision, Some(self.cache.snapshot()))
            }
            VersionMatch::NotOlderThan(revision) => (self.storage.revision().await?.max(revision), None),
            VersionMatch::Latest => {
                let revision = self.storage.revision().await?;
                let reached = self.storage.trusts_progress() && self.cache.wait_for_revision(revision).await;
                (revision, reached.then(|| self.cache.snapshot()))
            }
            VersionMatch::Exact(revision) => {
                // The store says what has expired, so that all servers of a cluster agree on it.
                self.storage.probe(revision).await.map_err(|error| self.refusal(listing, revision, error))?;
                (revision, self.cache.snapshot_at(revision))
            }
        };
        if end.as_ref().is_some_and(|end| first >= *end) {
            return Ok(listing.page(revision, Vec::new(), 0));
        }
        let Some(snapshot) = snapshot else {
            return self.read_from_store(listing, revision, &first, end.as_deref()).await;
        };
        let unreadable = snapshot.unreadable_matching(&listing.filter, &listing.filter.prefix()).next().cloned();
        match unreadable {
            Some(unreadable) if !self.shows_snapshot => {
                // Its key or its webhook may have come back since the reflector last tried.
                Box::pin(self.entry(Some(unreadable.stored.clone()))).await?;
                self.read_from_store(listing, snapshot.revision, &first, end.as_deref()).await
            }
            _ => Ok(from_cache(listing, &snapshot, &first, end.as_deref())),
        }
    }

    /// Why a list that succeeded lacks some objects. Only a list of a snapshot can.
    pub fn left_out(&self, filter: &Filter) -> Vec<Status> {
        if !self.shows_snapshot {
            return Vec::new();
        }
        let snapshot = self.cache.snapshot();
        snapshot
            .unreadable_matching(filter, "")
            .take(MAX_LEFT_OUT)
            .map(|unreadable| unreadable.status())
            .collect()
    }

    async fn read_from_store(
        &self,
        listing: &ListOptions,
        revision: Revision,
        first: &str,
        end: Option<&str>,
    ) -> Result<Page> {
        let end = end.map_or_else(|| self.store_end(), |end| self.store_key(end));
        let mut next = self.store_key(first);
        let mut entries = Vec::new();
        loop {
            let batch = self.storage.page(next, end.clone(), revision).await;
            let batch = batch.map_err(|error| self.refusal(listing, revision, error))?;
            for (entry, read) in Box::pin(self.entries(&batch.kvs, Age::Any)).await.into_iter().zip(1..) {
                match entry {
                    Ok(entry) if listing.filter.matches(&entry) => entries.push(entry),
                    Err(unreadable)
                        if !self.shows_snapshot && listing.filter.may_match(&self.key_of(&unreadable.stored)) =>
                    {
                        return Err(unreadable.status());
                    }
                    _ => {}
                }
                if entries.len() == listing.limit {
                    return Ok(listing.page(revision, entries, usize::try_from(batch.count - read).unwrap_or(0)));
                }
            }
            match batch.kvs.last() {
                Some(last) if batch.more => next = successor(&last.key),
                _ => return Ok(listing.page(revision, entries, 0)),
            }
        }
    }

    fn refusal(&self, listing: &ListOptions, revision: Revision, error: StoreError) -> Status {
        match error.0 {
            Error::FutureRevision => Status::resource_version_too_large(revision.get(), self.cache.revision().get()),
            Error::Compacted if !listing.start.is_empty() => {
                let message = "The provided continue parameter is too old. List again, or go on with the token in \
                               this answer and accept that the pages come from different moments.";
                let mut status = Status::new(StatusCode::GONE, message);
                status.continue_token = Some(ContinueToken::text(-1, listing.start.clone()).into());
                status
            }
            _ => error.into(),
        }
    }
}

fn from_cache(listing: &ListOptions, snapshot: &Snapshot, first: &str, end: Option<&str>) -> Page {
    let mut range = snapshot.range(first, end);
    let entries = range
        .by_ref()
        .filter(|entry| listing.filter.matches(entry))
        .take(listing.limit)
        .cloned()
        .collect();
    let left = range.take(if listing.filter.is_plain() { usize::MAX } else { 1 }).count();
    listing.page(snapshot.revision, entries, left)
}
