//! Walks a bbolt file without trusting it.
//!
//! Every size is checked before memory is allocated for it. A walk ends whatever the pages point at, because its depth
//! is limited and it may read no more pages than the file has. The file is read and not mapped, because a mapped file
//! that shrank would kill the process.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{
    BRANCH_PAGE, BUCKET_BYTES, BUCKET_FLAG, ELEMENT_BYTES, HEADER_BYTES, INLINE_ROOT, LEAF_PAGE, MAGIC, MAX_KEY_BYTES,
    MAX_VALUE_BYTES, META_BYTES, META_PAGES, Record, VALUE_TOO_LARGE, VERSION, header_offset, meta_checksum,
    meta_offset,
};
use crate::{Error, OtherKind, PageDamage, Result};

/// etcd's trees are about five levels deep.
const MAX_DEPTH: usize = 32;
/// etcd has ten buckets.
const MAX_BUCKETS: usize = 64;
/// How much of a page with overflow is read at once. The rest is read record by record.
const READ_AHEAD_BYTES: u64 = 128 << 10;
const MIN_PAGE_BYTES: u64 = 512;
const MAX_PAGE_BYTES: u64 = READ_AHEAD_BYTES;

/// An open file whose meta pages have been checked.
pub(crate) struct Database {
    file: File,
    page_bytes: u64,
    /// How many pages are in use. The file holds at least that many.
    page_count: u64,
    /// The root page of the root bucket.
    root_page: u64,
}

/// Where a bucket's records are.
pub(crate) enum Bucket {
    Paged {
        root_page: u64,
    },
    /// A small bucket, whose only leaf is stored inside a page of the root bucket.
    Inline {
        parent_page: u64,
        leaf: Vec<u8>,
    },
}

pub(crate) struct NamedBucket {
    pub name: Vec<u8>,
    pub bucket: Bucket,
}

impl Database {
    pub fn open(file: File, file_size: u64) -> Result<Self> {
        let first = Meta::read(&file, file_size, 0, 0)?;
        // Both must be sound. bbolt would go on with one good meta page, and might silently lose the last transaction.
        let second = Meta::read(&file, file_size, 1, first.page_bytes)?;
        if first.page_bytes != second.page_bytes {
            return Err(damaged(1, PageDamage::PageSizesDiffer));
        }

        let newest = if second.transaction > first.transaction { second } else { first };
        let Meta { page_bytes, page_count, root_page, .. } = newest;
        let needed = page_count.saturating_mul(page_bytes);
        if file_size < needed {
            return Err(Error::CutShort { size: file_size, needed });
        }
        Ok(Self { file, page_bytes, page_count, root_page })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The bytes of the pages in use.
    pub fn size(&self) -> u64 {
        self.page_count * self.page_bytes
    }

    /// Every bucket, in the order of their names.
    pub fn buckets(&self) -> Result<Vec<NamedBucket>> {
        let mut cursor = self.cursor(&Bucket::Paged { root_page: self.root_page })?;
        let mut buckets = Vec::new();
        while let Some(Element { page, flags, key, value, .. }) = cursor.next_leaf_element()? {
            // bbolt keeps a bucket inline only while it is a fraction of a page.
            let has_bucket_size = (BUCKET_BYTES..=self.page_bytes as usize).contains(&value.len());
            if flags != BUCKET_FLAG || !has_bucket_size {
                return Err(damaged(page, PageDamage::NotBucket));
            }
            if buckets.len() == MAX_BUCKETS {
                return Err(Error::OtherKind(OtherKind::TooManyBuckets));
            }
            let bucket = match u64_at(&value, 0) {
                INLINE_ROOT => Bucket::Inline { parent_page: page, leaf: value[BUCKET_BYTES..].to_vec() },
                root_page => Bucket::Paged { root_page },
            };
            buckets.push(NamedBucket { name: key, bucket });
        }
        Ok(buckets)
    }

    /// A cursor before the bucket's first record.
    pub fn cursor(&self, bucket: &Bucket) -> Result<Cursor<'_>> {
        let mut cursor = Cursor { database: self, path: Vec::new(), pages_left: self.page_count, min_key: Vec::new() };
        match bucket {
            Bucket::Paged { root_page } => cursor.descend(*root_page)?,
            Bucket::Inline { parent_page, leaf } => {
                if leaf.len() < HEADER_BYTES || u16_at(leaf, header_offset::KIND) != LEAF_PAGE {
                    return Err(damaged(*parent_page, PageDamage::InlineBucketNotLeaf));
                }
                cursor.path.push(Node::new(*parent_page, leaf.clone(), leaf.len() as u64)?);
            }
        }
        Ok(cursor)
    }

