//! Builds a bbolt file from the leaves up, in one pass over sorted records.
//!
//! Only the right edge of each tree is in memory: one unfinished node for each level.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::{
    BRANCH_PAGE, BUCKET_FLAG, ELEMENT_BYTES, HEADER_BYTES, INLINE_ROOT, LEAF_PAGE, MAGIC, MAX_KEY_BYTES,
    MAX_VALUE_BYTES, META_PAGE, META_PAGES, Record, VALUE_TOO_LARGE, VERSION, header_offset, meta_checksum,
};
use crate::{Result, Unwritable};

const PAGE_BYTES: usize = 4096;
/// A leaf is written once it is this full. With single pages, values of a few KiB would waste up to half the file.
const LEAF_BYTES: usize = 4 * PAGE_BYTES;
/// A bucket whose only leaf is no larger than this is stored inline.
const MAX_INLINE_BYTES: usize = PAGE_BYTES / 4;
/// The children of a full branch: as many revisions as one page can name.
const FANOUT: usize = 120;
/// bbolt panics on deleting below a branch that has one child.
const MIN_CHILDREN: usize = 2;
/// Stands for the free list's page. bbolt then finds the free pages by itself, as it always does for etcd.
const NO_FREE_LIST: u64 = u64::MAX;
const WRITE_BUFFER_BYTES: usize = 1 << 20;

/// The file being written. Pages are only appended, until the meta pages are filled in at the end.
pub(crate) struct PageWriter {
    output: BufWriter<File>,
    page_count: u64,
}

impl PageWriter {
    pub fn new(file: File) -> Result<Self> {
        let mut output = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
        // While the meta pages are zeros, no reader takes the file for a database.
        output.write_all(&[0; META_PAGES as usize * PAGE_BYTES])?;
        Ok(Self { output, page_count: META_PAGES })
    }

    /// Writes these buckets, the root bucket that names them, and the meta pages. Returns the file's size.
    pub fn finish(mut self, mut buckets: Vec<(&str, BucketBuilder)>) -> Result<u64> {
        buckets.sort_by_key(|(name, _)| *name);
        let mut root_bucket = BucketBuilder { element_flags: BUCKET_FLAG, ..BucketBuilder::default() };
        for (name, bucket) in buckets {
            let value = bucket.into_value(&mut self)?;
            root_bucket.push(&mut self, Record::new(name, value))?;
        }
        let root_page = root_bucket.into_root_page(&mut self)?;
        self.output.flush()?;

        for page in 0..META_PAGES {
            let meta = self.encode_meta(page, root_page);
            self.output.get_ref().write_all_at(&meta, page * PAGE_BYTES as u64)?;
        }
        Ok(self.page_count * PAGE_BYTES as u64)
    }

    /// Fills in the node's page number and overflow count, and writes it padded to whole pages. Returns its page.
    fn append(&mut self, mut node: Vec<u8>) -> Result<u64> {
        let page = self.page_count;
        let node_pages = node.len().div_ceil(PAGE_BYTES);
        set_field(&mut node, header_offset::NUMBER, &page.to_le_bytes());
        set_field(&mut node, header_offset::OVERFLOW_PAGES, &(node_pages as u32 - 1).to_le_bytes());

        let padding = node_pages * PAGE_BYTES - node.len();
        self.output.write_all(&node)?;
        self.output.write_all(&[0; PAGE_BYTES][..padding])?;
        self.page_count += node_pages as u64;
        Ok(page)
    }

    fn encode_meta(&self, page: u64, root_page: u64) -> Vec<u8> {
        let flags = 0u32;
        let transaction = page;
        let mut meta = encode_header(META_PAGE, 0);
        set_field(&mut meta, header_offset::NUMBER, &page.to_le_bytes());
        meta.extend(MAGIC.to_le_bytes());
        meta.extend(VERSION.to_le_bytes());
        meta.extend((PAGE_BYTES as u32).to_le_bytes());
        meta.extend(flags.to_le_bytes());
        meta.extend(encode_bucket(root_page));
        meta.extend(NO_FREE_LIST.to_le_bytes());
        meta.extend(self.page_count.to_le_bytes());
        meta.extend(transaction.to_le_bytes());
        meta.extend(meta_checksum(&meta).to_le_bytes());
        meta
    }
}

/// The part of one bucket's tree that is not written yet.
#[derive(Default)]
pub(crate) struct BucketBuilder {
    /// The flags of every leaf element. Only the root bucket has any.
    element_flags: u32,
    /// The records of the leaf being filled.
    leaf: Vec<Record>,
    /// What those records take in a page, without its header.
    leaf_bytes: usize,
    /// The nodes that are written but have no parent yet, for each level from the leaves up.
    levels: Vec<Vec<Child>>,
}

/// A written node, as its parent will name it.
struct Child {
    first_key: Vec<u8>,
    page: u64,
}

