//! Estimates the most that an expression can cost, from the sizes that its variables' types allow.
//!
//! The estimates decide which CustomResourceDefinitions are accepted, so they equal upstream's even where those are
//! odd. All arithmetic saturates. The calls of the library are estimated in [`estimate_call`](super::estimate_call).

use super::{NEW_LIST, NEW_MAP, NEW_OBJECT, saturating_sum, sort_cost};
use crate::check::{Kind, Ty};
use crate::eval::Val;
use crate::syntax::{Access, Comprehension, Element, Expr, FieldInitializer, Macro, MapEntry, Node};
use crate::types::{Form, Type, is_reserved};

/// `first_variable` is the type of the environment's first variable. See [`Origin::Computed`] for its use.
pub fn estimate(expr: &Expr, first_variable: Option<&Type>) -> u64 {
    Estimator { first_variable, locals: Vec::new() }.estimate(expr).cost
}

/// What is known about an expression before it runs.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate<'t> {
    /// The most that evaluating the expression costs.
    pub cost: u64,
    /// The size of the value, if anything is known about it.
    pub size: Option<Size>,
    pub origin: Origin<'t>,
    /// Set for a list or a map that the expression builds itself.
    pub entry_sizes: Option<EntrySizes>,
}

/// Bounds on the length of a string, a list or a map. A scalar has the size one.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub min: u64,
    pub max: u64,
}

/// The sizes of the keys and of the values in a list or a map. A list's keys are its indexes.
#[derive(Clone, Copy)]
pub(super) struct EntrySizes {
    key: Size,
    value: Size,
}

/// Where a value comes from. The declared type at that place gives the value's size.
#[derive(Clone, Copy, Default)]
pub(super) enum Origin<'t> {
    /// The value is computed, as by a call. Upstream takes any part of such a value to have the first variable's type.
    #[default]
    Computed,
    /// The value is a variable, or a part of one, and has this type.
    Declared(&'t Type),
    /// The value is a key of a declared map. Upstream takes such a key to be empty.
    MapKey,
    /// The value is a part of a variable that has no declared type.
    Undeclared,
}

/// A step from a value to one of its parts.
#[derive(Clone, Copy)]
pub(super) enum Step<'s> {
    Field(&'s str),
    /// To an item of a list, or a value of a map.
    Element,
    MapKey,
    ListIndex,
}

pub(super) struct Estimator<'t> {
    first_variable: Option<&'t Type>,
    /// The estimates for reading the variables of the enclosing comprehensions, outermost first.
    locals: Vec<Estimate<'t>>,
}

