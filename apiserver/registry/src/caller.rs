//! Who a write is for, and what is to be said to them and to the audit log besides its outcome.

use std::sync::{Arc, LazyLock};

use keelson_model::recorder::Recorder;
use keelson_model::user::{MASTERS, User};
use serde_json::Value;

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
    pub recorder: Arc<Recorder>,
    /// False for what the server writes on its own account.
    pub(crate) admitted: bool,
}

impl Caller {
    pub fn new(user: Arc<User>, recorder: Arc<Recorder>) -> Self {
        Self {
            user,
            manager: String::new(),
            dry_run: false,
            names_object: false,
            options: Value::Null,
            recorder,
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
    pub fn follow_up(&self, dry_run: bool) -> Self {
        Self { dry_run: self.dry_run || dry_run, ..Self::server() }
    }
}
