//! Walks a bbolt file without trusting it.
//!
//! Every size is checked before it is allocated. A walk ends whatever the pages point at, because it has a greatest
//! depth and may read no more pages than the file has. Reads are plain reads: a mapped file that shrank would kill
//! the process.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::*;
use crate::{Error, Result};

/// A tree of etcd's is about five deep.
const MAX_DEPTH: usize = 32;
/// etcd has ten.
const MAX_BUCKETS: usize = 64;
/// How much of a long page is read at once. The rest is read record by record.
const READ_AHEAD_BYTES: u64 = 128 << 10;

pub struct Database {
    file: File,
    page_bytes: u64,
    /// How many pages are in use. The file may be longer.
    pages: u64,
    root: u64,
}

pub enum Bucket {
    Paged(u64),
    Inline { parent: u64, leaf: Vec<u8> },
}

impl Database {
    pub fn open(file: File, size: u64) -> Result<Self> {
        let first = Meta::read(&file, size, 0, 0)?;
        // bbolt would go on with one good meta page, and might silently lose the last transaction.
        let second = Meta::read(&file, size, 1, first.page_bytes)?;
        if first.page_bytes != second.page_bytes {
            return Err(damaged(1, "disagrees with page 0 about the size of a page"));
        }
        let Meta { page_bytes, pages, root, .. } = if second.transaction > first.transaction { second } else { first };
        let needed = pages.saturating_mul(page_bytes);
        if size < needed {
            return Err(Error::CutShort { size, needed });
        }
        Ok(Self { file, page_bytes, pages, root })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn size(&self) -> u64 {
        self.pages * self.page_bytes
    }

    /// Every bucket, in the order of their names.
    pub fn buckets(&self) -> Result<Vec<(Vec<u8>, Bucket)>> {
        let mut cursor = self.cursor(&Bucket::Paged(self.root))?;
        let mut buckets = Vec::new();
        while let Some(Element { page, flags, key, value, .. }) = cursor.next_leaf_element()? {
            // bbolt keeps a bucket inline only while it is a fraction of a page.
            let fits = (BUCKET_BYTES..=self.page_bytes as usize).contains(&value.len());
            if flags != IS_BUCKET || !fits {
                return Err(damaged(page, "holds something other than a bucket"));
            }
            if buckets.len() == MAX_BUCKETS {
                return Err(Error::OtherKind("it is a bbolt file with too many buckets"));
            }
            let bucket = match number::<8>(&value, 0) {
                0 => Bucket::Inline { parent: page, leaf: value[BUCKET_BYTES..].to_vec() },
                root => Bucket::Paged(root),
            };
            buckets.push((key, bucket));
        }
        Ok(buckets)
    }

    pub fn cursor(&self, bucket: &Bucket) -> Result<Cursor<'_>> {
        let mut cursor = Cursor { database: self, path: Vec::new(), pages_left: self.pages, floor: Vec::new() };
        match bucket {
            Bucket::Paged(root) => cursor.descend(*root)?,
            Bucket::Inline { parent, leaf } => {
                if leaf.len() < HEADER_BYTES || number::<2>(leaf, 8) != u64::from(LEAF) {
                    return Err(damaged(*parent, "holds a bucket that is not a leaf"));
                }
                cursor.path.push(Node::new(*parent, leaf.clone(), leaf.len() as u64)?);
            }
        }
        Ok(cursor)
    }

    fn read(&self, page: u64, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, page * self.page_bytes + offset)?;
        Ok(bytes)
    }
}

struct Meta {
    page_bytes: u64,
    root: u64,
    pages: u64,
    transaction: u64,
}

impl Meta {
    fn read(file: &File, size: u64, page: u64, offset: u64) -> Result<Self> {
        let mut bytes = [0; META_BYTES];
        let present = size.saturating_sub(offset).min(META_BYTES as u64) as usize;
        file.read_exact_at(&mut bytes[..present], offset)?;
        if page == 0 && (number::<4>(&bytes, 16), number::<4>(&bytes, 20)) != (MAGIC.into(), VERSION.into()) {
            return Err(Error::OtherKind("it does not begin as a bbolt file does"));
        }
        if present < META_BYTES {
            return Err(Error::CutShort { size, needed: offset + META_BYTES as u64 });
        }
        if number::<8>(&bytes, META_BYTES - 8) != meta_checksum(&bytes) {
            return Err(damaged(page, "fails its checksum"));
        }
        let page_bytes = number::<4>(&bytes, 24);
        if !page_bytes.is_power_of_two() || !(512..=READ_AHEAD_BYTES).contains(&page_bytes) {
            return Err(damaged(page, "gives an impossible size for a page"));
        }
        let [root, pages, transaction] = [32, 56, 64].map(|at| number::<8>(&bytes, at));
        Ok(Self { page_bytes, root, pages, transaction })
    }
}

/// Yields a bucket's records in the order of their keys.
pub struct Cursor<'a> {
    database: &'a Database,
    /// From the root down.
    path: Vec<Node>,
    pages_left: u64,
    /// The least that the next key may be, in a branch or in a leaf.
    floor: Vec<u8>,
}

