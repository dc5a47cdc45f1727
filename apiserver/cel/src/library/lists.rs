//! The functions of lists, from Kubernetes' own library and from CEL's extension.

use std::cmp::Ordering;

use super::operators::add;
use super::overload::Implementation::{Binary, Ternary, Unary};
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::compare::{equal, metered_order, order};
use crate::eval::{List, Outcome, Result, Val, failure};

const COMPARABLE_TYPES: [&str; 8] = ["int", "uint", "double", "bool", "duration", "timestamp", "string", "bytes"];

pub(super) fn register(library: &mut Library) {
    for ty in COMPARABLE_TYPES {
        library.method(&format!("list<{ty}>.isSorted() -> bool"), CostRule::Traverse, Unary(is_sorted));
        library.method(&format!("list<{ty}>.min() -> {ty}"), CostRule::Traverse, Unary(min));
        library.method(&format!("list<{ty}>.max() -> {ty}"), CostRule::Traverse, Unary(max));
        library.method(&format!("list<{ty}>.sort() -> list<{ty}>"), CostRule::Sort, Unary(sort));
    }

    library.method("list<int>.sum() -> int", CostRule::Traverse, Unary(sum_ints));
    library.method("list<uint>.sum() -> uint", CostRule::Traverse, Unary(sum_uints));
    library.method("list<double>.sum() -> double", CostRule::Traverse, Unary(sum_doubles));
    library.method("list<duration>.sum() -> duration", CostRule::Traverse, Unary(sum_durations));

    library.method("list<A>.indexOf(A) -> int", CostRule::Traverse, Binary(index_of));
    library.method("list<A>.lastIndexOf(A) -> int", CostRule::Traverse, Binary(last_index_of));

    library.method("list<A>.slice(int, int) -> list<A>", CostRule::Slice, Ternary(slice));
    library.method("list<list<A>>.flatten() -> list<A>", CostRule::Flatten, Unary(flatten_once));
    library.method("list<dyn>.flatten(int) -> list<dyn>", CostRule::Flatten, Binary(flatten));
    library.function("lists.range(int) -> list<int>", CostRule::Range, Unary(range));
    library.method("list<A>.reverse() -> list<A>", CostRule::Reverse, Unary(reverse));
    library.method("list<A>.distinct() -> list<A>", CostRule::Distinct, Unary(distinct));
}

/// Neighbours that cannot be compared do not count as being out of order.
fn is_sorted(meter: &Meter, list: &Val) -> Outcome<'static> {
    let items = list.as_list()?.to_vec(meter)?;
    Ok(Val::Bool(items.is_sorted_by(|item, next| !order(item, next).is_ok_and(Ordering::is_gt))))
}

fn min<'a>(meter: &Meter, list: &Val<'a>) -> Outcome<'a> {
    find_extreme(meter, list.as_list()?, Ordering::Less)?.ok_or_else(|| failure("min called on empty list"))
}

fn max<'a>(meter: &Meter, list: &Val<'a>) -> Outcome<'a> {
    find_extreme(meter, list.as_list()?, Ordering::Greater)?.ok_or_else(|| failure("max called on empty list"))
}

/// Finds the first of the least or the greatest items.
fn find_extreme<'a>(meter: &Meter, list: &List<'a>, direction: Ordering) -> Result<Option<Val<'a>>> {
    let mut items = list.iter();
    let Some(mut extreme) = items.next().transpose()? else {
        return Ok(None);
    };
    for item in items {
        let item = item?;
        if metered_order(&item, &extreme, meter)? == direction {
            extreme = item;
        }
    }
    Ok(Some(extreme))
}

fn sort<'a>(meter: &Meter, list: &Val<'a>) -> Outcome<'a> {
    let items = list.as_list()?.to_vec(meter)?;
    sort_by_keys(items.into_iter().map(|item| Keyed { key: item.clone(), item }).collect(), meter)
}

/// An item with the value that it is sorted by.
pub struct Keyed<'a> {
    pub key: Val<'a>,
    pub item: Val<'a>,
}

/// Makes a list of the items in the order of their keys. The keys must all have the same type, which must be
/// comparable.
pub fn sort_by_keys<'a>(mut entries: Vec<Keyed<'a>>, meter: &Meter) -> Outcome<'a> {
    // The sort itself can neither fail nor stop, so the keys are checked and its work is added beforehand.
    let comparisons_per_key = entries.len().max(1).ilog2() as usize + 1;
    for Keyed { key, .. } in &entries {
        if key.kind() != entries[0].key.kind() {
            return Err(failure("list elements must have the same type"));
        }
        order(key, key)?;
        meter.add_read(comparisons_per_key * (64 + key.compared_bytes()))?;
    }
    entries.sort_by(|left, right| order(&left.key, &right.key).unwrap_or(Ordering::Equal));
    let items: Vec<_> = entries.into_iter().map(|entry| entry.item).collect();
    Ok(items.into())
}

