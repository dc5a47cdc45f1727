//! The Table view, which `kubectl get` prints.

use keelson_model::Fields;
use keelson_model::time::Time;
use serde_json::{Value, json};

use super::render::{append, write_metadata};
use crate::cache::Entry;
use crate::kinds::Kind;
use crate::status::{Result, Status};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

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

    pub fn head(self, kind: &Kind) -> Value {
        let column = |name, format, description| json!({"name": name, "type": "string", "format": format, "description": description, "priority": 0});
        let mut columns = vec![column("Name", "name", "The object's name.")];
        columns.extend(kind.strategy.columns().iter().map(|own| column(own.name, "", own.description)));
        columns.push(column("Age", "", "The time since it was created."));
        json!({"kind": "Table", "apiVersion": self.api_version, "columnDefinitions": columns})
    }

    pub fn write_row(self, out: &mut Vec<u8>, kind: &Kind, entry: &Entry) -> Result<()> {
        let object = entry.object()?;
        let created = Time::parse(object["metadata"]["creationTimestamp"].text());
        let mut cells = vec![entry.name().into()];
        cells.extend(kind.strategy.columns().iter().map(|column| (column.cell)(&object)));
        cells.push(created.map_or("<unknown>".to_owned(), |time| age(Time::now().seconds() - time.seconds())).into());
        append(out, &[br#"{"cells":"#, Value::Array(cells).to_string().as_bytes(), br#","object":"#]);
        match self.include {
            Include::None => out.extend_from_slice(b"null"),
            Include::Metadata => write_metadata(out, entry, self.api_version),
            Include::Object => out.extend_from_slice(entry.json()),
        }
        out.push(b'}');
        Ok(())
    }
}

/// Two or three significant figures, as kubectl's users know them.
fn age(seconds: i64) -> String {
    let (second, minute, hour, day, year) = ((1, 's'), (MINUTE, 'm'), (HOUR, 'h'), (DAY, 'd'), (YEAR, 'y'));
    let steps = [
        (2 * MINUTE, second, second),
        (10 * MINUTE, minute, second),
        (3 * HOUR, minute, minute),
        (8 * HOUR, hour, minute),
        (2 * DAY, hour, hour),
        (8 * DAY, day, hour),
        (2 * YEAR, day, day),
        (8 * YEAR, year, day),
    ];
    if seconds < -1 {
        return "<invalid>".to_owned();
    }
    let seconds = seconds.max(0);
    let (_, large, small) = steps.into_iter().find(|step| seconds < step.0).unwrap_or((0, year, year));
    match seconds % large.0 / small.0 {
        0 => format!("{}{}", seconds / large.0, large.1),
        rest => format!("{}{}{rest}{}", seconds / large.0, large.1, small.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_lose_detail_as_they_grow() {
        let ages =
            [-2, -1, 119, 120, 599, 601, 3 * HOUR + 60, 47 * HOUR, 49 * HOUR, 400 * DAY, 2 * YEAR + DAY, 9 * YEAR];
        assert_eq!(ages.map(age).join(" "), "<invalid> 0s 119s 2m 9m59s 10m 3h1m 47h 2d1h 400d 2y1d 9y");
    }
}
