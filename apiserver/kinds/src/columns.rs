//! The columns of the Table view, which `kubectl get` prints.

use std::borrow::Cow;

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;

pub struct Column {
    pub name: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// OpenAPI's word, such as `string` or `integer`.
    pub value_type: Cow<'static, str>,
    pub format: Cow<'static, str>,
    /// Above 0, it is shown only by `-o wide`.
    pub priority: i64,
    pub cell: Box<dyn Fn(&Value) -> Value + Send + Sync>,
}

impl Column {
    /// A column of strings.
    pub fn new<Cell: Into<Value>>(
        name: impl Into<Cow<'static, str>>,
        description: impl Into<Cow<'static, str>>,
        cell: impl Fn(&Value) -> Cell + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        let description = description.into();
        let cell = Box::new(move |row: &Value| cell(row).into());
        Self { name, description, value_type: "string".into(), format: "".into(), priority: 0, cell }
    }

    /// The string at a dotted path, or `absent`.
    pub fn text(name: &'static str, description: &'static str, path: &'static str, absent: &'static str) -> Self {
        Self::new(name, description, move |object| {
            crate::common::value_at(object, path)
                .as_str()
                .filter(|text| !text.is_empty())
                .unwrap_or(absent)
                .to_owned()
        })
    }

    pub fn name() -> Self {
        Self { format: "name".into(), ..Self::text("Name", "The object's name.", "metadata.name", "") }
    }

    pub fn age() -> Self {
        Self::new("Age", "The time since it was created.", |object| {
            time_since(&object["metadata"]["creationTimestamp"])
        })
    }

    pub fn created_at() -> Self {
        Self::text("Created At", "When it was created.", "metadata.creationTimestamp", "").of_type("date")
    }

    #[must_use]
    pub fn of_type(self, value_type: &'static str) -> Self {
        Self { value_type: value_type.into(), ..self }
    }

    #[must_use]
    pub fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }
}

/// How long ago a timestamp was.
pub fn time_since(time: &Value) -> String {
    Time::parse(time.text()).map_or("<unknown>".to_owned(), |time| duration(Time::now().seconds() - time.seconds()))
}

/// Two or three significant figures, as kubectl's users know them.
pub(crate) fn duration(seconds: i64) -> String {
    let second = (1, 's');
    let minute = (MINUTE, 'm');
    let hour = (HOUR, 'h');
    let day = (DAY, 'd');
    let year = (YEAR, 'y');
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
        assert_eq!(ages.map(duration).join(" "), "<invalid> 0s 119s 2m 9m59s 10m 3h1m 47h 2d1h 400d 2y1d 9y");
    }
}
