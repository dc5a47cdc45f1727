//! Functions of lists, and of lists taken as sets.

use std::cmp::Ordering;

use super::Table;
use super::operators::sum;
use crate::EvaluationError;
use crate::cost::{Meter, Price};
use crate::run::compare::{equal, metered_order, order};
use crate::run::{List, Outcome, Val, fail};

const ORDERED: &str = "int uint double bool duration timestamp string bytes";

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Walk, &format!("list<T>:isSorted() bool for {ORDERED}"), |m, a| {
        let items = a[0].list()?.items(m)?;
        let falls = |pair: &[Val]| order(&pair[0], &pair[1]).is_ok_and(Ordering::is_gt);
        Ok((!items.windows(2).any(falls)).into())
    });
    table.priced(Price::Walk, &format!("list<T>:min() T for {ORDERED}"), |m, a| extreme(m, a, Ordering::Less));
    table.priced(Price::Walk, &format!("list<T>:max() T for {ORDERED}"), |m, a| extreme(m, a, Ordering::Greater));
    table.priced(Price::Walk, "list<int>:sum() int", |_, a| total(a, Val::Int(0)));
    table.priced(Price::Walk, "list<uint>:sum() uint", |_, a| total(a, Val::Uint(0)));
    table.priced(Price::Walk, "list<double>:sum() double", |_, a| total(a, Val::Double(0.0)));
    table.priced(Price::Walk, "list<duration>:sum() duration", |_, a| total(a, Val::Duration(0)));
    table.priced(Price::Walk, "list<A>:indexOf(A) int", |m, a| {
        Ok(Val::Int(position(a[0].list()?.iter(), &a[1], m)?.map_or(-1, |place| place as i64)))
    });
    table.priced(Price::Walk, "list<A>:lastIndexOf(A) int", |m, a| {
        let list = a[0].list()?;
        Ok(Val::Int(position(list.iter().rev(), &a[1], m)?.map_or(-1, |place| (list.len() - 1 - place) as i64)))
    });

    table.priced(Price::Slice, "list<A>:slice(int, int) list<A>", slice);
    table.priced(Price::Flatten, "list<list<A>>:flatten() list<A>", flatten);
    table.priced(Price::Flatten, "list<dyn>:flatten(int) list<dyn>", flatten);
    table.priced(Price::Range, "lists.range(int) list<int>", |_, a| {
        Ok((0..a[0].int()?).map(Val::Int).collect::<Vec<_>>().into())
    });
    table.priced(Price::Reverse, "list<A>:reverse() list<A>", |_, a| {
        Ok(a[0].list()?.iter().rev().collect::<Result<Vec<_>, _>>()?.into())
    });
    table.priced(Price::Distinct, "list<A>:distinct() list<A>", distinct);
    table.priced(Price::Sort, &format!("list<T>:sort() list<T> for {ORDERED}"), |m, a| {
        sorted(a[0].list()?.items(m)?.into_iter().map(|item| (item.clone(), item)).collect(), m)
    });

    table.priced(Price::Pairs(1), "sets.contains(list<A>, list<A>) bool", |m, a| {
        Ok((!any(&a[1], &a[0], false, m)?).into())
    });
    table.priced(Price::Pairs(1), "sets.intersects(list<A>, list<A>) bool", |m, a| {
        Ok(any(&a[0], &a[1], true, m)?.into())
    });
    table.priced(Price::Pairs(2), "sets.equivalent(list<A>, list<A>) bool", |m, a| {
        Ok((!any(&a[0], &a[1], false, m)? && !any(&a[1], &a[0], false, m)?).into())
    });
}

fn position<'a>(
    items: impl Iterator<Item = Outcome<'a>>,
    wanted: &Val,
    meter: &Meter,
) -> Result<Option<usize>, EvaluationError> {
    for (place, item) in items.enumerate() {
        let item = item?;
        meter.read(if let Val::Bytes(_) = item { item.length() } else { 0 })?;
        if equal(&item, wanted, meter)? {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

pub fn holds(list: &List, wanted: &Val, meter: &Meter) -> Result<bool, EvaluationError> {
    Ok(position(list.iter(), wanted, meter)?.is_some())
}

/// Whether any of `items` is `inside` the other list, or, if that is false, outside it.
fn any(items: &Val, other: &Val, inside: bool, meter: &Meter) -> Result<bool, EvaluationError> {
    for item in items.list()?.iter() {
        meter.work(2)?;
        if holds(other.list()?, &item?, meter)? == inside {
            return Ok(true);
        }
    }
    Ok(false)
}

fn extreme<'a>(meter: &Meter, arguments: &[Val<'a>], side: Ordering) -> Outcome<'a> {
    let mut items = arguments[0].list()?.iter();
    let empty = || fail(format!("{} called on empty list", if side.is_lt() { "min" } else { "max" }));
    let first = items.next().ok_or_else(empty)??;
    items.try_fold(first, |best, item| {
        let item = item?;
        Ok(if metered_order(&item, &best, meter)? == side { item } else { best })
    })
}

fn total<'a>(arguments: &[Val<'a>], zero: Val<'static>) -> Outcome<'a> {
    arguments[0].list()?.iter().try_fold(zero, |total, item| sum(&total, &item?))
}

fn slice<'a>(_: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let list = arguments[0].list()?;
    let start = arguments[1].int()?;
    let end = arguments[2].int()?;
    if start < 0 || start > end || end > list.len() as i64 {
        return Err(fail(format!("cannot slice({start}, {end}), list is length {}", list.len())));
    }
    Ok((start as usize..end as usize)
        .filter_map(|index| list.get(index))
        .collect::<Result<Vec<_>, _>>()?
        .into())
}

fn flatten<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    fn spill<'a>(list: &List<'a>, levels: u64, out: &mut Vec<Val<'a>>, meter: &Meter) -> Result<(), EvaluationError> {
        for item in list.items(meter)? {
            match item {
                Val::List(inner) if levels > 0 => spill(&inner, levels - 1, out, meter)?,
                other => out.push(other),
            }
        }
        Ok(())
    }
    let levels = arguments
        .get(1)
        .map_or(Ok(1), Val::int)?
        .try_into()
        .map_err(|_| fail("level must be non-negative"))?;
    let mut flat = Vec::new();
    spill(arguments[0].list()?, levels, &mut flat, meter)?;
    Ok(flat.into())
}

fn distinct<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let mut kept = Vec::new();
    for item in arguments[0].list()?.items(meter)? {
        if position(kept.iter().cloned().map(Ok), &item, meter)?.is_none() {
            kept.push(item);
        }
    }
    Ok(kept.into())
}

/// The second of each pair, in the order of the firsts.
pub fn sorted<'a>(mut pairs: Vec<(Val<'a>, Val<'a>)>, meter: &Meter) -> Outcome<'a> {
    let rounds = pairs.len().max(1).ilog2() as usize + 1;
    for (key, _) in &pairs {
        if key.kind() != pairs[0].0.kind() {
            return Err(fail("list elements must have the same type"));
        }
        order(key, key)?;
        meter.read(rounds * (64 + key.length()))?;
    }
    pairs.sort_by(|left, right| order(&left.0, &right.0).unwrap_or(Ordering::Equal));
    Ok(pairs.into_iter().map(|(_, item)| item).collect::<Vec<_>>().into())
}
