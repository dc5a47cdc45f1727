//! Lists and their pages: from the cache where it has the revision, and otherwise from the store.
//!
//! All pages of one list show the same revision, which the continue token carries. Any server of the cluster can give
//! the next page, so a token holds nothing of this process.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::StatusCode;
use keelson_api::Error;
use keelson_model::status::{Result, Status};
use serde::{Deserialize, Serialize};

use crate::cache::{Entry, Filter, Snapshot};
use crate::codec::Age;
use crate::keys::{KeyRange, successor};
use crate::{Resource, Revision, StoreError, VersionMatch};

const TOKEN_API_VERSION: &str = "meta.k8s.io/v1";
/// Stands in a token for whatever revision is the newest when the token is used.
const LATEST_IN_TOKEN: i64 = -1;
/// The most unreadable values that one list of a snapshot names.
const MAX_LEFT_OUT: usize = 10;

/// What one page of a list is to hold.
pub struct ListOptions {
    /// Which objects are listed.
    pub filter: Filter,
    /// Which state they are listed in.
    pub version: VersionMatch,
    /// The most objects in the page. `usize::MAX` is no limit.
    pub limit: usize,
    /// The key to go on from, without the filter's namespace. Empty for the first page.
    pub start: String,
}

/// One page of a list. It holds only pointers, and the objects' bytes stay shared with the cache.
pub struct Page {
    /// The revision whose state the page shows.
    pub revision: Revision,
    /// In the order of their keys.
    pub entries: Vec<Arc<Entry>>,
    /// Set if more objects may follow.
    pub continue_token: Option<String>,
    /// How many objects follow, if any do. It is known only for a list without selectors.
    pub remaining: Option<usize>,
}

/// What a client's `continue` parameter asks for.
pub struct ContinueToken {
    /// The state that the next page is to show.
    pub version: VersionMatch,
    /// For [`ListOptions::start`].
    pub start: String,
}

/// A continue token as kube-apiserver writes it, before base64.
#[derive(Serialize, Deserialize)]
struct TokenJson {
    #[serde(rename = "v")]
    api_version: String,
    /// Never zero. Any negative number means the same as `LATEST_IN_TOKEN`.
    #[serde(rename = "rv")]
    revision: i64,
    start: String,
}

impl ContinueToken {
    /// Takes the tokens of Keelson and of kube-apiserver alike.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || Status::bad_request("invalid continue token: continue key is not valid");
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).map_err(|_| invalid())?;
        let token: TokenJson = serde_json::from_slice(&json).map_err(|_| invalid())?;
        if token.api_version != TOKEN_API_VERSION || token.revision == 0 || token.start.is_empty() {
            return Err(invalid());
        }
        let version = match token.revision {
            ..0 => VersionMatch::Latest,
            revision => VersionMatch::Exact(Revision::new(revision)),
        };
        Ok(Self { version, start: token.start.trim_start_matches('/').to_owned() })
    }
}

fn encode_token(revision: i64, start: String) -> String {
    let token = TokenJson { api_version: TOKEN_API_VERSION.to_owned(), revision, start };
    BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(token).to_string())
}

impl ListOptions {
    /// Everything that `filter` matches, in its latest state and in one page.
    pub fn latest(filter: Filter) -> Self {
        Self { filter, version: VersionMatch::Latest, limit: usize::MAX, start: String::new() }
    }

    /// `keys_left` is how many keys of the range follow `entries`. With selectors, all that counts is whether any do.
    fn page(&self, revision: Revision, entries: Vec<Arc<Entry>>, keys_left: usize) -> Page {
        if keys_left == 0 {
            return Page { revision, entries, continue_token: None, remaining: None };
        }
        let continue_token = entries.last().map(|last| {
            let last_key = &last.key[self.filter.prefix().len()..];
            encode_token(revision.get(), format!("{last_key}\0"))
        });
        let remaining = (!self.filter.has_selectors()).then_some(keys_left);
        Page { revision, entries, continue_token, remaining }
    }
}

