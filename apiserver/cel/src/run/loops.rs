//! The macros that bind variables.

use super::{Entries, Outcome, Run, Val, Verdict, fail, no_overload};
use crate::EvaluationError;
use crate::library::plain_text;
use crate::library::sorted;
use crate::syntax::{Loop, Macro};

/// The first variable's value, and the second's if there are two.
type Round<'a> = (Outcome<'a>, Option<Outcome<'a>>);

fn rounds<'v, 'a>(range: &'v Val<'a>, two: bool) -> Result<Box<dyn Iterator<Item = Round<'a>> + 'v>, EvaluationError> {
    Ok(match range {
        Val::List(list) if two => Box::new(list.iter().zip(0..).map(|(item, index)| (Ok(Val::Int(index)), Some(item)))),
        Val::List(list) => Box::new(list.iter().map(|item| (item, None))),
        Val::Map(map) => Box::new(map.iter().map(move |(key, value)| (Ok(key), two.then_some(value)))),
        Val::Bool(_) | Val::Int(_) | Val::Uint(_) | Val::Double(_) | Val::String(_) | Val::Bytes(_) | Val::Null => {
            return Err(fail(format!("got 'types.{:?}', expected iterable type", range.kind())));
        }
        _ => return Err(no_overload()),
    })
}

impl<'a> Run<'_, 'a> {
    pub(super) fn each(&mut self, each: &'a Loop) -> Outcome<'a> {
        let range = self.value(&each.range);
        if each.kind == Macro::Bind && matches!(range, Ok(_) | Err(EvaluationError::Failed(_))) {
            return self.round(each, (range, None)).map(|body| body.unwrap_or(Val::Null));
        }
        let range = range?;
        match each.kind {
            Macro::All | Macro::Exists => self.quantify(each, &range),
            Macro::OptMap | Macro::OptFlatMap => self.map_optional(each, &range),
            _ => self.gather(each, &range).and_then(|results| self.combine(each.kind, results)),
        }
    }

    /// The body's value for one round, unless the filter skips it.
    fn round(&mut self, each: &'a Loop, (first, second): Round<'a>) -> Result<Option<Val<'a>>, EvaluationError> {
        let outer = self.locals.len();
        self.locals.push(self.reached(first));
        self.locals.extend(second.map(|second| self.reached(second)));
        let result = match each.filter.as_ref().map_or(Ok(true), |filter| self.test(filter)) {
            Ok(true) => self.value(&each.body).map(Some),
            other => other.map(|_| None),
        };
        self.locals.truncate(outer);
        result
    }

    fn quantify(&mut self, each: &'a Loop, range: &Val<'a>) -> Outcome<'a> {
        let (once, per_item) = each.kind.overhead();
        self.meter.charge(once)?;
        let mut verdict = Verdict { decisive: each.kind == Macro::Exists, error: None };
        let mut rounds = rounds(range, each.names.len() == 2)?;
        while let Some(round) = rounds.next() {
            self.meter.charge(per_item)?;
            if verdict.add(self.round(each, round).map(|term| term.unwrap_or(Val::Null)), &self.meter)? {
                // Upstream finds out at the start of the next round that it may stop.
                self.meter.charge(rounds.next().map_or(0, |_| per_item - 1))?;
                return Ok(Val::Bool(verdict.decisive));
            }
        }
        verdict.undecided()
    }

    fn map_optional(&mut self, each: &'a Loop, range: &Val<'a>) -> Outcome<'a> {
        self.meter.charge(2)?;
        let Some(inner) = range.optional()? else {
            return Ok(Val::Optional(None));
        };
        let result = self.round(each, (Ok(inner.clone()), None))?;
        Ok(if each.kind == Macro::OptMap {
            Val::maybe(result)
        } else {
            result.unwrap_or(Val::Optional(None))
        })
    }

    /// The first variable and the body's value, for each round that counts.
    fn gather(&mut self, each: &'a Loop, range: &Val<'a>) -> Result<Vec<(Outcome<'a>, Val<'a>)>, EvaluationError> {
        let mut results = Vec::new();
        self.meter.charge(1)?;
        for round in rounds(range, each.names.len() == 2)? {
            let first = round.0.clone();
            match self.round(each, round)? {
                Some(value) if each.kind != Macro::ExistsOne || value.bool()? => {
                    self.meter.charge(each.kind.overhead().1)?;
                    results.push((first, value));
                }
                _ => {}
            }
        }
        Ok(results)
    }

    fn combine(&self, kind: Macro, results: Vec<(Outcome<'a>, Val<'a>)>) -> Outcome<'a> {
        match kind {
            Macro::ExistsOne => self.meter.charge(1).map(|()| (results.len() == 1).into()),
            Macro::SortBy => {
                self.meter.sort(results.len() as u64, results.first().map(|(_, key)| key))?;
                sorted(
                    results
                        .into_iter()
                        .map(|(item, key)| Ok((key, item?)))
                        .collect::<Result<_, EvaluationError>>()?,
                    &self.meter,
                )
            }
            Macro::Map | Macro::MapEntries => {
                let mut map = Entries::default();
                let mut insert = |key: Val<'a>, value| {
                    self.meter.slots(3 + key.length() / 64)?;
                    if map.insert(key.clone(), value)? {
                        return Ok(());
                    }
                    Err(fail(format!("insert failed: key {} already exists", plain_text(&key).unwrap_or_default())))
                };
                for (key, value) in results {
                    match kind {
                        Macro::Map => insert(key?, value)?,
                        _ => value.map()?.iter().try_for_each(|(key, value)| insert(key, value?))?,
                    }
                }
                Ok(map.into())
            }
            _ => Ok(results.into_iter().map(|(_, value)| value).collect::<Vec<_>>().into()),
        }
    }
}
