//! Evaluates the macros that bind variables.

use super::{Entries, Evaluator, LogicalChain, Outcome, Result, Val, failure, no_such_overload};
use crate::EvaluationError;
use crate::library::{Keyed, scalar_text, sort_by_keys};
use crate::syntax::{Comprehension, LogicalOperator, Macro};

/// The values of a comprehension's one or two variables in one iteration.
struct Iteration<'a> {
    first: Outcome<'a>,
    second: Option<Outcome<'a>>,
}

/// The body's value in one iteration, with the value that the first variable had.
struct BodyResult<'a> {
    first_variable: Outcome<'a>,
    value: Val<'a>,
}

impl<'a> Evaluator<'_, 'a> {
    pub(super) fn eval_comprehension(&mut self, comprehension: &'a Comprehension) -> Outcome<'a> {
        let range = self.eval(&comprehension.range);
        match comprehension.kind {
            Macro::Bind => self.eval_bind(comprehension, range),
            Macro::All => self.eval_quantifier(comprehension, LogicalOperator::And, &range?),
            Macro::Exists => self.eval_quantifier(comprehension, LogicalOperator::Or, &range?),
            Macro::OptMap | Macro::OptFlatMap => self.eval_optional_map(comprehension, &range?),
            Macro::ExistsOne
            | Macro::TransformList
            | Macro::TransformMap
            | Macro::TransformMapEntry
            | Macro::SortBy => {
                let results = self.collect_results(comprehension, &range?)?;
                self.combine_results(comprehension.kind, results)
            }
        }
    }

    /// Binds the variables for one iteration, and evaluates the body. Returns `None` if the filter skips the iteration.
    fn eval_iteration(
        &mut self,
        comprehension: &'a Comprehension,
        iteration: Iteration<'a>,
    ) -> Result<Option<Val<'a>>> {
        let scope_start = self.locals.len();
        self.locals.push(self.account_for_decoding(iteration.first));
        if let Some(second) = iteration.second {
            self.locals.push(self.account_for_decoding(second));
        }
        // The scope must be left after an error too, because `all` and `exists` go on after one.
        let passes_filter = comprehension.filter.as_ref().map_or(Ok(true), |filter| self.eval_condition(filter));
        let result = match passes_filter {
            Ok(true) => self.eval(&comprehension.body).map(Some),
            Ok(false) => Ok(None),
            Err(error) => Err(error),
        };
        self.locals.truncate(scope_start);
        result
    }

    /// Upstream evaluates the value of `cel.bind` lazily. So if the value fails, that counts only if the body reads it.
    fn eval_bind(&mut self, comprehension: &'a Comprehension, value: Outcome<'a>) -> Outcome<'a> {
        if !matches!(value, Ok(_) | Err(EvaluationError::Failed(_))) {
            return value;
        }
        let body = self.eval_iteration(comprehension, Iteration { first: value, second: None })?;
        Ok(body.unwrap_or(Val::Null))
    }

    /// Evaluates `all` or `exists`, which joins the values of the body with `operator`.
    fn eval_quantifier(
        &mut self,
        comprehension: &'a Comprehension,
        operator: LogicalOperator,
        range: &Val<'a>,
    ) -> Outcome<'a> {
        let cost = comprehension.kind.cost();
        self.meter.charge(cost.once)?;
        let mut chain = LogicalChain::new(operator);
        let mut iterations = iterate(comprehension, range)?;
        while let Some(iteration) = iterations.next() {
            self.meter.charge(cost.per_item)?;
            let term = self.eval_iteration(comprehension, iteration).map(|term| term.unwrap_or(Val::Null));
            if chain.is_decided_by(term, &self.meter)? {
                // Upstream finds out that it may stop only by starting the next iteration, if there is one.
                self.meter.charge(if iterations.next().is_some() { cost.per_item - 1 } else { 0 })?;
                return Ok(Val::Bool(operator.deciding_value()));
            }
        }
        chain.finish()
    }

    fn eval_optional_map(&mut self, comprehension: &'a Comprehension, optional: &Val<'a>) -> Outcome<'a> {
        self.meter.charge(2)?;
        let Some(inner) = optional.as_optional()? else {
            return Ok(Val::Optional(None));
        };
        let body = self.eval_iteration(comprehension, Iteration { first: Ok(inner.clone()), second: None })?;
        match comprehension.kind {
            Macro::OptMap => Ok(Val::optional(body)),
            _ => Ok(body.unwrap_or(Val::Optional(None))),
        }
    }

    /// Runs every iteration, and keeps the results of those that pass the filter. For `exists_one`, it keeps only the
    /// results that are true.
    fn collect_results(&mut self, comprehension: &'a Comprehension, range: &Val<'a>) -> Result<Vec<BodyResult<'a>>> {
        self.meter.charge(1)?;
        let mut results = Vec::new();
        for iteration in iterate(comprehension, range)? {
            let first_variable = iteration.first.clone();
            let Some(value) = self.eval_iteration(comprehension, iteration)? else { continue };
            if comprehension.kind == Macro::ExistsOne && !value.as_bool()? {
                continue;
            }
            self.meter.charge(comprehension.kind.cost().per_item)?;
            results.push(BodyResult { first_variable, value });
        }
        Ok(results)
    }

    fn combine_results(&self, kind: Macro, results: Vec<BodyResult<'a>>) -> Outcome<'a> {
        match kind {
            Macro::ExistsOne => {
                self.meter.charge(1)?;
                Ok(Val::Bool(results.len() == 1))
            }
            Macro::SortBy => {
                self.meter.charge_sort(results.len() as u64, results.first().map(|result| &result.value))?;
                let keyed =
                    results.into_iter().map(|result| Ok(Keyed { key: result.value, item: result.first_variable? }));
                sort_by_keys(keyed.collect::<Result<_>>()?, &self.meter)
            }
            Macro::TransformMap => {
                let mut map = Entries::default();
                for result in results {
                    self.insert_new_key(&mut map, result.first_variable?, result.value)?;
                }
                Ok(map.into())
            }
            Macro::TransformMapEntry => {
                let mut map = Entries::default();
                for result in results {
                    for (key, value) in result.value.as_map()?.iter() {
                        self.insert_new_key(&mut map, key, value?)?;
                    }
                }
                Ok(map.into())
            }
            _ => {
                let items: Vec<_> = results.into_iter().map(|result| result.value).collect();
                Ok(items.into())
            }
        }
    }

    fn insert_new_key(&self, map: &mut Entries<'a>, key: Val<'a>, value: Val<'a>) -> Result<()> {
        // This is room for the key, the value and the tree around them, and the work of comparing a long key.
        self.meter.add_values(3 + key.compared_bytes() / 64)?;
        let is_new = map.insert(key.clone(), value)?;
        if !is_new {
            return Err(failure(format!(
                "insert failed: key {} already exists",
                scalar_text(&key).unwrap_or_default()
            )));
        }
        Ok(())
    }
}

/// The iterations of `comprehension` over a list or a map.
fn iterate<'r, 'a>(
    comprehension: &Comprehension,
    range: &'r Val<'a>,
) -> Result<Box<dyn Iterator<Item = Iteration<'a>> + 'r>> {
    let has_two_variables = comprehension.variables.len() == 2;
    match range {
        Val::List(list) if has_two_variables => {
            let with_index = |(item, index)| Iteration { first: Ok(Val::Int(index)), second: Some(item) };
            Ok(Box::new(list.iter().zip(0..).map(with_index)))
        }
        Val::List(list) => Ok(Box::new(list.iter().map(|item| Iteration { first: item, second: None }))),
        Val::Map(map) => {
            let from_entry =
                move |(key, value)| Iteration { first: Ok(key), second: has_two_variables.then_some(value) };
            Ok(Box::new(map.iter().map(from_entry)))
        }
        // The message has the name of cel-go's Go type, which equals the name of the variant of `Kind`.
        Val::Bool(_) | Val::Int(_) | Val::Uint(_) | Val::Double(_) | Val::String(_) | Val::Bytes(_) | Val::Null => {
            Err(failure(format!("got 'types.{:?}', expected iterable type", range.kind())))
        }
        _ => Err(no_such_overload()),
    }
}