impl Resource {
    /// One page of a list. Fails if a value that may belong in the list is unreadable, except in a snapshot.
    pub async fn list(self: &Arc<Self>, options: &ListOptions) -> Result<Page> {
        self.ready().await?;
        let prefix = options.filter.prefix();
        let mut range = options.filter.key_range(&self.kind);
        range.start = range.start.max([prefix.as_str(), &options.start].concat());

        let (revision, snapshot) = self.choose_state(options).await?;
        if range.is_empty() {
            return Ok(options.page(revision, Vec::new(), 0));
        }
        let Some(snapshot) = snapshot else {
            return self.list_from_store(options, revision, &range).await;
        };

        let unreadable = snapshot.unreadable_matching(&options.filter, &prefix).next().cloned();
        match unreadable {
            Some(unreadable) if !self.shows_snapshot => {
                // Its encryption key or its webhook may have come back since the reflector last tried.
                Box::pin(self.decode(Some(unreadable.stored.clone()))).await?;
                self.list_from_store(options, snapshot.revision, &range).await
            }
            _ => Ok(list_from_cache(options, &snapshot, &range)),
        }
    }

    /// Why a list that succeeded lacks some objects. Only a list of a snapshot can.
    pub fn left_out(&self, filter: &Filter) -> Vec<Status> {
        if !self.shows_snapshot {
            return Vec::new();
        }
        let snapshot = self.cache.snapshot();
        let unreadable = snapshot.unreadable_matching(filter, "").take(MAX_LEFT_OUT);
        unreadable.map(|unreadable| unreadable.status()).collect()
    }

    /// The revision that a list needs, and a state of the cache that will do for it, if the cache has one.
    async fn choose_state(&self, options: &ListOptions) -> Result<(Revision, Option<Snapshot>)> {
        match options.version {
            VersionMatch::NotOlderThan(revision) if self.cache_can_reach(revision) => {
                self.wait_for_revision(revision).await?;
                Ok((revision, Some(self.cache.snapshot())))
            }
            VersionMatch::NotOlderThan(revision) => Ok((self.storage.revision().await?.max(revision), None)),
            VersionMatch::Latest => {
                let revision = self.storage.revision().await?;
                let is_cached = self.storage.trusts_progress() && self.cache.wait_for_revision(revision).await;
                Ok((revision, is_cached.then(|| self.cache.snapshot())))
            }
            VersionMatch::Exact(revision) => {
                // The store says what has expired, so that all servers of a cluster agree on it.
                self.storage.probe(revision).await.map_err(|error| self.list_error(options, revision, error))?;
                Ok((revision, self.cache.snapshot_at(revision)))
            }
        }
    }

    async fn list_from_store(&self, options: &ListOptions, revision: Revision, range: &KeyRange) -> Result<Page> {
        let end = self.store_end(range);
        let mut next_key = self.store_key(&range.start);
        let mut entries = Vec::new();
        loop {
            let response = self.storage.page(next_key, end.clone(), revision).await;
            let response = response.map_err(|error| self.list_error(options, revision, error))?;

            // The store counts every key up to the range's end, whether it has sent it or not.
            let mut keys_left = usize::try_from(response.count).unwrap_or(0);
            for decoded in Box::pin(self.decode_all(&response.kvs, Age::Unknown)).await {
                keys_left = keys_left.saturating_sub(1);
                match decoded {
                    Ok(entry) if options.filter.matches(&entry) => entries.push(entry),
                    Ok(_) => {}
                    Err(unreadable) => {
                        if !self.shows_snapshot && options.filter.may_match(&self.key_of(&unreadable.stored)) {
                            return Err(unreadable.status());
                        }
                    }
                }
                if entries.len() == options.limit {
                    return Ok(options.page(revision, entries, keys_left));
                }
            }

            match response.kvs.last() {
                Some(last) if response.more => next_key = successor(&last.key),
                _ => return Ok(options.page(revision, entries, 0)),
            }
        }
    }

    /// What the client is told when the store cannot be read at `revision`.
    fn list_error(&self, options: &ListOptions, revision: Revision, error: StoreError) -> Status {
        match error.0 {
            Error::FutureRevision => self.not_reached(revision),
            Error::Compacted if !options.start.is_empty() => {
                let message = "The provided continue parameter is too old. List again, or go on with the token in \
                               this answer and accept that the pages come from different moments.";
                let mut status = Status::new(StatusCode::GONE, message);
                status.continue_token = Some(encode_token(LATEST_IN_TOKEN, options.start.clone()).into());
                status
            }
            _ => error.into(),
        }
    }
}

fn list_from_cache(options: &ListOptions, snapshot: &Snapshot, range: &KeyRange) -> Page {
    let mut objects = snapshot.objects_in(range);
    let matching = objects.by_ref().filter(|entry| options.filter.matches(entry));
    let entries = matching.take(options.limit).cloned().collect();
    let most_to_count = if options.filter.has_selectors() { 1 } else { usize::MAX };
    options.page(snapshot.revision, entries, objects.take(most_to_count).count())
}
