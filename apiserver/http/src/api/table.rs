//! The Table view, which `kubectl get` prints.

use keelson_kinds::Kind;
use keelson_kinds::columns::Column;
use keelson_model::status::{Result, Status};
use keelson_storage::cache::Entry;
use serde_json::{Value, json};

use super::render::{append, write_metadata};

/// The form of table that a client has asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    api_version: &'static str,
    include: IncludeObject,
}

/// How much of its object a row carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum IncludeObject {
    None,
    Metadata,
    Object,
}

impl Table {
    /// `include` is the query's `includeObject`.
    pub fn new(api_version: &'static str, include: &str) -> Result<Self> {
        let include = match include {
            "None" => IncludeObject::None,
            "" | "Metadata" => IncludeObject::Metadata,
            "Object" => IncludeObject::Object,
            _ => {
                return Err(Status::bad_request(format!("includeObject {include:?} is not None, Metadata or Object")));
            }
        };
        Ok(Self { api_version, include })
    }

    /// The same table, but with rows that have at least their objects' metadata.
    pub fn with_metadata(self) -> Self {
        if self.include == IncludeObject::None {
            Self { include: IncludeObject::Metadata, ..self }
        } else {
            self
        }
    }

    /// The table without its metadata and its rows.
    pub fn head(self, kind: &Kind) -> Value {
        let describe = |column: &Column| {
            let Column { name, value_type, format, description, priority, .. } = column;
            json!({
                "name": name, "type": value_type, "format": format, "description": description, "priority": priority,
            })
        };
        let columns: Value = kind.columns().iter().map(describe).collect();
        json!({"kind": "Table", "apiVersion": self.api_version, "columnDefinitions": columns})
    }

    /// Appends the JSON of one row.
    pub fn write_row(self, out: &mut Vec<u8>, kind: &Kind, entry: &Entry) -> Result<()> {
        let object = entry.object()?;
        let cells: Value = kind.columns().iter().map(|column| (column.cell)(&object)).collect();
        append(out, &[br#"{"cells":"#, cells.to_string().as_bytes()]);
        if let conditions @ Value::Array(_) = kind.strategy.row_conditions(&object) {
            append(out, &[br#","conditions":"#, conditions.to_string().as_bytes()]);
        }
        out.extend_from_slice(br#","object":"#);
        match self.include {
            IncludeObject::None => out.extend_from_slice(b"null"),
            IncludeObject::Metadata => write_metadata(out, entry, self.api_version),
            IncludeObject::Object => out.extend_from_slice(entry.json()),
        }
        out.push(b'}');
        Ok(())
    }
}
