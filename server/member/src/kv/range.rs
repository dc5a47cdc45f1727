//! Range requests, in two stages.
//!
//! [`select`] filters, sorts and limits the keys, which needs only the index unless the sort is by value. Then
//! [`Selection::read`] reads the values. Between the two, the caller can learn how large the response will be.

use bytes::Bytes;
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Span, Version, View};

use super::{ResponseSize, header, key_value};
use crate::Failure;

/// Answers a range request. It may wait for the disk.
pub fn range(view: &View, request: &pb::RangeRequest) -> Result<pb::RangeResponse, Failure> {
    select(view, request)?.read()
}

/// Returns the revision that a request for `revision` reads, unless it is compacted or in the future. Anything below 1
/// stands for the current revision.
pub fn check_revision(view: &View, revision: i64) -> Result<Revision, Error> {
    let revision = Revision(revision);
    if revision < Revision::FIRST {
        return Ok(view.revision());
    }
    if revision > view.revision() {
        return Err(Error::FutureRevision);
    }
    if revision < view.compacted() {
        return Err(Error::Compacted);
    }
    Ok(revision)
}

/// Finds the keys that a range request returns, without building the response.
pub fn select<'a>(view: &'a View, request: &'a pb::RangeRequest) -> Result<Selection<'a>, Failure> {
    let revision = check_revision(view, request.revision)?;
    let span = Span::new(&request.key, &request.range_end);
    if request.count_only {
        let count = view.count(span, revision);
        return Ok(Selection { view, versions: Vec::new(), keys_only: true, count, more: false });
    }

    // One key beyond the limit shows whether there are more.
    let limit = limit_of(request);
    let scan_limit = if sorts_before_limit(request) {
        usize::MAX
    } else {
        limit.saturating_add(1)
    };
    let mut versions: Vec<&Version> = view
        .range(span, revision)
        .filter(|version| passes_filters(request, version))
        .take(scan_limit)
        .collect();

    // `count` is of the whole range, before filters and the limit.
    let has_whole_range = !has_filters(request) && versions.len() < scan_limit;
    let count = if has_whole_range {
        versions.len() as u64
    } else {
        view.count(span, revision)
    };

    sort(view, &mut versions, request.sort_target(), request.sort_order())?;
    let more = versions.len() > limit;
    versions.truncate(limit);
    Ok(Selection { view, versions, keys_only: request.keys_only, count, more })
}

/// The keys that a range returns, in the order of its response.
pub struct Selection<'a> {
    view: &'a View,
    versions: Vec<&'a Version>,
    keys_only: bool,
    /// How many keys the whole range has.
    count: u64,
    /// Whether the limit cut off any key.
    more: bool,
}

impl Selection<'_> {
    /// The size that the response will have.
    pub fn size(&self) -> ResponseSize {
        let mut size = ResponseSize::default();
        for version in &self.versions {
            let value_len = if self.keys_only { 0 } else { version.value_len() };
            size.add_key(version.key(), value_len);
        }
        size
    }

    /// Reads the values, and builds the response. It may wait for the disk.
    pub fn read(self) -> Result<pb::RangeResponse, Failure> {
        let Self { view, versions, keys_only, count, more } = self;
        if !keys_only {
            view.prefetch(&versions);
        }
        let mut kvs = Vec::with_capacity(versions.len());
        for version in versions {
            let value = if keys_only { Bytes::new() } else { view.value(version)? };
            kvs.push(key_value(version, value));
        }
        Ok(pb::RangeResponse { header: header(view.revision()), kvs, more, count: count as i64 })
    }
}

/// The most keys that a request may return. A limit of zero or less means that there is none.
pub(super) fn limit_of(request: &pb::RangeRequest) -> usize {
    match usize::try_from(request.limit) {
        Ok(0) | Err(_) => usize::MAX,
        Ok(limit) => limit,
    }
}

fn has_filters(request: &pb::RangeRequest) -> bool {
    request.min_mod_revision != 0
        || request.max_mod_revision != 0
        || request.min_create_revision != 0
        || request.max_create_revision != 0
}

fn passes_filters(request: &pb::RangeRequest, version: &Version) -> bool {
    is_within(version.mod_revision(), request.min_mod_revision, request.max_mod_revision)
        && is_within(version.create_revision, request.min_create_revision, request.max_create_revision)
}

/// A `max` of zero means that there is no upper bound.
fn is_within(revision: Revision, min: i64, max: i64) -> bool {
    revision >= Revision(min) && (max == 0 || revision <= Revision(max))
}

/// Whether the whole range must be sorted before the limit is applied.
fn sorts_before_limit(request: &pb::RangeRequest) -> bool {
    match request.sort_target() {
        // The index yields keys in ascending order.
        SortTarget::Key => request.sort_order() == SortOrder::Descend,
        // With a target but no order and no filter, etcd sorts only the keys that the limit lets through.
        _ => request.sort_order() != SortOrder::None || has_filters(request),
    }
}

/// Sorts versions that are in ascending order of key. Ties stay in that order, even in a descending sort.
fn sort(view: &View, versions: &mut Vec<&Version>, target: SortTarget, order: SortOrder) -> Result<(), Failure> {
    // A descending sort is a stable ascending sort that is then reversed. Reversing first keeps the ties in order.
    let is_descending = order == SortOrder::Descend;
    if is_descending && target != SortTarget::Key {
        versions.reverse();
    }
    match target {
        SortTarget::Key => {}
        SortTarget::Version => versions.sort_by_key(|version| version.version),
        SortTarget::Create => versions.sort_by_key(|version| version.create_revision),
        SortTarget::Mod => versions.sort_by_key(|version| version.mod_revision()),
        SortTarget::Value => sort_by_value(view, versions)?,
    }
    if is_descending {
        versions.reverse();
    }
    Ok(())
}

fn sort_by_value(view: &View, versions: &mut Vec<&Version>) -> Result<(), Failure> {
    let mut with_values = Vec::with_capacity(versions.len());
    for version in versions.drain(..) {
        with_values.push((view.value(version)?, version));
    }
    with_values.sort_by(|(left, _), (right, _)| left.cmp(right));
    versions.extend(with_values.into_iter().map(|(_, version)| version));
    Ok(())
}
