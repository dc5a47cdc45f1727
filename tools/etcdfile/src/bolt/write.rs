//! Builds a bbolt file from the bottom up, in one pass over sorted records, holding one node for each level.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::*;
use crate::{Error, Result};

const PAGE_BYTES: usize = 4096;
/// A leaf is written once it is this full. With single pages, values of a few KiB would waste up to half the file.
const LEAF_BYTES: usize = 4 * PAGE_BYTES;
/// As many revisions as one branch page can name.
const FANOUT: usize = 120;
/// In place of a page: bbolt then finds the free pages by itself, as it always does for etcd.
const NO_FREE_LIST: u64 = u64::MAX;

/// The file, to which pages are only ever appended.
pub struct Pages {
    output: BufWriter<File>,
    count: u64,
}

impl Pages {
    pub fn new(file: File) -> Result<Self> {
        let mut output = BufWriter::with_capacity(1 << 20, file);
        // Until `finish` fills in the meta pages, nothing takes this for a database.
        output.write_all(&[0; 2 * PAGE_BYTES])?;
        Ok(Self { output, count: 2 })
    }

    fn append(&mut self, mut node: Vec<u8>) -> Result<u64> {
        let page = self.count;
        let span = node.len().div_ceil(PAGE_BYTES);
        node[..8].copy_from_slice(&page.to_le_bytes());
        node[12..16].copy_from_slice(&(span as u32 - 1).to_le_bytes());
        self.output.write_all(&node)?;
        self.output.write_all(&[0; PAGE_BYTES][..span * PAGE_BYTES - node.len()])?;
        self.count += span as u64;
        Ok(page)
    }

    /// Writes the root bucket and the meta pages. Gives the file's size.
    pub fn finish(mut self, mut buckets: Vec<(&str, Tree)>) -> Result<u64> {
        buckets.sort_by_key(|(name, _)| *name);
        let mut root = Tree { flags: IS_BUCKET, ..Tree::default() };
        for (name, tree) in buckets {
            let bucket = tree.into_bucket(&mut self)?;
            root.push(&mut self, name.into(), bucket)?;
        }
        let root = root.into_root(&mut self)?;
        self.output.flush()?;
        for page in [0, 1] {
            let mut meta = header(META, 0);
            meta[0] = page;
            meta.extend([MAGIC, VERSION, PAGE_BYTES as u32, 0].map(u32::to_le_bytes).as_flattened());
            meta.extend([root, 0, NO_FREE_LIST, self.count, page.into()].map(u64::to_le_bytes).as_flattened());
            meta.extend(meta_checksum(&meta).to_le_bytes());
            self.output.get_ref().write_all_at(&meta, u64::from(page) * PAGE_BYTES as u64)?;
        }
        Ok(self.count * PAGE_BYTES as u64)
    }
}

/// The part of one bucket that is not yet written: its right edge.
#[derive(Default)]
pub struct Tree {
    flags: u32,
    leaf: Vec<(Vec<u8>, Vec<u8>)>,
    leaf_bytes: usize,
    /// The first keys and the pages of nodes that have no parent yet, from the leaves up.
    levels: Vec<Vec<(Vec<u8>, u64)>>,
}

impl Tree {
    /// Keys must rise.
    pub fn push(&mut self, pages: &mut Pages, key: Vec<u8>, value: Vec<u8>) -> Result {
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(Error::Unwritable(format!("a name of {} bytes", key.len())));
        }
        if value.len() > MAX_VALUE_BYTES {
            return Err(VALUE_TOO_LARGE);
        }
        if self.leaf.last().is_some_and(|(last, _)| *last >= key) {
            return Err(Error::Unwritable(format!("\"{}\" twice", key.escape_ascii())));
        }
        if self.leaf_bytes >= LEAF_BYTES {
            self.write_leaf(pages)?;
        }
        self.leaf_bytes += ELEMENT_BYTES + key.len() + value.len();
        self.leaf.push((key, value));
        Ok(())
    }

    fn into_bucket(self, pages: &mut Pages) -> Result<Vec<u8>> {
        if self.levels.is_empty() && HEADER_BYTES + self.leaf_bytes <= PAGE_BYTES / 4 {
            return Ok([vec![0; BUCKET_BYTES], self.encode_leaf()].concat());
        }
        Ok([self.into_root(pages)?, 0].map(u64::to_le_bytes).concat())
    }

    fn into_root(mut self, pages: &mut Pages) -> Result<u64> {
        self.write_leaf(pages)?;
        let mut level = 0;
        while level + 1 < self.levels.len() || self.levels[level].len() > 1 {
            self.write_branch(pages, level, self.levels[level].len())?;
            level += 1;
        }
        Ok(self.levels[level][0].1)
    }

    fn encode_leaf(&self) -> Vec<u8> {
        let mut node = header(LEAF, self.leaf.len());
        let mut offset = self.leaf.len() * ELEMENT_BYTES;
        for (key, value) in &self.leaf {
            let fields = [self.flags, offset as u32, key.len() as u32, value.len() as u32];
            node.extend(fields.map(u32::to_le_bytes).as_flattened());
            offset = offset + key.len() + value.len() - ELEMENT_BYTES;
        }
        for (key, value) in &self.leaf {
            node.extend(key);
            node.extend(value);
        }
        node
    }

    fn write_leaf(&mut self, pages: &mut Pages) -> Result {
        let page = pages.append(self.encode_leaf())?;
        let first = self.leaf.drain(..).next().unwrap_or_default().0;
        self.leaf_bytes = 0;
        self.adopt(pages, 0, first, page)
    }

    fn write_branch(&mut self, pages: &mut Pages, level: usize, count: usize) -> Result {
        let mut children: Vec<_> = self.levels[level].drain(..count).collect();
        let mut node = header(BRANCH, count);
        let mut offset = count * ELEMENT_BYTES;
        for (key, page) in &children {
            node.extend([offset as u32, key.len() as u32].map(u32::to_le_bytes).as_flattened());
            node.extend(page.to_le_bytes());
            offset = offset + key.len() - ELEMENT_BYTES;
        }
        node.extend(children.iter().flat_map(|(key, _)| key));
        let page = pages.append(node)?;
        self.adopt(pages, level + 1, children.swap_remove(0).0, page)
    }

    fn adopt(&mut self, pages: &mut Pages, level: usize, key: Vec<u8>, page: u64) -> Result {
        if level == self.levels.len() {
            self.levels.push(Vec::new());
        }
        self.levels[level].push((key, page));
        // Two stay behind: bbolt panics on deleting below a branch that has one child.
        if self.levels[level].len() == FANOUT + 2 {
            self.write_branch(pages, level, FANOUT)
        } else {
            Ok(())
        }
    }
}

fn header(kind: u16, count: usize) -> Vec<u8> {
    [&[0; 8][..], &kind.to_le_bytes(), &(count as u16).to_le_bytes(), &[0; 4]].concat()
}
