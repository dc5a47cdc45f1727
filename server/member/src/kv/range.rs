//! Range: select, filter, sort, limit, and only then read the values.

use bytes::Bytes;
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::{Error, pb};
use keelson_engine::{Revision, Span, Version, View};

use super::{ResponseSize, header, key_value};
use crate::Failure;

/// The revision that a request for `revision` reads. Anything below 1 means the current one.
pub fn check_revision(view: &View, revision: i64) -> Result<Revision, Error> {
    let revision = Revision(revision);
    match revision {
        _ if revision < Revision::FIRST => Ok(view.revision()),
        _ if revision > view.revision() => Err(Error::FutureRevision),
        _ if revision < view.compacted() => Err(Error::Compacted),
        _ => Ok(revision),
    }
}

pub fn range(view: &View, request: &pb::RangeRequest) -> Result<pb::RangeResponse, Failure> {
    select(view, request)?.read()
}

/// The versions that a range gives, in order, before any response is built of them.
pub struct Selection<'a> {
    view: &'a View,
    versions: Vec<&'a Version>,
    keys_only: bool,
    count: i64,
    more: bool,
}

impl Selection<'_> {
    pub fn size(&self) -> ResponseSize {
        let mut size = ResponseSize::default();
        for version in &self.versions {
            size.add_key(version.key(), if self.keys_only { 0 } else { version.value_len() });
        }
        size
    }

    pub fn read(self) -> Result<pb::RangeResponse, Failure> {
        let Self { view, versions, keys_only, count, more } = self;
        if !keys_only {
            view.prefetch(&versions);
        }
        let mut kvs = Vec::with_capacity(versions.len());
        for version in versions {
            kvs.push(key_value(version, if keys_only { Bytes::new() } else { view.value(version)? }));
        }
        Ok(pb::RangeResponse { header: header(view.revision()), kvs, more, count })
    }
}

pub fn select<'a>(view: &'a View, request: &'a pb::RangeRequest) -> Result<Selection<'a>, Failure> {
    let revision = check_revision(view, request.revision)?;
    let span = Span::new(&request.key, &request.range_end);
    if request.count_only {
        let count = view.count(span, revision) as i64;
        return Ok(Selection { view, versions: Vec::new(), keys_only: true, count, more: false });
    }

    let limit = usize::try_from(request.limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
    let bounds = [
        (request.min_mod_revision, request.max_mod_revision),
        (request.min_create_revision, request.max_create_revision),
    ];
    let filtered = bounds != [(0, 0); 2];
    let passes = |version: &&Version| {
        let mut pairs = bounds.iter().zip([version.mod_revision(), version.create_revision]);
        pairs.all(|(&(min, max), Revision(revision))| revision >= min && (max == 0 || revision <= max))
    };
    let target = request.sort_target();
    let order = request.sort_order();
    // With a target but no order and no filter, etcd sorts only the keys that the limit lets through.
    let sorts_all = match (target, order) {
        (SortTarget::Key, order) => order == SortOrder::Descend,
        (_, order) => order != SortOrder::None || filtered,
    };
    let wanted = if sorts_all { usize::MAX } else { limit.saturating_add(1) };
    let mut found: Vec<&Version> = view.range(span, revision).filter(passes).take(wanted).collect();
    let count = if filtered || found.len() == wanted {
        view.count(span, revision)
    } else {
        found.len() as u64
    } as i64;

    sort(view, &mut found, target, order == SortOrder::Descend)?;
    let more = found.len() > limit;
    found.truncate(limit);
    Ok(Selection { view, versions: found, keys_only: request.keys_only, count, more })
}

/// Ties stay in order of key.
fn sort(view: &View, found: &mut Vec<&Version>, target: SortTarget, descend: bool) -> Result<(), Failure> {
    if descend && target != SortTarget::Key {
        found.reverse();
    }
    match target {
        SortTarget::Key => {}
        SortTarget::Version => found.sort_by_key(|version| version.version),
        SortTarget::Create => found.sort_by_key(|version| version.create_revision),
        SortTarget::Mod => found.sort_by_key(|version| version.mod_revision()),
        SortTarget::Value => {
            let valued = found.iter().map(|version| view.value(version).map(|value| (value, *version)));
            let mut valued = valued.collect::<Result<Vec<_>, _>>()?;
            valued.sort_by(|a, b| a.0.cmp(&b.0));
            *found = valued.into_iter().map(|(_, version)| version).collect();
        }
    }
    if descend {
        found.reverse();
    }
    Ok(())
}
