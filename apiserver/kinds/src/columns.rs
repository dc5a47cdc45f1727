//! The columns of the Table view, which `kubectl get` prints.

use std::borrow::Cow;

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use crate::common::value_at;

/// One column of a Table: its `TableColumnDefinition`, and how to fill it.
pub struct Column {
    /// The heading, which kubectl prints in capitals.
    pub name: Cow<'static, str>,
    /// A sentence for people, which kubectl does not print.
    pub description: Cow<'static, str>,
    /// The OpenAPI type of the cells, such as `string` or `integer`.
    pub value_type: Cow<'static, str>,
    /// The OpenAPI format of the cells. `name` marks the column that identifies the object.
    pub format: Cow<'static, str>,
    /// A column with a priority above 0 is shown only by `-o wide`.
    pub priority: i64,
    /// Computes the column's cell for an object.
    pub cell: Box<dyn Fn(&Value) -> Value + Send + Sync>,
}

impl Column {
    /// A column of type `string` that is always shown.
    pub fn new<Cell: Into<Value>>(
        name: impl Into<Cow<'static, str>>,
        description: impl Into<Cow<'static, str>>,
        cell: impl Fn(&Value) -> Cell + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            value_type: "string".into(),
            format: "".into(),
            priority: 0,
            cell: Box::new(move |object: &Value| cell(object).into()),
        }
    }

    /// A column that shows the string at a dotted path, or `placeholder` if that is absent or empty.
    pub fn text(name: &'static str, description: &'static str, path: &'static str, placeholder: &'static str) -> Self {
        Self::new(name, description, move |object| {
            let text = value_at(object, path).text();
            if text.is_empty() { placeholder } else { text }.to_owned()
        })
    }

    /// The `Name` column, with which most tables begin.
    pub fn name() -> Self {
        Self { format: "name".into(), ..Self::text("Name", "The object's name.", "metadata.name", "") }
    }

    /// The `Age` column, such as `5m30s`.
    pub fn age() -> Self {
        Self::new("Age", "The time since it was created.", |object| {
            time_since(&object["metadata"]["creationTimestamp"])
        })
    }

    /// The `Created At` column, which a kind with no columns of its own shows.
    pub fn created_at() -> Self {
        Self::text("Created At", "When it was created.", "metadata.creationTimestamp", "").of_type("date")
    }

    /// Declares another OpenAPI type for the cells.
    #[must_use]
    pub fn of_type(self, value_type: &'static str) -> Self {
        Self { value_type: value_type.into(), ..self }
    }

    /// Shows the column only with `-o wide`.
    #[must_use]
    pub fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }
}

/// A cell's text, or `placeholder` if the text is empty.
pub(crate) fn or_placeholder(text: String, placeholder: &str) -> String {
    if text.is_empty() { placeholder.to_owned() } else { text }
}

/// Writes a map of labels as `a=1,b=2`.
pub(crate) fn labels_text(labels: &Value) -> String {
    labels
        .entries()
        .map(|(key, value)| format!("{key}={}", value.text()))
        .collect::<Vec<_>>()
        .join(",")
}

/// How long ago a timestamp was, or `<unknown>` if it is absent or malformed.
pub fn time_since(timestamp: &Value) -> String {
    match Time::parse(timestamp.text()) {
        Some(time) => human_duration(Time::now().seconds() - time.seconds()),
        None => "<unknown>".to_owned(),
    }
}

#[derive(Clone, Copy)]
struct Unit {
    seconds: i64,
    symbol: char,
}

const SECOND: Unit = Unit { seconds: 1, symbol: 's' };
const MINUTE: Unit = Unit { seconds: 60, symbol: 'm' };
const HOUR: Unit = Unit { seconds: 60 * MINUTE.seconds, symbol: 'h' };
const DAY: Unit = Unit { seconds: 24 * HOUR.seconds, symbol: 'd' };
const YEAR: Unit = Unit { seconds: 365 * DAY.seconds, symbol: 'y' };

/// Writes a duration with two or three significant figures, as kubectl does: `119s`, `9m59s`, `47h`, `2d1h`.
pub(crate) fn human_duration(seconds: i64) -> String {
    // Clocks differ a little, so a time one second in the future counts as now.
    if seconds < -1 {
        return "<invalid>".to_owned();
    }
    let seconds = seconds.max(0);
    let is_under = |count: i64, unit: Unit| seconds < count * unit.seconds;
    let in_one_unit = |unit: Unit| format!("{}{}", seconds / unit.seconds, unit.symbol);
    let in_two_units = |large: Unit, small: Unit| match seconds % large.seconds / small.seconds {
        0 => in_one_unit(large),
        rest => format!("{}{}{rest}{}", seconds / large.seconds, large.symbol, small.symbol),
    };
    if is_under(2, MINUTE) {
        in_one_unit(SECOND)
    } else if is_under(10, MINUTE) {
        in_two_units(MINUTE, SECOND)
    } else if is_under(3, HOUR) {
        in_one_unit(MINUTE)
    } else if is_under(8, HOUR) {
        in_two_units(HOUR, MINUTE)
    } else if is_under(2, DAY) {
        in_one_unit(HOUR)
    } else if is_under(8, DAY) {
        in_two_units(DAY, HOUR)
    } else if is_under(2, YEAR) {
        in_one_unit(DAY)
    } else if is_under(8, YEAR) {
        in_two_units(YEAR, DAY)
    } else {
        in_one_unit(YEAR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_lose_detail_as_they_grow() {
        let cases = [
            (-2, "<invalid>"),
            (-1, "0s"),
            (119, "119s"),
            (120, "2m"),
            (599, "9m59s"),
            (601, "10m"),
            (3 * HOUR.seconds + 60, "3h1m"),
            (47 * HOUR.seconds, "47h"),
            (49 * HOUR.seconds, "2d1h"),
            (400 * DAY.seconds, "400d"),
            (2 * YEAR.seconds + DAY.seconds, "2y1d"),
            (9 * YEAR.seconds, "9y"),
        ];
        for (seconds, expected) in cases {
            assert_eq!(human_duration(seconds), expected);
        }
    }
}
