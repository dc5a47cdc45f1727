//! A list in which an insertion or a removal moves only the items of one short chunk.
//!
//! With a plain vector, a JSON patch of 10,000 insertions at the front of a long list would move the whole list each
//! time.

/// The initial length of a chunk. A chunk that grows to twice this length is split.
const CHUNK_ITEMS: usize = 512;

pub(super) struct ChunkedList<T> {
    /// There is always at least one chunk. Any chunk may be empty.
    chunks: Vec<Vec<T>>,
    /// The sum of the lengths of the chunks.
    len: usize,
}

impl<T> ChunkedList<T> {
    pub fn new(mut items: impl ExactSizeIterator<Item = T>) -> Self {
        let len = items.len();
        let chunks = (0..=len / CHUNK_ITEMS).map(|_| items.by_ref().take(CHUNK_ITEMS).collect()).collect();
        Self { chunks, len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }

    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.chunks.into_iter().flatten()
    }

    /// `index` must be below the length.
    pub fn get_mut(&mut self, index: usize) -> &mut T {
        let (chunk, offset) = self.locate(index);
        &mut self.chunks[chunk][offset]
    }

    /// `index` must be at most the length.
    pub fn insert(&mut self, index: usize, item: T) {
        let (chunk, offset) = self.locate(index);
        self.chunks[chunk].insert(offset, item);
        self.len += 1;
        if self.chunks[chunk].len() == 2 * CHUNK_ITEMS {
            let second_half = self.chunks[chunk].split_off(CHUNK_ITEMS);
            self.chunks.insert(chunk + 1, second_half);
        }
    }

    /// `index` must be below the length.
    pub fn remove(&mut self, index: usize) -> T {
        let (chunk, offset) = self.locate(index);
        self.len -= 1;
        self.chunks[chunk].remove(offset)
    }

    /// The chunk that holds an index, and the offset in that chunk. The list's length maps to the end of the last
    /// chunk.
    fn locate(&self, index: usize) -> (usize, usize) {
        let mut chunk = 0;
        let mut offset = index;
        while chunk + 1 < self.chunks.len() && offset >= self.chunks[chunk].len() {
            offset -= self.chunks[chunk].len();
            chunk += 1;
        }
        (chunk, offset)
    }
}