impl<'t> Estimator<'t> {
    fn estimate(&mut self, expr: &'t Expr) -> Estimate<'t> {
        let mut estimate = match &*expr.node {
            Node::Literal(value) => self.estimate_literal(value),
            Node::Local(slot) => self.locals[*slot],
            Node::Variable { declared, .. } => estimate_variable(declared),
            Node::Identifier(_) | Node::Authorizer | Node::RequestResource => Estimate::of_cost(1),
            // This is the cost of reading `variables` and selecting a field. The variable's expression is not included.
            Node::Composited(_) => Estimate::of_cost(2),
            Node::Select { operand, field, access } => self.estimate_selection(operand, field, *access),
            Node::Index { operand, key, access } => self.estimate_index(operand, key, *access),
            Node::Call(call) => self.estimate_call(call),
            Node::Logical { terms, .. } => Estimate::of_cost(total_cost(&self.estimate_each(terms))),
            Node::Conditional { condition, if_true, if_false } => {
                self.estimate_conditional(condition, if_true, if_false)
            }
            Node::List(elements) => self.estimate_list(elements),
            Node::Map(entries) => self.estimate_map(entries),
            Node::Object { fields, .. } => self.estimate_object(fields),
            Node::Comprehension(comprehension) => self.estimate_comprehension(comprehension),
        };
        estimate.size = estimate.size.or(estimate.origin.size()).or(scalar_size(&expr.ty));
        estimate
    }

    pub fn estimate_each(&mut self, exprs: impl IntoIterator<Item = &'t Expr>) -> Vec<Estimate<'t>> {
        // A plain loop takes less stack for each level of the tree than a chain of iterators does.
        let mut estimates = Vec::new();
        for expr in exprs {
            estimates.push(self.estimate(expr));
        }
        estimates
    }

    /// The origin of the part that `step` leads to from a value with this `origin`.
    pub fn follow(&self, origin: Origin<'t>, step: Step) -> Origin<'t> {
        let declared = match (origin, step) {
            (Origin::Computed, _) => self.first_variable,
            (Origin::Declared(map), Step::MapKey) if matches!(map.form(), Form::Map(_)) => return Origin::MapKey,
            (Origin::Declared(container), Step::Element) => container.element(),
            // Upstream finds the size of a field that is named by a reserved word only under its escaped spelling.
            (Origin::Declared(object), Step::Field(name)) if !is_reserved(name) => {
                object.field(name).map(|(_, field)| field)
            }
            _ => None,
        };
        declared.map_or(Origin::Undeclared, Origin::Declared)
    }

    fn estimate_literal(&self, value: &Val) -> Estimate<'t> {
        let size = match value {
            // Upstream treats a type's name as a variable, and so gives it the first variable's size.
            Val::Type(_) => {
                return Estimate { origin: self.follow(Origin::Computed, Step::Element), ..Estimate::of_cost(1) };
            }
            Val::String(text) => text.chars().count(),
            Val::Bytes(bytes) => bytes.len(),
            _ => 1,
        };
        Estimate::sized(0, Size::exactly(size as u64))
    }

    fn estimate_selection(&mut self, operand: &'t Expr, field: &str, access: Access) -> Estimate<'t> {
        let Estimate { cost, origin, .. } = self.estimate(operand);
        match access {
            Access::Presence => Estimate::of_cost(cost),
            Access::Optional => Estimate::of_cost(cost.saturating_add(1)),
            Access::Plain => {
                // Selecting from `dyn` is free.
                let is_typed = matches!(operand.ty, Ty::Object(_) | Ty::Container(Kind::Map, _));
                let cost = cost.saturating_add(u64::from(is_typed));
                Estimate { origin: self.follow(origin, Step::Field(field)), ..Estimate::of_cost(cost) }
            }
        }
    }

    fn estimate_index(&mut self, operand: &'t Expr, key: &'t Expr, access: Access) -> Estimate<'t> {
        let container = self.estimate(operand);
        let key = self.estimate(key);
        let mut estimate = Estimate::of_cost(saturating_sum([container.cost, key.cost, 1]));
        if access == Access::Plain && operand.ty.optional_inner().is_none() {
            estimate.size = container.entry_sizes.map(|sizes| sizes.value);
            estimate.origin = self.follow(container.origin, Step::Element);
        }
        estimate
    }

    fn estimate_conditional(&mut self, condition: &'t Expr, if_true: &'t Expr, if_false: &'t Expr) -> Estimate<'t> {
        let condition = self.estimate(condition);
        let if_true = self.estimate(if_true);
        let if_false = self.estimate(if_false);
        let cost = condition.cost.saturating_add(if_true.cost.max(if_false.cost));
        let size = if_true.size_or_any().union(if_false.size_or_any());
        Estimate { entry_sizes: if_true.entry_sizes_with(&if_false), ..Estimate::sized(cost, size) }
    }

    fn estimate_list(&mut self, elements: &'t [Element]) -> Estimate<'t> {
        let items = self.estimate_each(elements.iter().map(|element| &element.value));
        let cost = NEW_LIST.saturating_add(total_cost(&items));
        let entry_sizes = Some(EntrySizes { key: Size::exactly(1), value: Size::covering(&items) });
        Estimate { entry_sizes, ..Estimate::sized(cost, Size::exactly(items.len() as u64)) }
    }

    fn estimate_map(&mut self, entries: &'t [MapEntry]) -> Estimate<'t> {
        let keys = self.estimate_each(entries.iter().map(|entry| &entry.key));
        let values = self.estimate_each(entries.iter().map(|entry| &entry.element.value));
        let cost = saturating_sum([NEW_MAP, total_cost(&keys), total_cost(&values)]);
        let entry_sizes = Some(EntrySizes { key: Size::covering(&keys), value: Size::covering(&values) });
        Estimate { entry_sizes, ..Estimate::sized(cost, Size::exactly(entries.len() as u64)) }
    }

    fn estimate_object(&mut self, fields: &'t [FieldInitializer]) -> Estimate<'t> {
        let values = self.estimate_each(fields.iter().map(|field| &field.element.value));
        Estimate::of_cost(NEW_OBJECT.saturating_add(total_cost(&values)))
    }

    fn estimate_comprehension(&mut self, comprehension: &'t Comprehension) -> Estimate<'t> {
        let range = self.estimate(&comprehension.range);
        let scope_start = self.locals.len();
        self.declare_variables(comprehension, &range);
        let filter_cost = comprehension.filter.as_ref().map_or(0, |filter| self.estimate(filter).cost);
        let body = self.estimate(&comprehension.body);
        self.locals.truncate(scope_start);
        combine_comprehension(comprehension, &range, filter_cost, &body)
    }

    fn declare_variables(&mut self, comprehension: &Comprehension, range: &Estimate<'t>) {
        let is_over_list = comprehension.range.ty.kind() == Some(Kind::List);
        let steps: &[Step] = match (comprehension.kind, comprehension.variables.len()) {
            (Macro::OptMap | Macro::OptFlatMap, _) => return self.locals.push(Estimate::of_cost(1)),
            (Macro::Bind, _) => return self.locals.push(Estimate { cost: 1, ..*range }),
            (_, 1) if is_over_list => &[Step::Element],
            (_, 1) => &[Step::MapKey],
            _ if is_over_list => &[Step::ListIndex, Step::Element],
            _ => &[Step::MapKey, Step::Element],
        };
        for &step in steps {
            let origin = self.follow(range.origin, step);
            let built_size = range.entry_sizes.map(|sizes| match step {
                Step::Element => sizes.value,
                _ => sizes.key,
            });
            self.locals
                .push(Estimate { cost: 1, size: origin.size().or(built_size), origin, entry_sizes: None });
        }
    }
}

fn estimate_variable(declared: &Type) -> Estimate<'_> {
    let declared = match declared.form() {
        Form::Optional(inner) => inner,
        _ => declared,
    };
    Estimate { origin: Origin::Declared(declared), ..Estimate::of_cost(1) }
}

/// The estimate for a whole comprehension, from those for its parts.
fn combine_comprehension(
    comprehension: &Comprehension,
    range: &Estimate,
    filter_cost: u64,
    body: &Estimate,
) -> Estimate<'static> {
    let overhead = comprehension.kind.cost();
    let item_count = range.size_or_any();
    let cost_per_item = saturating_sum([overhead.per_item, filter_cost, body.cost]);
    let loop_cost = saturating_sum([range.cost, overhead.once, item_count.max.saturating_mul(cost_per_item)]);

    match comprehension.kind {
        Macro::All | Macro::Exists | Macro::ExistsOne => Estimate::of_cost(loop_cost),
        Macro::TransformMap | Macro::TransformMapEntry => Estimate::sized(loop_cost, item_count),
        Macro::TransformList => {
            let entry_sizes = Some(EntrySizes { key: Size::exactly(1), value: Size::up_to(body.size_or_any().max) });
            Estimate { entry_sizes, ..Estimate::sized(loop_cost, item_count) }
        }
        Macro::SortBy => {
            let cost = loop_cost.saturating_add(sort_cost(item_count.max, may_be_text(&comprehension.body.ty)));
            // Sorting keeps the length. The square is the looser bound that upstream estimates.
            Estimate::sized(cost, Size::up_to(item_count.max.saturating_mul(item_count.max)))
        }
        Macro::Bind => {
            let cost = saturating_sum([range.cost, overhead.once, body.cost]);
            Estimate { cost, size: body.size, origin: Origin::Computed, entry_sizes: body.entry_sizes }
        }
        // Upstream evaluates the optional twice: once to test it, and once for its value.
        Macro::OptMap | Macro::OptFlatMap => {
            Estimate::sized(saturating_sum([range.cost, range.cost, overhead.once, body.cost]), Size::ANY)
        }
    }
}

impl Estimate<'_> {
    /// The estimate for a computed value of unknown size.
    pub fn of_cost(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }

    pub fn sized(cost: u64, size: Size) -> Self {
        Self { cost, size: Some(size), ..Self::default() }
    }

    pub fn size_or_any(&self) -> Size {
        self.size.unwrap_or(Size::ANY)
    }

    /// The entry sizes that cover both values, if they are known for both.
    pub fn entry_sizes_with(&self, other: &Self) -> Option<EntrySizes> {
        let ours = self.entry_sizes?;
        let theirs = other.entry_sizes?;
        Some(EntrySizes { key: ours.key.union(theirs.key), value: ours.value.union(theirs.value) })
    }
}

impl Size {
    pub const ANY: Self = Self::up_to(u64::MAX);

    pub const fn up_to(max: u64) -> Self {
        Self { min: 0, max }
    }

    fn exactly(size: u64) -> Self {
        Self { min: size, max: size }
    }

    pub fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    /// The bounds that hold for all of `values`.
    fn covering(values: &[Estimate]) -> Self {
        values.iter().map(Estimate::size_or_any).reduce(Self::union).unwrap_or(Self::up_to(0))
    }
}

impl Origin<'_> {
    pub fn size(self) -> Option<Size> {
        match self {
            Self::Declared(declared) => Some(Size::up_to(declared.max_size())),
            Self::MapKey => Some(Size::up_to(0)),
            Self::Computed | Self::Undeclared => None,
        }
    }
}

/// The size of any value of this type, if the type is a scalar of fixed size or an optional of one.
fn scalar_size(ty: &Ty) -> Option<Size> {
    use Kind::{Bool, Double, Duration, Int, Timestamp, Uint};
    match ty.optional_inner() {
        Some(inner) => scalar_size(inner),
        None => matches!(ty.kind()?, Bool | Int | Uint | Double | Duration | Timestamp).then_some(Size::exactly(1)),
    }
}

/// Whether the type is `string` or `bytes`.
pub(super) fn is_text(ty: &Ty) -> bool {
    matches!(ty.kind(), Some(Kind::String | Kind::Bytes))
}

pub(super) fn may_be_text(ty: &Ty) -> bool {
    is_text(ty) || *ty == Ty::Dyn
}

pub(super) fn total_cost(estimates: &[Estimate]) -> u64 {
    saturating_sum(estimates.iter().map(|estimate| estimate.cost))
}
