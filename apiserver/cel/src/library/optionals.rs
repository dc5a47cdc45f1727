//! Optional values.

use super::Table;
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val, fail};

pub(super) fn add(table: &mut Table) {
    table.add("optional.of(A) optional<A>", |_, a| Ok(Val::maybe(Some(a[0].clone()))));
    table.add("optional.ofNonZeroValue(A) optional<A>", |_, a| {
        Ok(Val::maybe((!is_zero(&a[0])).then(|| a[0].clone())))
    });
    table.add("optional.none() optional<A>", |_, _| Ok(Val::Optional(None)));
    table.add("optional<A>:hasValue() bool", |_, a| Ok(a[0].optional()?.is_some().into()));
    table.add("optional<A>:value() A", value);
    // The evaluator calls these two only when there is a value, and without their second argument.
    table.priced(Price::Fallback, "optional<A>:or(optional<A>) optional<A>", |_, a| Ok(a[0].clone()));
    table.priced(Price::Fallback, "optional<A>:orValue(A) A", value);
    table.add("list<A>:first() optional<A>", |_, a| Ok(Val::maybe(a[0].list()?.iter().next().transpose()?)));
    table.add("list<A>:last() optional<A>", |_, a| Ok(Val::maybe(a[0].list()?.iter().next_back().transpose()?)));
    table.add("optional.unwrap(list<optional<A>>) list<A>", present);
    table.add("list<optional<A>>:unwrapOpt() list<A>", present);
}

fn value<'a>(_: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    arguments[0].optional()?.cloned().ok_or_else(|| fail("optional.none() dereference"))
}

fn present<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let mut values = Vec::new();
    for item in arguments[0].list()?.items(meter)? {
        values.extend(item.optional()?.cloned());
    }
    Ok(values.into())
}

fn is_zero(value: &Val) -> bool {
    match value {
        Val::Null | Val::Bool(false) | Val::Int(0) | Val::Uint(0) | Val::Duration(0) => true,
        Val::Double(number) => *number == 0.0,
        Val::String(_) | Val::Bytes(_) => value.length() == 0,
        Val::Timestamp(instant) => instant.utc == jiff::civil::date(1, 1, 1).at(0, 0, 0, 0),
        Val::List(list) => list.len() == 0,
        Val::Map(map) => map.len() == 0,
        _ => false,
    }
}
