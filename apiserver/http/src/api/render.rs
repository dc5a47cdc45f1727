//! Writes objects and lists in the format and view that the client chose, copying the cache's bytes where it can.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{StatusCode, header};
use keelson_kinds::Kind;
use keelson_model::protobuf::wire::{Reader, field_size, put_bytes, put_header};
use keelson_model::protobuf::{self, ENVELOPE_TAIL, Envelope, envelope_head};
use keelson_model::status::{Result, Status};
use keelson_model::text::to_yaml;
use keelson_model::{ValueExt, table};
use keelson_storage::cache::Entry;
use keelson_storage::{Page, Revision};
use serde_json::{Value, json};

use super::accept::View;
use super::chunk::Chunk;
use super::media::{Format, JSON};
use super::reply::{self, EstimatedSize, Reply};
use crate::audit::AuditContext;

/// A longer list is left out of its audit event.
const MAX_AUDITED_BYTES: usize = 10 << 20;

/// The protobuf fields that every list kind has.
const LIST_METADATA_FIELD: u32 = 1;
const LIST_ITEMS_FIELD: u32 = 2;

/// How to write the objects of one response.
pub struct Renderer {
    pub kind: Arc<Kind>,
    pub format: Format,
    pub view: View,
    /// Whether JSON is indented.
    pub pretty: bool,
    /// Set if the response's body is to be audited.
    pub audit_context: Option<Arc<AuditContext>>,
}

/// Whether a table that holds one object names its columns. In a watch, only the first does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Columns {
    Include,
    Omit,
}

/// The bytes that stand before and after the items of a list.
struct Brackets {
    opening: Vec<u8>,
    closing: &'static [u8],
}

/// A list that is being sent.
struct ListWriter {
    renderer: Renderer,
    /// The opening bracket is taken by the first chunk.
    brackets: Brackets,
    entries: std::iter::Enumerate<std::vec::IntoIter<Arc<Entry>>>,
    /// About the size of the whole list.
    estimated_bytes: usize,
    has_ended: bool,
}

impl ListWriter {
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.has_ended {
            return Ok(None);
        }
        let opening = std::mem::take(&mut self.brackets.opening);
        let mut chunk = Chunk::new(opening.len() + self.estimated_bytes + self.brackets.closing.len());
        chunk.buffer.extend_from_slice(&opening);
        while !chunk.is_full() {
            let Some((index, entry)) = self.entries.next() else {
                chunk.buffer.extend_from_slice(self.brackets.closing);
                self.has_ended = true;
                break;
            };
            keelson_offload::expect_bytes(self.renderer.bytes_to_parse(&entry)).await;
            self.renderer.write_item(&mut chunk.buffer, &entry, index)?;
        }
        Ok(Some(chunk.finish()))
    }
}

impl Renderer {
    /// How many bytes must be parsed to write `entry`. It is 0 if the cache's own bytes can be copied.
    pub fn bytes_to_parse(&self, entry: &Entry) -> usize {
        let is_copied = match self.format {
            Format::Json => !self.pretty && !matches!(self.view, View::Table(_)),
            Format::Protobuf => entry.has_protobuf(),
            Format::Yaml => false,
        };
        if is_copied && self.audit_context.is_none() {
            0
        } else {
            entry.json().len()
        }
    }

    /// A response that holds one stored object.
    pub fn entry(&self, code: StatusCode, entry: &Entry) -> Result<Reply> {
        if let Some(audit_context) = &self.audit_context {
            audit_context.record_response_body(entry.object().ok());
        }
        let mut out = Vec::with_capacity(entry.json().len() + 1);
        self.write_object(&mut out, entry, Columns::Include)?;
        match self.format {
            Format::Json if self.pretty => out = format!("{:#}\n", parse(&out)?).into_bytes(),
            Format::Json => out.push(b'\n'),
            Format::Yaml => out = to_yaml(&parse(&out)?)?.into_bytes(),
            Format::Protobuf => {}
        }
        Ok(reply::whole(code, self.format.media_type(), out))
    }

    /// A response that holds an object that is not stored, or a `Status`.
    pub fn value(&self, code: StatusCode, object: &Value) -> Result<Reply> {
        if object["kind"] == "Status" {
            if let Some(audit_context) = &self.audit_context {
                audit_context.record_response_body(Some(object.clone()));
            }
            return Ok(status(code, object, self.format));
        }
        let revision = object["metadata"]["resourceVersion"].text().parse().map_or(Revision::ZERO, Revision::new);
        let entry = Entry::from_object(&self.kind, "".into(), revision, object).map_err(Status::internal)?;
        self.entry(code, &entry)
    }

