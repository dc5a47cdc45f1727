//! Writes objects and lists in the format and view that the client chose, copying the cache's bytes where it can.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{StatusCode, header};
use keelson_model::protobuf::wire::{Reader, field_size, put_bytes, put_header};
use keelson_model::protobuf::{self, ENVELOPE_TAIL, Envelope, envelope_head};
use keelson_model::text::to_yaml;
use keelson_model::{ValueExt, table};
use serde_json::{Value, json};

use super::chunk::Chunk;
use super::gzip::Size;
use super::media::{Format, JSON, View};
use super::reply::{self, Reply};
use crate::audit::Trail;
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_storage::cache::Entry;
use keelson_storage::{Page, Revision};

/// A longer list is left out of its audit event.
const MAX_AUDITED_BYTES: usize = 10 << 20;

pub struct Renderer {
    pub kind: Arc<Kind>,
    pub format: Format,
    pub view: View,
    /// Whether JSON is indented.
    pub pretty: bool,
    /// Set if the answer is to be audited.
    pub trail: Option<Arc<Trail>>,
}

/// A list that is being sent.
struct Items {
    renderer: Renderer,
    /// What goes before the next item. `None` once the list has ended.
    head: Option<Vec<u8>>,
    entries: std::iter::Enumerate<std::vec::IntoIter<Arc<Entry>>>,
    tail: &'static [u8],
    /// About the size of the whole list.
    bytes: usize,
}

impl Items {
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let Some(head) = self.head.take() else { return Ok(None) };
        let mut chunk = Chunk::new(head.len() + self.bytes + self.tail.len());
        chunk.0.extend_from_slice(&head);
        while !chunk.is_full() {
            let Some((index, entry)) = self.entries.next() else {
                chunk.0.extend_from_slice(self.tail);
                return Ok(Some(chunk.finish()));
            };
            keelson_offload::expect_bytes(self.renderer.work(&entry)).await;
            self.renderer.write_item(&mut chunk.0, &entry, index == 0)?;
        }
        self.head = Some(Vec::new());
        Ok(Some(chunk.finish()))
    }
}

impl Renderer {
    /// How many bytes must be parsed to write `entry`. None, if the cache's own bytes will do.
    pub fn work(&self, entry: &Entry) -> usize {
        let is_copied = match self.format {
            Format::Json => !self.pretty && !matches!(self.view, View::Table(_)),
            Format::Protobuf => entry.has_protobuf(),
            Format::Yaml => false,
        };
        if is_copied && self.trail.is_none() { 0 } else { entry.json().len() }
    }

    pub fn one(&self, code: StatusCode, entry: &Entry) -> Result<Reply> {
        self.trail.as_ref().inspect(|trail| trail.response(entry.object().ok()));
        let mut out = Vec::with_capacity(entry.json().len() + 1);
        self.write_object(&mut out, entry, true)?;
        match self.format {
            Format::Json if self.pretty => out = format!("{:#}\n", parse(&out)?).into_bytes(),
            Format::Json => out.push(b'\n'),
            Format::Yaml => out = to_yaml(&parse(&out)?)?.into_bytes(),
            Format::Protobuf => {}
        }
        Ok(reply::whole(code, self.format.media_type(), out))
    }

    /// An object that is not stored, or a `Status`.
    pub fn value(&self, code: StatusCode, object: &Value) -> Result<Reply> {
        if object["kind"] == "Status" {
            self.trail.as_ref().inspect(|trail| trail.response(Some(object.clone())));
            return Ok(status(code, object, self.format));
        }
        let revision = object["metadata"]["resourceVersion"].text().parse().map_or(Revision::ZERO, Revision::new);
        self.one(code, &Entry::from_object(&self.kind, "".into(), revision, object).map_err(Status::internal)?)
    }

    /// One object that stands alone, with its kind: as protobuf, or else as JSON.
    pub fn write_object(&self, out: &mut Vec<u8>, entry: &Entry, with_columns: bool) -> Result<()> {
        match (self.format, self.view) {
            (Format::Protobuf, _) => {
                let (api_version, kind) = self.item_type();
                let message = self.message(entry)?;
                append(out, &[&envelope_head(api_version, kind, message.len()), message, ENVELOPE_TAIL]);
            }
            (_, View::Object) => out.extend_from_slice(entry.json()),
            (_, View::Metadata(api_version)) => write_metadata(out, entry, api_version),
            (_, View::Table(table)) => {
                let mut head = self.list_head(json!({"resourceVersion": entry.revision.to_string()}));
                if !with_columns {
                    head["columnDefinitions"] = Value::Null;
                }
                out.append(&mut open_array(&head, "rows"));
                table.write_row(out, &self.kind, entry)?;
                out.extend_from_slice(b"]}");
            }
        }
        Ok(())
    }

