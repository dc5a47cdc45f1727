//! Files that background work makes before any manifest names them: their numbers, and their removal on failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::files::{FileName, Files};

/// Hands out the numbers of value segments and index files, to whichever thread makes one. Clones share the counter.
#[derive(Clone)]
pub(crate) struct FileNumbers {
    highest: Arc<AtomicU32>,
}

impl FileNumbers {
    /// `highest` is the greatest number that a file in the directory has.
    pub fn after(highest: u32) -> Self {
        Self { highest: Arc::new(AtomicU32::new(highest)) }
    }

    pub fn allocate(&self) -> u32 {
        self.highest.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// A guard that removes its files when it is dropped, unless [`Self::keep`] was called. If the process dies instead,
/// the next start removes them, since no manifest names them.
pub(crate) struct NewFiles {
    files: Files,
    names: Vec<FileName>,
}

impl NewFiles {
    pub fn new(files: Files) -> Self {
        Self { files, names: Vec::new() }
    }

    /// The directory that the files are made in.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Takes charge of a file. Call it before creating the file, so that a failure halfway leaves nothing behind.
    pub fn add(&mut self, name: FileName) {
        self.names.push(name);
    }

    /// Lets the files that were added so far outlive the guard.
    pub fn keep(&mut self) {
        self.names.clear();
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        for name in &self.names {
            // Something has failed already, and that is the error to report.
            let _ = self.files.remove(*name);
        }
    }
}
