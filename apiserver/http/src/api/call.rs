//! A request that has been authorized, and how its body and options become the registry's inputs.

use std::sync::Arc;

use bytes::Bytes;
use http::header;
use http::request::Parts;
use keelson_kinds::Kind;
use keelson_model::recorder::Recorder;
use keelson_model::status::{Result, Status};
use keelson_model::user::User;
use keelson_model::{ValueExt, coerce, table};
use keelson_registry::{Caller, FieldValidation, conform_document};
use keelson_text::go;
use serde_json::Value;

use super::options::{Query, WriteOptions};
use super::{body, decoding, media};
use crate::audit::AuditContext;

/// The clients in which people read JSON, by the start of their `User-Agent`.
const INTERACTIVE_AGENTS: [&str; 3] = ["curl", "Wget", "Mozilla"];

/// A request that has passed every filter and been authorized, with its whole body.
pub struct Call<'a> {
    pub head: &'a Parts,
    pub query: &'a Query<'a>,
    pub body: Bytes,
    /// The impersonated user, if there is one.
    pub user: Arc<User>,
    pub recorder: &'a Arc<Recorder>,
    /// Set if the request is being audited.
    pub audit_context: Option<&'a Arc<AuditContext>>,
}

impl Call<'_> {
    /// Decodes the body as an object of `kind`.
    pub fn decode_object(&self, kind: &Kind, validation: FieldValidation) -> Result<Value> {
        let name = &kind.names.kind;
        let schema = kind.built_in_schema().map(|schema| &**schema);
        let mut document = body::parse(&self.head.headers, &self.body, name, schema)?;
        // Clients still send evictions of this version, which has the same fields.
        if name == "Eviction" && schema.is_some() && document.value["apiVersion"] == "policy/v1beta1" {
            document.value.take_field("apiVersion");
        }
        decoding::check_type(kind, &document.value, &self.body)?;

        let object = conform_document(kind, document, validation, self.recorder).map_err(|error| {
            let version = kind.version();
            Status::bad_request(format!("{name} in version {version:?} cannot be handled as a {name}: {error}"))
        })?;
        self.audit_request_body(&object);
        Ok(object)
    }

    /// The caller of a create, an update or a patch.
    pub fn caller_for_write(&self, options: WriteOptions) -> Caller {
        let mut caller = self.caller(options.object);
        caller.manager = keelson_model::apply::manager_name(self.query.text("fieldManager"), self.user_agent());
        caller
    }

    /// The caller of a delete, with the `DeleteOptions` of the body or else of the query.
    pub fn caller_for_delete(&self) -> Result<Caller> {
        if self.body.is_empty() {
            return Ok(self.caller(self.query.delete_options(None)?));
        }
        let schema = table::named("meta.v1.DeleteOptions").expect("the generator includes DeleteOptions");
        let mut document = body::parse(&self.head.headers, &self.body, schema.kind(), Some(schema))?;
        coerce(&mut document.value, schema, &mut document.strict_errors)?;
        self.audit_request_body(&document.value);
        Ok(self.caller(self.query.delete_options(Some(document.value))?))
    }

    /// Whether a response in JSON is to be indented.
    pub fn wants_pretty_json(&self) -> bool {
        match self.query.text("pretty") {
            "" => INTERACTIVE_AGENTS.iter().any(|agent| self.user_agent().starts_with(agent)),
            value => go::parse_bool(value) == Some(true),
        }
    }

    pub fn audit_request_body(&self, body: &Value) {
        if let Some(audit_context) = self.audit_context {
            audit_context.record_request_body(body);
        }
    }

    fn caller(&self, options: Value) -> Caller {
        let mut caller = Caller::new(Arc::clone(&self.user), Arc::clone(self.recorder));
        caller.dry_run = !options["dryRun"].is_null();
        caller.options = options;
        caller
    }

    fn user_agent(&self) -> &str {
        media::header_text(&self.head.headers, header::USER_AGENT).unwrap_or_default()
    }
}
