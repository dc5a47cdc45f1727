//! The unknown and duplicate fields of a document, which apimachinery calls strict decoding errors.
//!
//! The request's `fieldValidation` parameter decides whether they are ignored, sent as warnings, or fail the request.

use bytes::Bytes;

use crate::FieldPath;
use crate::schema::Struct;
use crate::text::strict::strict_errors_in_order;

/// The most errors that are reported for one document.
const MAX_ERRORS: usize = 100;
/// How many characters of a client's key a decoding error shows.
pub(crate) const MAX_KEY_CHARACTERS: usize = 256;
/// How the message for a duplicate key in YAML begins. No other message begins this way.
const YAML_DUPLICATE_PREFIX: &str = "line ";

/// The unknown and duplicate fields that decoding has found in one document.
#[derive(Clone, Debug, Default)]
pub struct StrictErrors {
    /// One message for each field, such as `unknown field "spec.replica"`. YAML's duplicate keys come first.
    pub messages: Vec<String>,
    /// The JSON that the document was read from, if the messages are to follow the order of its fields.
    source: Option<Bytes>,
}

impl StrictErrors {
    /// Makes [`coerce`](crate::coerce()) put the messages in the order in which `json` has the fields.
    pub fn keep_order_of(&mut self, json: Bytes) {
        self.source = Some(json);
    }

    /// All the errors as one message, in which YAML's duplicate keys form a list of their own.
    pub fn joined(&self) -> String {
        let yaml_count = self.messages.iter().take_while(|message| message.starts_with(YAML_DUPLICATE_PREFIX)).count();
        let (yaml_duplicates, others) = self.messages.split_at(yaml_count);

        let mut parts = Vec::new();
        if !yaml_duplicates.is_empty() {
            parts.push(format!("yaml: unmarshal errors:\n  {}", yaml_duplicates.join("\n  ")));
        }
        parts.extend_from_slice(others);
        parts.join(", ")
    }

    pub(crate) fn add_unknown(&mut self, path: &FieldPath) {
        self.add("unknown", path);
    }

    pub(crate) fn add_duplicate(&mut self, path: &FieldPath) {
        self.add("duplicate", path);
    }

    /// Go's YAML parser shows a key in quotes only if the key is a string.
    pub(crate) fn add_yaml_duplicate(&mut self, line: usize, key: &str, key_is_string: bool) {
        if self.messages.len() < MAX_ERRORS {
            let key = format!("{key:.MAX_KEY_CHARACTERS$}");
            let key = if key_is_string { format!("{key:?}") } else { key };
            self.messages.push(format!("{YAML_DUPLICATE_PREFIX}{line}: key {key} already set in map"));
        }
    }

    /// Finds the errors again in the source text, if there are any and [`Self::keep_order_of`] was called.
    pub(crate) fn restore_source_order(&mut self, schema: &Struct) {
        if !self.messages.is_empty()
            && let Some(json) = &self.source
            && let Some(ordered) = strict_errors_in_order(json, schema)
        {
            *self = ordered;
        }
    }

    fn add(&mut self, problem: &str, path: &FieldPath) {
        if self.messages.len() < MAX_ERRORS {
            let path = path.with_name_limit(MAX_KEY_CHARACTERS).to_string();
            self.messages.push(format!("{problem} field {path:?}"));
        }
    }
}