    /// Reads `length` bytes at `offset` from the start of `page`.
    fn read(&self, page: u64, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, page * self.page_bytes + offset)?;
        Ok(bytes)
    }
}

/// The fields of a meta page that a reader needs.
struct Meta {
    page_bytes: u64,
    root_page: u64,
    page_count: u64,
    /// Of the two meta pages, the one with the higher transaction is current.
    transaction: u64,
}

impl Meta {
    /// Reads meta page number `page`, which begins at `offset` in the file.
    fn read(file: &File, file_size: u64, page: u64, offset: u64) -> Result<Self> {
        // A short file is read as far as it goes, so that a file of another kind is not reported as cut short.
        let mut bytes = [0; META_BYTES];
        let available = file_size.saturating_sub(offset).min(META_BYTES as u64) as usize;
        file.read_exact_at(&mut bytes[..available], offset)?;

        let is_bolt = u32_at(&bytes, meta_offset::MAGIC) == MAGIC && u32_at(&bytes, meta_offset::VERSION) == VERSION;
        if page == 0 && !is_bolt {
            return Err(Error::OtherKind(OtherKind::NotBolt));
        }
        if available < META_BYTES {
            return Err(Error::CutShort { size: file_size, needed: offset + META_BYTES as u64 });
        }
        if u64_at(&bytes, meta_offset::CHECKSUM) != meta_checksum(&bytes) {
            return Err(damaged(page, PageDamage::BadChecksum));
        }
        let page_bytes = u64::from(u32_at(&bytes, meta_offset::PAGE_SIZE));
        if !page_bytes.is_power_of_two() || !(MIN_PAGE_BYTES..=MAX_PAGE_BYTES).contains(&page_bytes) {
            return Err(damaged(page, PageDamage::ImpossiblePageSize));
        }
        Ok(Self {
            page_bytes,
            root_page: u64_at(&bytes, meta_offset::ROOT_PAGE),
            page_count: u64_at(&bytes, meta_offset::PAGE_COUNT),
            transaction: u64_at(&bytes, meta_offset::TRANSACTION),
        })
    }
}

/// Yields a bucket's records in the order of their keys.
pub(crate) struct Cursor<'a> {
    database: &'a Database,
    /// The nodes being read, from the root down.
    path: Vec<Node>,
    /// How many more pages the walk may read. A sound tree reaches each page once.
    pages_left: u64,
    /// The least that the next key may be, in a branch or in a leaf.
    min_key: Vec<u8>,
}

impl Cursor<'_> {
    pub fn next(&mut self) -> Result<Option<Record>> {
        let Some(element) = self.next_leaf_element()? else { return Ok(None) };
        if element.flags != 0 {
            return Err(damaged(element.page, PageDamage::NestedBucket));
        }
        Ok(Some(Record { key: element.key, value: element.value }))
    }

    fn next_leaf_element(&mut self) -> Result<Option<Element>> {
        while let Some(node) = self.path.last_mut() {
            let Some(element) = node.next_element(self.database)? else {
                self.path.pop();
                continue;
            };
            if element.key < self.min_key {
                return Err(damaged(element.page, PageDamage::KeyOutOfOrder));
            }
            self.min_key.clone_from(&element.key);
            match element.child_page {
                // A branch's key may equal the first key below it.
                Some(child_page) => self.descend(child_page)?,
                None => {
                    // A leaf's key must not repeat, and appending a zero byte gives the next possible key.
                    self.min_key.push(0);
                    return Ok(Some(element));
                }
            }
        }
        Ok(None)
    }

    /// Reads a page, and makes it the lowest node of the path.
    fn descend(&mut self, page: u64) -> Result {
        let Database { page_count, page_bytes, .. } = *self.database;
        if !(META_PAGES..page_count).contains(&page) {
            return Err(damaged(page, PageDamage::OutOfRange));
        }
        let mut buffered = self.database.read(page, 0, page_bytes)?;
        if u64_at(&buffered, header_offset::NUMBER) != page {
            return Err(damaged(page, PageDamage::WrongNumber));
        }

        let node_pages = 1 + u64::from(u32_at(&buffered, header_offset::OVERFLOW_PAGES));
        if node_pages > page_count - page {
            return Err(damaged(page, PageDamage::PastLastPage));
        }
        if node_pages > self.pages_left || self.path.len() == MAX_DEPTH {
            return Err(damaged(page, PageDamage::Loop));
        }
        self.pages_left -= node_pages;

        let node_bytes = node_pages * page_bytes;
        let read_ahead = node_bytes.min(READ_AHEAD_BYTES) - page_bytes;
        buffered.extend(self.database.read(page, page_bytes, read_ahead)?);
        self.path.push(Node::new(page, buffered, node_bytes)?);
        Ok(())
    }
}

