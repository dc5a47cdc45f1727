//! The bbolt file format, as little-endian machines write it: B+trees of byte strings in numbered pages.
//!
//! | Part | Fields, with their sizes in bytes |
//! | --- | --- |
//! | Page | number 8, kind 2, element count 2, further pages that it runs over 4 |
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

pub use self::read::{Bucket, Cursor, Database};
pub use self::write::{Pages, Tree};

const MAGIC: u32 = 0xed0c_daed;
const VERSION: u32 = 2;

const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const META: u16 = 4;
/// The flag of a leaf element whose value is a bucket.
const IS_BUCKET: u32 = 1;

const HEADER_BYTES: usize = 16;
const ELEMENT_BYTES: usize = 16;
const BUCKET_BYTES: usize = 16;
/// With the page's header and the checksum.
const META_BYTES: usize = 80;

/// bbolt's own limit.
const MAX_KEY_BYTES: usize = 32 << 10;
/// etcd's requests are 1.5 MiB by default, and it advises at most 10 MiB.
const MAX_VALUE_BYTES: usize = 64 << 20;
const VALUE_TOO_LARGE: crate::Error = crate::Error::TooLarge { what: "one record", limit: MAX_VALUE_BYTES };

fn meta_checksum(page: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(&page[HEADER_BYTES..META_BYTES - 8]);
    hasher.finish()
}
