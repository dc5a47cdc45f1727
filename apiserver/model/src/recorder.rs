//! What the stages of a request report beside its outcome: warnings for the client, and annotations for the audit log.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Further warnings of a request are dropped.
const MAX_WARNINGS: usize = 256;

/// Collects the warnings and audit annotations of one request. Its stages share it.
#[derive(Default)]
pub struct Recorder {
    warnings: Mutex<Vec<String>>,
    annotations: Mutex<BTreeMap<String, String>>,
    content_annotations: Mutex<BTreeMap<String, String>>,
}

impl Recorder {
    /// Adds a text for a `Warning` header, unless the request has it already.
    pub fn warn(&self, text: impl Into<String>) {
        let text = text.into();
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// Adds an annotation to the request's audit event.
    pub fn annotate(&self, key: impl Into<String>, value: impl Into<String>) {
        self.annotations.lock().insert(key.into(), value.into());
    }

    /// Adds an audit annotation that shows a part of the object. It is logged only where the request's body is.
    pub fn annotate_with_content(&self, key: String, value: String) {
        self.content_annotations.lock().insert(key, value);
    }

    /// The warnings so far, oldest first.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    /// The audit annotations that may be logged at any level.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        self.annotations.lock().clone()
    }

    /// The audit annotations that show parts of the object.
    pub fn content_annotations(&self) -> BTreeMap<String, String> {
        self.content_annotations.lock().clone()
    }

    /// How many warnings there are, to be given to [`Self::truncate_warnings`] later.
    pub fn warning_count(&self) -> usize {
        self.warnings.lock().len()
    }

    /// Drops all but the first `count` warnings, when the attempt that added the others is to be made again.
    pub fn truncate_warnings(&self, count: usize) {
        self.warnings.lock().truncate(count);
    }
}
