//! The bbolt file format, as little-endian machines write it: B+trees of byte strings in numbered pages.
//!
//! | Part | Fields, with their sizes in bytes |
//! | --- | --- |
//! | Page header | number 8, kind 2, element count 2, overflow pages that follow it 4 |
//! | Meta (pages 0 and 1) | magic 4, version 4, page size 4, flags 4, root bucket 16, free list 8, pages 8, transaction 8, FNV-1a 8 |
//! | Branch element | offset 4, key size 4, child page 8 |
//! | Leaf element | flags 4, offset 4, key size 4, value size 4 |
//! | Bucket | root page 8, sequence 8; if the root page is 0, a leaf follows inline |
//!
//! A page's elements are followed by their keys and values, with no gaps. An offset counts from its own element.
//! The root bucket's values are the other buckets. Only the meta pages have checksums.

mod read;
mod write;

use std::hash::Hasher;

pub(crate) use self::read::{Bucket, Cursor, Database, NamedBucket};
pub(crate) use self::write::{BucketBuilder, PageWriter};
use crate::Error;

/// One key of a bucket, with its value.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Record {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Record {
    pub fn new(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: value.into() }
    }
}

const MAGIC: u32 = 0xed0c_daed;
const VERSION: u32 = 2;

// The kinds of page.
const BRANCH_PAGE: u16 = 1;
const LEAF_PAGE: u16 = 2;
const META_PAGE: u16 = 4;

/// The flag of a leaf element whose value is a bucket.
const BUCKET_FLAG: u32 = 1;
/// A bucket with this root page has its only leaf inline.
const INLINE_ROOT: u64 = 0;
/// The file begins with this many meta pages.
const META_PAGES: u64 = 2;

const HEADER_BYTES: usize = 16;
const ELEMENT_BYTES: usize = 16;
const BUCKET_BYTES: usize = 16;
/// The used part of a meta page, from its header to its checksum.
const META_BYTES: usize = 80;

/// Where the fields of a page's header begin.
mod header_offset {
    pub const NUMBER: usize = 0;
    pub const KIND: usize = 8;
    pub const ELEMENT_COUNT: usize = 10;
    pub const OVERFLOW_PAGES: usize = 12;
}

/// Where the fields of a meta page begin, counted from the start of the page.
mod meta_offset {
    pub const MAGIC: usize = 16;
    pub const VERSION: usize = 20;
    pub const PAGE_SIZE: usize = 24;
    pub const ROOT_PAGE: usize = 32;
    pub const PAGE_COUNT: usize = 56;
    pub const TRANSACTION: usize = 64;
    pub const CHECKSUM: usize = 72;
}

/// bbolt's own limit.
const MAX_KEY_BYTES: usize = 32 << 10;
/// etcd limits a request to 1.5 MiB by default, and advises at most 10 MiB.
const MAX_VALUE_BYTES: usize = 64 << 20;
const VALUE_TOO_LARGE: Error = Error::TooLarge { what: "one record", limit: MAX_VALUE_BYTES };

/// The checksum of a meta page, which covers the fields between the header and the checksum itself.
fn meta_checksum(page: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&page[HEADER_BYTES..meta_offset::CHECKSUM]);
    hasher.finish()
}