impl Cursor<'_> {
    pub fn next(&mut self) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        match self.next_leaf_element()? {
            Some(Element { flags: 1.., page, .. }) => Err(damaged(page, "holds a bucket within a bucket")),
            element => Ok(element.map(|element| (element.key, element.value))),
        }
    }

    fn next_leaf_element(&mut self) -> Result<Option<Element>> {
        while let Some(node) = self.path.last_mut() {
            let Some(element) = node.next(self.database)? else {
                self.path.pop();
                continue;
            };
            if element.key < self.floor {
                return Err(damaged(element.page, "has a key out of order"));
            }
            self.floor.clone_from(&element.key);
            match element.child {
                Some(child) => self.descend(child)?,
                None => {
                    self.floor.push(0);
                    return Ok(Some(element));
                }
            }
        }
        Ok(None)
    }

    fn descend(&mut self, page: u64) -> Result {
        let Database { pages, page_bytes, .. } = *self.database;
        if !(2..pages).contains(&page) {
            return Err(damaged(page, "is referred to, but is not among the file's pages"));
        }
        let mut head = self.database.read(page, 0, page_bytes)?;
        let span = number::<4>(&head, 12) + 1;
        if number::<8>(&head, 0) != page {
            return Err(damaged(page, "has another page's number"));
        }
        if span > pages - page {
            return Err(damaged(page, "runs past the last page"));
        }
        if span > self.pages_left || self.path.len() == MAX_DEPTH {
            return Err(damaged(page, "is part of a loop"));
        }
        self.pages_left -= span;
        let size = span * page_bytes;
        head.extend(self.database.read(page, page_bytes, size.min(READ_AHEAD_BYTES) - page_bytes)?);
        self.path.push(Node::new(page, head, size)?);
        Ok(())
    }
}

struct Element {
    page: u64,
    flags: u32,
    key: Vec<u8>,
    value: Vec<u8>,
    /// Only in a branch.
    child: Option<u64>,
}

/// A branch or a leaf, and how far it has been read.
struct Node {
    page: u64,
    is_leaf: bool,
    /// The first bytes of `size`; all of them for an inline leaf.
    head: Vec<u8>,
    size: u64,
    element_at: u64,
    elements_end: u64,
    data_at: u64,
}

impl Node {
    fn new(page: u64, head: Vec<u8>, size: u64) -> Result<Self> {
        let kind = number::<2>(&head, 8) as u16;
        let count = number::<2>(&head, 10);
        if kind != LEAF && (kind != BRANCH || count == 0) {
            return Err(damaged(page, "is neither a branch nor a leaf"));
        }
        let element_at = HEADER_BYTES as u64;
        let elements_end = element_at + count * ELEMENT_BYTES as u64;
        Ok(Self { page, is_leaf: kind == LEAF, head, size, element_at, elements_end, data_at: elements_end })
    }

    fn next(&mut self, database: &Database) -> Result<Option<Element>> {
        if self.element_at == self.elements_end {
            return Ok(None);
        }
        let fields = self.bytes(database, self.element_at, ELEMENT_BYTES as u64)?;
        let ([flags, offset, key_bytes, value_bytes], child) = match [0, 4, 8, 12].map(|at| number::<4>(&fields, at)) {
            leaf if self.is_leaf => (leaf, None),
            [offset, key_bytes, ..] => ([0, offset, key_bytes, 0], Some(number::<8>(&fields, 8))),
        };
        if self.element_at + offset != self.data_at || !(1..=MAX_KEY_BYTES as u64).contains(&key_bytes) {
            return Err(damaged(self.page, "has a malformed element"));
        }
        let key = self.bytes(database, self.data_at, key_bytes)?;
        let value = self.bytes(database, self.data_at + key_bytes, value_bytes)?;
        self.element_at += ELEMENT_BYTES as u64;
        self.data_at += key_bytes + value_bytes;
        Ok(Some(Element { page: self.page, flags: flags as u32, key, value, child }))
    }

    fn bytes(&self, database: &Database, offset: u64, length: u64) -> Result<Vec<u8>> {
        if offset + length > self.size {
            return Err(damaged(self.page, "has an element that runs past its end"));
        }
        if length > MAX_VALUE_BYTES as u64 {
            return Err(VALUE_TOO_LARGE);
        }
        match self.head.get(offset as usize..(offset + length) as usize) {
            Some(bytes) => Ok(bytes.to_vec()),
            None => database.read(self.page, offset, length),
        }
    }
}

/// The little-endian number of `N` bytes at `at`.
fn number<const N: usize>(bytes: &[u8], at: usize) -> u64 {
    let mut padded = [0; 8];
    padded[..N].copy_from_slice(&bytes[at..at + N]);
    u64::from_le_bytes(padded)
}

fn damaged(page: u64, cause: &'static str) -> Error {
    Error::DamagedPage { page, cause }
}
