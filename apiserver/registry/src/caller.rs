//! Who a write is for: a client, or the API server itself.

use std::sync::{Arc, LazyLock};

use keelson_model::recorder::Recorder;
use keelson_model::user::{MASTERS, User};
use serde_json::Value;

/// The field manager of the server's own writes, as in kube-apiserver.
const SERVER_MANAGER: &str = "kube-apiserver";

static SERVER_USER: LazyLock<Arc<User>> = LazyLock::new(|| {
    Arc::new(User { name: "system:apiserver".to_owned(), groups: vec![MASTERS.to_owned()], ..User::default() })
});

/// The user behind a write, and the options of their request. It stays the same through every attempt.
pub struct Caller {
    /// After any impersonation.
    pub user: Arc<User>,
    /// The field manager, who comes to own the fields that are written.
    pub manager: String,
    /// A dry run takes every step of a write except the commit.
    pub dry_run: bool,
    /// Whether the request's path names the object. The path of a POST does not.
    pub names_object: bool,
    /// The request's options, such as its `DeleteOptions`, without their kind.
    pub options: Value,
    /// Takes the request's warnings and audit annotations.
    pub recorder: Arc<Recorder>,
    /// Set for what the server writes on its own account, which skips authorization and admission.
    pub(crate) is_server: bool,
}

impl Caller {
    /// A client, with no options yet.
    pub fn new(user: Arc<User>, recorder: Arc<Recorder>) -> Self {
        Self {
            user,
            manager: String::new(),
            dry_run: false,
            names_object: false,
            options: Value::Null,
            recorder,
            is_server: false,
        }
    }

    /// The API server itself. Its writes are validated, but skip authorization and admission.
    pub fn server() -> Self {
        let user = Arc::clone(&SERVER_USER);
        Self { manager: SERVER_MANAGER.to_owned(), is_server: true, ..Self::new(user, Arc::default()) }
    }

    /// The caller of a further write that this request, already admitted, leads to. That is the server, in a dry run
    /// if this request is one.
    pub fn follow_up(&self) -> Self {
        Self { dry_run: self.dry_run, ..Self::server() }
    }
}