    /// Appends one object that stands alone, and so names its kind. For the YAML format this still writes JSON, which
    /// the caller converts.
    pub fn write_object(&self, out: &mut Vec<u8>, entry: &Entry, columns: Columns) -> Result<()> {
        if self.format == Format::Protobuf {
            let (api_version, kind) = self.item_type();
            let message = self.protobuf_message(entry)?;
            append(out, &[&envelope_head(api_version, kind, message.len()), message, ENVELOPE_TAIL]);
            return Ok(());
        }
        match self.view {
            View::Object => out.extend_from_slice(entry.json()),
            View::Metadata { api_version } => write_metadata(out, entry, api_version),
            View::Table(table) => {
                let mut head = self.list_head(json!({"resourceVersion": entry.revision.to_string()}));
                if columns == Columns::Omit {
                    head["columnDefinitions"] = Value::Null;
                }
                out.append(&mut open_array(&head, "rows"));
                table.write_row(out, &self.kind, entry)?;
                out.extend_from_slice(b"]}");
            }
        }
        Ok(())
    }

    /// A response that streams the page, so that no more than a chunk of it is ever encoded for this client.
    pub fn list(self, page: Page) -> Result<Reply> {
        let Page { revision, entries, mut continue_token, remaining } = page;
        // Upstream's lists of custom objects have `continue` even when it is empty.
        if self.view == View::Object && self.kind.built_in_schema().is_none() {
            continue_token.get_or_insert_default();
        }
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        metadata.set("continue", continue_token);
        metadata.set("remainingItemCount", remaining);

        let estimated_bytes = entries.iter().map(|entry| entry.json().len()).sum();
        if let Some(audit_context) = &self.audit_context {
            let is_too_long = estimated_bytes > MAX_AUDITED_BYTES;
            audit_context.record_response_body(if is_too_long {
                None
            } else {
                Some(self.list_for_audit(&metadata, &entries))
            });
        }

        let media_type = self.format.media_type();
        let writer = ListWriter {
            brackets: self.list_brackets(metadata, &entries)?,
            renderer: self,
            entries: entries.into_iter().enumerate(),
            estimated_bytes,
            has_ended: false,
        };
        let chunks = stream::try_unfold(writer, |mut writer| async move {
            let Some(chunk) = keelson_offload::supervise(pin!(writer.next_chunk())).await? else {
                return Ok(None);
            };
            // A list waits for nothing but its reader, and would otherwise keep its thread for megabytes at a time.
            tokio::task::yield_now().await;
            Ok(Some((chunk, writer)))
        });
        let mut reply = reply::streamed(media_type, chunks);
        reply.extensions_mut().insert(EstimatedSize(estimated_bytes));
        Ok(reply)
    }

    fn list_for_audit(&self, metadata: &Value, entries: &[Arc<Entry>]) -> Value {
        let names = &self.kind.names;
        let kind = format!("{}List", names.kind);
        let items: Value = entries.iter().filter_map(|entry| entry.object().ok()).collect();
        json!({"kind": kind, "apiVersion": names.api_version, "metadata": metadata, "items": items})
    }

    fn list_brackets(&self, metadata: Value, entries: &[Arc<Entry>]) -> Result<Brackets> {
        let key = if matches!(self.view, View::Table(_)) { "rows" } else { "items" };
        Ok(match self.format {
            Format::Json if self.pretty => {
                let head = format!("{:#}", self.list_head(metadata));
                let unclosed = head.strip_suffix("\n}").unwrap_or_default();
                Brackets { opening: format!("{unclosed},\n  \"{key}\": [").into_bytes(), closing: b"\n  ]\n}\n" }
            }
            Format::Json => Brackets { opening: open_array(&self.list_head(metadata), key), closing: b"]}\n" },
            Format::Yaml => {
                let head = to_yaml(&self.list_head(metadata))?;
                let empty_list = if entries.is_empty() { " []" } else { "" };
                Brackets { opening: format!("{head}{key}:{empty_list}\n").into_bytes(), closing: b"" }
            }
            Format::Protobuf => Brackets { opening: self.protobuf_head(&metadata, entries)?, closing: ENVELOPE_TAIL },
        })
    }