fn sum_ints(meter: &Meter, list: &Val) -> Outcome<'static> {
    sum(meter, list, Val::Int(0))
}

fn sum_uints(meter: &Meter, list: &Val) -> Outcome<'static> {
    sum(meter, list, Val::Uint(0))
}

fn sum_doubles(meter: &Meter, list: &Val) -> Outcome<'static> {
    sum(meter, list, Val::Double(0.0))
}

fn sum_durations(meter: &Meter, list: &Val) -> Outcome<'static> {
    sum(meter, list, Val::Duration(0))
}

fn sum(meter: &Meter, list: &Val, zero: Val<'static>) -> Outcome<'static> {
    list.as_list()?.iter().try_fold(zero, |total, item| add(meter, &total, &item?))
}

fn index_of(meter: &Meter, list: &Val, item: &Val) -> Outcome<'static> {
    let position = find_position(list.as_list()?.iter(), item, meter)?;
    Ok(Val::Int(position.map_or(-1, |position| position as i64)))
}

fn last_index_of(meter: &Meter, list: &Val, item: &Val) -> Outcome<'static> {
    let list = list.as_list()?;
    let from_end = find_position(list.iter().rev(), item, meter)?;
    Ok(Val::Int(from_end.map_or(-1, |from_end| (list.len() - 1 - from_end) as i64)))
}

pub(super) fn list_contains(list: &List, item: &Val, meter: &Meter) -> Result<bool> {
    Ok(find_position(list.iter(), item, meter)?.is_some())
}

fn find_position<'a>(items: impl Iterator<Item = Outcome<'a>>, sought: &Val, meter: &Meter) -> Result<Option<usize>> {
    for (position, item) in items.enumerate() {
        let item = item?;
        // An item of bytes was decoded in full, however little of it the comparison reads.
        let decoded_bytes = if matches!(item, Val::Bytes(_)) { item.compared_bytes() } else { 0 };
        meter.add_read(decoded_bytes)?;
        if equal(&item, sought, meter)? {
            return Ok(Some(position));
        }
    }
    Ok(None)
}

fn slice<'a>(_: &Meter, list: &Val<'a>, start: &Val<'a>, end: &Val<'a>) -> Outcome<'a> {
    let list = list.as_list()?;
    let start = start.as_int()?;
    let end = end.as_int()?;
    if start < 0 || start > end || end > list.len() as i64 {
        return Err(failure(format!("cannot slice({start}, {end}), list is length {}", list.len())));
    }
    let items: Result<Vec<_>> = (start as usize..end as usize).filter_map(|index| list.get(index)).collect();
    Ok(items?.into())
}

fn flatten_once<'a>(meter: &Meter, list: &Val<'a>) -> Outcome<'a> {
    flatten(meter, list, &Val::Int(1))
}

fn flatten<'a>(meter: &Meter, list: &Val<'a>, levels: &Val<'a>) -> Outcome<'a> {
    let levels = u64::try_from(levels.as_int()?).map_err(|_| failure("level must be non-negative"))?;
    let mut flattened = Vec::new();
    flatten_into(&mut flattened, list.as_list()?, levels, meter)?;
    Ok(flattened.into())
}

fn flatten_into<'a>(flattened: &mut Vec<Val<'a>>, list: &List<'a>, levels: u64, meter: &Meter) -> Result<()> {
    for item in list.to_vec(meter)? {
        match item {
            Val::List(inner) if levels > 0 => flatten_into(flattened, &inner, levels - 1, meter)?,
            item => flattened.push(item),
        }
    }
    Ok(())
}

/// The integers from zero up to `end`, without `end`. The call's cost has already limited their number.
fn range(_: &Meter, end: &Val) -> Outcome<'static> {
    let items: Vec<_> = (0..end.as_int()?).map(Val::Int).collect();
    Ok(items.into())
}

fn reverse<'a>(_: &Meter, list: &Val<'a>) -> Outcome<'a> {
    let items: Result<Vec<_>> = list.as_list()?.iter().rev().collect();
    Ok(items?.into())
}

/// Keeps the first of any items that are equal.
fn distinct<'a>(meter: &Meter, list: &Val<'a>) -> Outcome<'a> {
    let mut kept = Vec::new();
    for item in list.as_list()?.to_vec(meter)? {
        if find_position(kept.iter().cloned().map(Ok), &item, meter)?.is_none() {
            kept.push(item);
        }
    }
    Ok(kept.into())
}