/// An element of a branch or a leaf, with its key and value.
struct Element {
    /// The page that holds the element, for error messages.
    page: u64,
    flags: u32,
    key: Vec<u8>,
    /// Empty in a branch.
    value: Vec<u8>,
    /// `None` in a leaf.
    child_page: Option<u64>,
}

/// The fixed-size part of an element.
struct ElementHeader {
    flags: u32,
    /// Where the key begins, counted from the start of this element.
    key_offset: u64,
    key_bytes: u64,
    value_bytes: u64,
    child_page: Option<u64>,
}

impl ElementHeader {
    fn of_leaf(bytes: &[u8]) -> Self {
        Self {
            flags: u32_at(bytes, 0),
            key_offset: u32_at(bytes, 4).into(),
            key_bytes: u32_at(bytes, 8).into(),
            value_bytes: u32_at(bytes, 12).into(),
            child_page: None,
        }
    }

    fn of_branch(bytes: &[u8]) -> Self {
        Self {
            flags: 0,
            key_offset: u32_at(bytes, 0).into(),
            key_bytes: u32_at(bytes, 4).into(),
            value_bytes: 0,
            child_page: Some(u64_at(bytes, 8)),
        }
    }
}

/// A branch or a leaf, and how far it has been read. Offsets count from the start of its page.
struct Node {
    page: u64,
    is_leaf: bool,
    /// The node's first bytes. An inline leaf is here whole.
    buffered: Vec<u8>,
    /// The node's size in bytes, with its overflow pages.
    size: u64,
    next_element_offset: u64,
    elements_end: u64,
    /// Where the next element's key must begin.
    next_key_offset: u64,
}

impl Node {
    fn new(page: u64, buffered: Vec<u8>, size: u64) -> Result<Self> {
        let kind = u16_at(&buffered, header_offset::KIND);
        let element_count = u64::from(u16_at(&buffered, header_offset::ELEMENT_COUNT));
        let is_leaf = kind == LEAF_PAGE;
        let is_branch = kind == BRANCH_PAGE && element_count > 0;
        if !is_leaf && !is_branch {
            return Err(damaged(page, PageDamage::NotTreeNode));
        }
        let next_element_offset = HEADER_BYTES as u64;
        let elements_end = next_element_offset + element_count * ELEMENT_BYTES as u64;
        Ok(Self {
            page,
            is_leaf,
            buffered,
            size,
            next_element_offset,
            elements_end,
            next_key_offset: elements_end,
        })
    }

    fn next_element(&mut self, database: &Database) -> Result<Option<Element>> {
        if self.next_element_offset == self.elements_end {
            return Ok(None);
        }
        let bytes = self.read(database, self.next_element_offset, ELEMENT_BYTES as u64)?;
        let header = if self.is_leaf {
            ElementHeader::of_leaf(&bytes)
        } else {
            ElementHeader::of_branch(&bytes)
        };
        let follows_previous = self.next_element_offset + header.key_offset == self.next_key_offset;
        if !follows_previous || !(1..=MAX_KEY_BYTES as u64).contains(&header.key_bytes) {
            return Err(damaged(self.page, PageDamage::MalformedElement));
        }

        let key = self.read(database, self.next_key_offset, header.key_bytes)?;
        let value = self.read(database, self.next_key_offset + header.key_bytes, header.value_bytes)?;
        self.next_element_offset += ELEMENT_BYTES as u64;
        self.next_key_offset += header.key_bytes + header.value_bytes;
        Ok(Some(Element { page: self.page, flags: header.flags, key, value, child_page: header.child_page }))
    }

    /// Reads a part of the node, from the buffer if it is there and otherwise from the file.
    fn read(&self, database: &Database, offset: u64, length: u64) -> Result<Vec<u8>> {
        if offset + length > self.size {
            return Err(damaged(self.page, PageDamage::ElementPastEnd));
        }
        if length > MAX_VALUE_BYTES as u64 {
            return Err(VALUE_TOO_LARGE);
        }
        match self.buffered.get(offset as usize..(offset + length) as usize) {
            Some(bytes) => Ok(bytes.to_vec()),
            None => database.read(self.page, offset, length),
        }
    }
}

fn u16_at(bytes: &[u8], offset: usize) -> u16 {
    u16::from_le_bytes(array_at(bytes, offset))
}

fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(array_at(bytes, offset))
}

fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(array_at(bytes, offset))
}

fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..]
        .first_chunk()
        .expect("the caller has checked that the field is within the bytes")
}

fn damaged(page: u64, cause: PageDamage) -> Error {
    Error::DamagedPage { page, cause }
}