    /// Appends the item at `index` of a list.
    fn write_item(&self, out: &mut Vec<u8>, entry: &Entry, index: usize) -> Result<()> {
        if self.format == Format::Protobuf {
            put_bytes(out, LIST_ITEMS_FIELD, self.protobuf_message(entry)?);
            return Ok(());
        }
        if self.format == Format::Json && index > 0 {
            out.push(b',');
        }

        let start = out.len();
        match self.view {
            // As upstream has it, only the items of a custom kind repeat their `apiVersion` and `kind`.
            View::Object if self.kind.built_in_schema().is_none() => out.extend_from_slice(entry.json()),
            View::Object => append(out, &[b"{", entry.json_after_kind()]),
            View::Metadata { api_version } => write_metadata(out, entry, api_version),
            View::Table(table) => table.write_row(out, &self.kind, entry)?,
        }

        // The item was written as compact JSON. The other text formats are made from that.
        if self.format == Format::Yaml {
            let item = parse(&out.split_off(start))?;
            out.extend_from_slice(to_yaml(&Value::Array(vec![item]))?.as_bytes());
        } else if self.pretty {
            let item = parse(&out.split_off(start))?;
            out.extend_from_slice(format!("\n{item:#}").replace('\n', "\n    ").as_bytes());
        }
        Ok(())
    }

    /// A list or a table without its items.
    fn list_head(&self, metadata: Value) -> Value {
        let (api_version, kind) = self.item_type();
        let mut head = match self.view {
            View::Table(table) => table.head(&self.kind),
            View::Object if let Some(list_kind) = self.kind.names.facts.get("listKind") => {
                json!({"apiVersion": api_version, "kind": list_kind})
            }
            _ => json!({"apiVersion": api_version, "kind": format!("{kind}List")}),
        };
        head.set("metadata", metadata);
        head
    }

    /// Protobuf puts a message's length first, so the items are measured before any is sent.
    fn protobuf_head(&self, metadata: &Value, entries: &[Arc<Entry>]) -> Result<Vec<u8>> {
        let schema = table::named("meta.v1.ListMeta").expect("the generator includes ListMeta");
        let metadata = protobuf::encode(metadata, schema);
        let mut length = field_size(LIST_METADATA_FIELD, metadata.len());
        for entry in entries {
            length += field_size(LIST_ITEMS_FIELD, self.protobuf_message(entry)?.len());
        }
        let (api_version, kind) = self.item_type();
        let mut head = envelope_head(api_version, &format!("{kind}List"), length);
        put_header(&mut head, LIST_METADATA_FIELD, metadata.len());
        head.extend_from_slice(&metadata);
        Ok(head)
    }

    /// The object, or its metadata alone, as a protobuf message without an envelope.
    fn protobuf_message<'a>(&self, entry: &'a Entry) -> Result<&'a [u8]> {
        let whole = entry.protobuf(&self.kind)?;
        if self.view == View::Object {
            return Ok(whole);
        }
        // Metadata is every kind's first field, and PartialObjectMetadata's only one.
        let mut rest = Reader(whole);
        rest.field().map_err(Status::internal)?;
        Ok(&whole[..whole.len() - rest.0.len()])
    }

    /// The `apiVersion` and the `kind` of each object in the response.
    fn item_type(&self) -> (&str, &str) {
        match self.view {
            View::Metadata { api_version } => (api_version, "PartialObjectMetadata"),
            _ => (&self.kind.names.api_version, &self.kind.names.kind),
        }
    }
}

/// Appends the JSON of a `PartialObjectMetadata`.
pub fn write_metadata(out: &mut Vec<u8>, entry: &Entry, api_version: &str) {
    let start = br#"{"kind":"PartialObjectMetadata","apiVersion":""#;
    append(out, &[start, api_version.as_bytes(), br#"","metadata":"#, entry.metadata_json(), b"}"]);
}

pub fn append(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

/// The response to a request that has failed.
pub fn failure(failure: &Status, format: Format) -> Reply {
    let mut reply = status(failure.code, &failure.object(), format);
    if let Some(seconds) = failure.details["retryAfterSeconds"].as_u64() {
        reply.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    reply
}

fn status(code: StatusCode, status: &Value, format: Format) -> Reply {
    match format {
        Format::Protobuf => reply::whole(code, format.media_type(), status_protobuf(status)),
        Format::Yaml if let Ok(yaml) = to_yaml(status) => reply::whole(code, format.media_type(), yaml),
        Format::Json | Format::Yaml => reply::whole(code, JSON, format!("{status}\n")),
    }
}

/// A `Status` in the protobuf envelope.
pub fn status_protobuf(status: &Value) -> Vec<u8> {
    let schema = table::named("meta.v1.Status").expect("the generator includes Status");
    Envelope { api_version: "v1", kind: "Status", message: &protobuf::encode(status, schema) }.encode()
}

/// The JSON of `object` with one more field, an array that is left open. `object` must have at least one field.
fn open_array(object: &Value, key: &str) -> Vec<u8> {
    let mut json = object.to_string();
    json.pop();
    format!("{json},\"{key}\":[").into_bytes()
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(Status::internal)
}