impl BucketBuilder {
    /// Adds a record. Its key must be greater than all before it.
    pub fn push(&mut self, pages: &mut PageWriter, record: Record) -> Result {
        if !(1..=MAX_KEY_BYTES).contains(&record.key.len()) {
            return Err(Unwritable::KeyLength(record.key.len()).into());
        }
        if record.value.len() > MAX_VALUE_BYTES {
            return Err(VALUE_TOO_LARGE);
        }
        if self.leaf.last().is_some_and(|last| last.key >= record.key) {
            return Err(Unwritable::DuplicateKey(record.key).into());
        }

        if self.leaf_bytes >= LEAF_BYTES {
            self.write_leaf(pages)?;
        }
        self.leaf_bytes += ELEMENT_BYTES + record.key.len() + record.value.len();
        self.leaf.push(record);
        Ok(())
    }

    /// Finishes the bucket, and returns the value that stands for it in the root bucket.
    fn into_value(self, pages: &mut PageWriter) -> Result<Vec<u8>> {
        if self.levels.is_empty() && HEADER_BYTES + self.leaf_bytes <= MAX_INLINE_BYTES {
            return Ok([encode_bucket(INLINE_ROOT), self.encode_leaf()].concat());
        }
        Ok(encode_bucket(self.into_root_page(pages)?))
    }

    /// Writes the unfinished node of each level, until the top level is a single node. Returns that node's page.
    fn into_root_page(mut self, pages: &mut PageWriter) -> Result<u64> {
        self.write_leaf(pages)?;
        let mut level = 0;
        loop {
            let is_top_level = level + 1 == self.levels.len();
            if is_top_level && let [root] = &self.levels[level][..] {
                return Ok(root.page);
            }
            self.write_branch(pages, level, self.levels[level].len())?;
            level += 1;
        }
    }

    fn encode_leaf(&self) -> Vec<u8> {
        let mut node = encode_header(LEAF_PAGE, self.leaf.len());
        let mut key_position = HEADER_BYTES + self.leaf.len() * ELEMENT_BYTES;
        for Record { key, value } in &self.leaf {
            let key_offset = key_position - node.len();
            node.extend(self.element_flags.to_le_bytes());
            node.extend((key_offset as u32).to_le_bytes());
            node.extend((key.len() as u32).to_le_bytes());
            node.extend((value.len() as u32).to_le_bytes());
            key_position += key.len() + value.len();
        }
        for Record { key, value } in &self.leaf {
            node.extend(key);
            node.extend(value);
        }
        node
    }

    fn write_leaf(&mut self, pages: &mut PageWriter) -> Result {
        let page = pages.append(self.encode_leaf())?;
        let first_key = self.leaf.drain(..).next().map(|record| record.key).unwrap_or_default();
        self.leaf_bytes = 0;
        self.add_child(pages, 0, Child { first_key, page })
    }

    /// Writes a branch over the first `child_count` nodes of a level.
    fn write_branch(&mut self, pages: &mut PageWriter, level: usize, child_count: usize) -> Result {
        let mut children: Vec<_> = self.levels[level].drain(..child_count).collect();
        let page = pages.append(encode_branch(&children))?;
        let first_key = children.swap_remove(0).first_key;
        self.add_child(pages, level + 1, Child { first_key, page })
    }

    fn add_child(&mut self, pages: &mut PageWriter, level: usize, child: Child) -> Result {
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        self.levels[level].push(child);
        // A full branch is written only once enough children are left over for the level's last branch.
        if self.levels[level].len() == FANOUT + MIN_CHILDREN {
            self.write_branch(pages, level, FANOUT)?;
        }
        Ok(())
    }
}

fn encode_branch(children: &[Child]) -> Vec<u8> {
    let mut node = encode_header(BRANCH_PAGE, children.len());
    let mut key_position = HEADER_BYTES + children.len() * ELEMENT_BYTES;
    for Child { first_key, page } in children {
        let key_offset = key_position - node.len();
        node.extend((key_offset as u32).to_le_bytes());
        node.extend((first_key.len() as u32).to_le_bytes());
        node.extend(page.to_le_bytes());
        key_position += first_key.len();
    }
    for child in children {
        node.extend(&child.first_key);
    }
    node
}

/// A page's header, with zeros for its number and its overflow count.
fn encode_header(kind: u16, element_count: usize) -> Vec<u8> {
    let mut header = vec![0; HEADER_BYTES];
    set_field(&mut header, header_offset::KIND, &kind.to_le_bytes());
    set_field(&mut header, header_offset::ELEMENT_COUNT, &(element_count as u16).to_le_bytes());
    header
}

fn encode_bucket(root_page: u64) -> Vec<u8> {
    let sequence = 0u64;
    [root_page.to_le_bytes(), sequence.to_le_bytes()].concat()
}

fn set_field(page: &mut [u8], offset: usize, field: &[u8]) {
    page[offset..offset + field.len()].copy_from_slice(field);
}
