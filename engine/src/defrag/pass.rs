//! The I/O of one pass: copying the live values of a few segments into new ones.
//!
//! A pass works on a view, and changes nothing that the engine or a reader can see. If it is dropped before the engine
//! has taken its result, its new files are removed.

use std::collections::BTreeSet;

use crate::Error;
use crate::files::{BACKGROUND_SYNC_BYTES, MappedFile};
use crate::index::VersionId;
use crate::segment::{Address, SegmentId, Segments};
use crate::values::ValueWriter;
use crate::view::View;

/// How much a pass writes between syncs while the log is busy. It is the most that the log's sync can queue behind.
const SLICE_BYTES: u64 = 384 << 10;

/// One pass, with all that it needs to run on another thread.
pub(crate) struct DefragPass {
    /// Dropped before the copying begins. While it is held, every leaf that a write changes exists twice.
    view: Option<View>,
    /// The segments to empty.
    pub(super) sources: BTreeSet<SegmentId>,
    pub(super) writer: ValueWriter,
    /// After a successful run, one for each version whose value was copied.
    pub(super) relocations: Vec<Relocation>,
    /// After a successful run, the segments that hold the copies.
    pub(super) new_segments: Vec<(SegmentId, MappedFile)>,
}

/// The old and the new address of one version's value.
pub(super) struct Relocation {
    pub version: VersionId,
    pub from: Address,
    /// It equals `from` until the value is copied.
    pub to: Address,
}

impl DefragPass {
    pub(super) fn new(view: View, sources: BTreeSet<SegmentId>, writer: ValueWriter) -> Self {
        Self { view: Some(view), sources, writer, relocations: Vec::new(), new_segments: Vec::new() }
    }

    /// Copies the values, and makes the new segments durable. `pause` is that of `Task::run_with_pauses`.
    pub fn run(&mut self, pause: &mut dyn FnMut() -> bool) -> Result<(), Error> {
        let view = self.view.take().expect("a pass runs once");
        self.find_live_values(&view);
        let segments = view.segments.clone();
        drop(view);

        self.copy_values(&segments, pause)?;
        self.writer.finish()?;
        segments.files.sync_directory()?;

        for id in &self.writer.segments {
            self.new_segments.push((*id, segments.files.map(id.file_name())?));
        }
        Ok(())
    }

    /// Lists the values in key order, so that the copies of a range of keys end up side by side.
    fn find_live_values(&mut self, view: &View) {
        for version in view.versions() {
            let value = version.value;
            if value.lies_in(|segment| self.sources.contains(segment)) {
                self.relocations.push(Relocation { version: version.id.clone(), from: value, to: value });
            }
        }
    }

    fn copy_values(&mut self, segments: &Segments, pause: &mut dyn FnMut() -> bool) -> Result<(), Error> {
        let mut left_in_slice = SLICE_BYTES;
        // A put that keeps its key's value shares the address. Such versions are neighbours, and share one copy too.
        for group in self.relocations.chunk_by_mut(|left, right| left.from == right.from) {
            let original = group[0].from;
            let value = segments.read_value(original)?;
            let copy = self.writer.add(&value, original.crc)?;
            for relocation in group {
                relocation.to = copy;
            }

            left_in_slice = left_in_slice.saturating_sub(original.len.into());
            if left_in_slice == 0 {
                self.writer.sync()?;
                let is_log_busy = pause();
                left_in_slice = if is_log_busy { SLICE_BYTES } else { BACKGROUND_SYNC_BYTES };
            }
        }
        Ok(())
    }
}
