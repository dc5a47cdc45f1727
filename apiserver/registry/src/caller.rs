//! Who a write is for, and what is to be said to them and to the audit log besides its outcome.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use keelson_model::user::{MASTERS, User};
use parking_lot::Mutex;
use serde_json::Value;

const MAX_WARNINGS: usize = 256;

static SERVER: LazyLock<Arc<User>> = LazyLock::new(|| {
    Arc::new(User { name: "system:apiserver".to_owned(), groups: vec![MASTERS.to_owned()], ..User::default() })
});

pub struct Caller {
    pub user: Arc<User>,
    /// Who comes to own the fields that are written.
    pub manager: String,
    pub dry_run: bool,
    /// Whether the request's path names the object. That of a POST does not.
    pub names_object: bool,
    /// The request's options, without their kind.
    pub options: Value,
    pub remarks: Arc<Remarks>,
    /// False for what the server writes on its own account.
    pub(crate) admitted: bool,
}

#[derive(Default)]
pub struct Remarks {
    warnings: Mutex<Vec<String>>,
    annotations: Mutex<BTreeMap<String, String>>,
    content_annotations: Mutex<BTreeMap<String, String>>,
}

impl Caller {
    pub fn new(user: Arc<User>, remarks: Arc<Remarks>) -> Self {
        Self {
            user,
            manager: String::new(),
            dry_run: false,
            names_object: false,
            options: Value::Null,
            remarks,
            admitted: true,
        }
    }

    /// The API server itself. Its writes are validated, but skip authorization and admission.
    pub fn server() -> Self {
        Self {
            manager: "kube-apiserver".to_owned(),
            admitted: false,
            ..Self::new(Arc::clone(&SERVER), Arc::default())
        }
    }

    /// For a further write that this caller's request, already admitted, leads to.
    pub(crate) fn onward(&self, dry_run: bool) -> Self {
        Self { dry_run: self.dry_run || dry_run, ..Self::server() }
    }
}

impl Remarks {
    /// For a `Warning` header. A repeat is dropped.
    pub fn warn(&self, text: impl Into<String>) {
        let text = text.into();
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// For the request's audit event.
    pub fn annotate(&self, key: impl Into<String>, value: impl Into<String>) {
        self.annotations.lock().insert(key.into(), value.into());
    }

    /// For an annotation that shows a part of the object, and so is recorded only where the request's body is.
    pub fn annotate_with_content(&self, key: String, value: String) {
        self.content_annotations.lock().insert(key, value);
    }

    pub fn content_annotations(&self) -> BTreeMap<String, String> {
        self.content_annotations.lock().clone()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        self.annotations.lock().clone()
    }

    pub(crate) fn warning_count(&self) -> usize {
        self.warnings.lock().len()
    }

    /// Takes back the warnings of an attempt that did not count.
    pub(crate) fn keep_warnings(&self, count: usize) {
        self.warnings.lock().truncate(count);
    }
}
