//! The Table view, which `kubectl get` prints.

use keelson_kinds::columns::Column;
use serde_json::{Value, json};

use super::render::{append, write_metadata};
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_storage::cache::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    api_version: &'static str,
    include: Include,
}

/// How much of its object a row carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Include {
    None,
    Metadata,
    Object,
}

impl Table {
    pub fn new(api_version: &'static str, include: &str) -> Result<Self> {
        let include = match include {
            "None" => Include::None,
            "" | "Metadata" => Include::Metadata,
            "Object" => Include::Object,
            _ => {
                return Err(Status::bad_request(format!("includeObject {include:?} is not None, Metadata or Object")));
            }
        };
        Ok(Self { api_version, include })
    }

    /// The same table, but with rows that have at least their objects' metadata.
    pub fn with_metadata(self) -> Self {
        if self.include == Include::None {
            Self { include: Include::Metadata, ..self }
        } else {
            self
        }
    }

    pub fn head(self, kind: &Kind) -> Value {
        let describe = |column: &Column| {
            let Column { name, value_type, format, description, priority, .. } = column;
            json!({"name": name, "type": value_type, "format": format, "description": description, "priority": priority})
        };
        let columns: Value = kind.columns().iter().map(describe).collect();
        json!({"kind": "Table", "apiVersion": self.api_version, "columnDefinitions": columns})
    }

    pub fn write_row(self, out: &mut Vec<u8>, kind: &Kind, entry: &Entry) -> Result<()> {
        let object = entry.object()?;
        let cells: Value = kind.columns().iter().map(|column| (column.cell)(&object)).collect();
        append(out, &[br#"{"cells":"#, cells.to_string().as_bytes()]);
        if let conditions @ Value::Array(_) = kind.strategy.row_conditions(&object) {
            append(out, &[br#","conditions":"#, conditions.to_string().as_bytes()]);
        }
        out.extend_from_slice(br#","object":"#);
        match self.include {
            Include::None => out.extend_from_slice(b"null"),
            Include::Metadata => write_metadata(out, entry, self.api_version),
            Include::Object => out.extend_from_slice(entry.json()),
        }
        out.push(b'}');
        Ok(())
    }
}