    /// Streams the page, so that no more than a chunk of it is ever encoded for this client.
    pub fn list(self, page: Page) -> Result<Reply> {
        let mut metadata = json!({"resourceVersion": page.revision.to_string()});
        // Upstream's lists of custom objects always have the field.
        let unended = (self.view == View::Object && self.kind.built_in_schema().is_none()).then(String::new);
        metadata.set("continue", page.continue_token.or(unended));
        metadata.set("remainingItemCount", page.remaining);
        let size = Size(page.entries.iter().map(|entry| entry.json().len()).sum());
        if let Some(trail) = &self.trail {
            let kind = &self.kind.names;
            let items = page.entries.iter().filter_map(|entry| entry.object().ok());
            trail.response((size.0 <= MAX_AUDITED_BYTES).then(|| {
                let name = format!("{}List", kind.kind);
                let items = Value::from_iter(items);
                json!({"kind": name, "apiVersion": kind.api_version, "metadata": metadata, "items": items})
            }));
        }
        let key = if matches!(self.view, View::Table(_)) { "rows" } else { "items" };
        let (head, tail): (_, &'static [u8]) = match self.format {
            Format::Json if self.pretty => {
                let head = format!("{:#}", self.list_head(metadata));
                let head = head.strip_suffix("\n}").unwrap_or_default();
                (format!("{head},\n  \"{key}\": [").into_bytes(), b"\n  ]\n}\n")
            }
            Format::Json => (open_array(&self.list_head(metadata), key), b"]}\n"),
            Format::Yaml => {
                let empty = if page.entries.is_empty() { " []" } else { "" };
                (format!("{}{key}:{empty}\n", to_yaml(&self.list_head(metadata))?).into_bytes(), b"")
            }
            Format::Protobuf => (self.protobuf_head(&metadata, &page.entries)?, ENVELOPE_TAIL),
        };

        let media_type = self.format.media_type();
        let entries = page.entries.into_iter().enumerate();
        let items = Items { renderer: self, head: Some(head), entries, tail, bytes: size.0 };
        let chunks = stream::try_unfold(items, |mut items| async move {
            let chunk = keelson_offload::supervise(pin!(items.next_chunk())).await?;
            if chunk.is_some() {
                // A list waits for nothing but its reader, and would otherwise keep its thread for megabytes at a time.
                tokio::task::yield_now().await;
            }
            Ok(chunk.map(|chunk| (chunk, items)))
        });
        let mut reply = reply::streamed(media_type, chunks);
        reply.extensions_mut().insert(size);
        Ok(reply)
    }

    fn write_item(&self, out: &mut Vec<u8>, entry: &Entry, first: bool) -> Result<()> {
        if self.format == Format::Protobuf {
            put_bytes(out, 2, self.message(entry)?);
            return Ok(());
        } else if self.format == Format::Json && !first {
            out.push(b',');
        }
        let start = out.len();
        match self.view {
            View::Object if self.kind.built_in_schema().is_none() => out.extend_from_slice(entry.json()),
            View::Object => append(out, &[b"{", entry.json_after_kind()]),
            View::Metadata(api_version) => write_metadata(out, entry, api_version),
            View::Table(table) => table.write_row(out, &self.kind, entry)?,
        }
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
            View::Object if let Some(own) = self.kind.names.facts.get("listKind") => {
                json!({"apiVersion": api_version, "kind": own})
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
        let mut length = field_size(1, metadata.len());
        for entry in entries {
            length += field_size(2, self.message(entry)?.len());
        }
        let (api_version, kind) = self.item_type();
        let mut head = envelope_head(api_version, &format!("{kind}List"), length);
        put_header(&mut head, 1, metadata.len());
        head.extend_from_slice(&metadata);
        Ok(head)
    }

    fn message<'a>(&self, entry: &'a Entry) -> Result<&'a [u8]> {
        let whole = entry.protobuf(&self.kind)?;
        if self.view == View::Object {
            return Ok(whole);
        }
        // Metadata is every kind's first field, and PartialObjectMetadata's only one.
        let mut rest = Reader(whole);
        rest.field().map_err(Status::internal)?;
        Ok(&whole[..whole.len() - rest.0.len()])
    }

    fn item_type(&self) -> (&str, &str) {
        match self.view {
            View::Metadata(api_version) => (api_version, "PartialObjectMetadata"),
            _ => (&self.kind.names.api_version, &self.kind.names.kind),
        }
    }
}

pub fn write_metadata(out: &mut Vec<u8>, entry: &Entry, api_version: &str) {
    let start = br#"{"kind":"PartialObjectMetadata","apiVersion":""#;
    append(out, &[start, api_version.as_bytes(), br#"","metadata":"#, entry.metadata_json(), b"}"]);
}

pub fn append(out: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub fn failure(failure: &Status, format: Format) -> Reply {
    let mut reply = status(failure.code, &failure.object(), format);
    if let Some(seconds) = failure.details["retryAfterSeconds"].as_u64() {
        reply.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    reply
}

pub fn status(code: StatusCode, status: &Value, format: Format) -> Reply {
    match (format, (format == Format::Yaml).then(|| to_yaml(status))) {
        (Format::Protobuf, _) => reply::whole(code, format.media_type(), status_protobuf(status)),
        (_, Some(Ok(yaml))) => reply::whole(code, format.media_type(), yaml),
        _ => reply::whole(code, JSON, format!("{status}\n")),
    }
}

pub fn status_protobuf(status: &Value) -> Vec<u8> {
    let schema = table::named("meta.v1.Status").expect("the generator includes Status");
    Envelope { api_version: "v1", kind: "Status", message: &protobuf::encode(status, schema) }.encode()
}

/// The JSON of `object` with one more field, an array that is left open.
fn open_array(object: &Value, key: &str) -> Vec<u8> {
    let mut json = object.to_string();
    json.pop();
    format!("{json},\"{key}\":[").into_bytes()
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(Status::internal)
}
