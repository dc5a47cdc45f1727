//! The most that an expression can cost, from the sizes that its variables' types allow.
//!
//! The numbers decide which definitions are accepted, so they match upstream's even where those are odd.

use super::{
    AUTHORIZATION, NEW_LIST, NEW_MAP, NEW_OBJECT, Price, building, matching, scaled, scan, selecting, sorting, total,
};
use crate::check::{Kind, Ty};
use crate::run::Val;
use crate::syntax::{Access, Call, Expr, Loop, Macro, Node};
use crate::types::{Form, Type, is_reserved};

/// `root` is the type of the first variable.
pub fn estimate(expr: &Expr, root: Option<&Type>) -> u64 {
    Estimator { root, locals: Vec::new() }.visit(expr).cost
}

#[derive(Clone, Copy)]
struct Size {
    least: u64,
    most: u64,
}

impl Size {
    const ANY: Self = Self::up_to(u64::MAX);

    const fn up_to(most: u64) -> Self {
        Self { least: 0, most }
    }

    fn exactly(size: u64) -> Self {
        Self { least: size, most: size }
    }

    fn either(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), most: self.most.max(other.most) }
    }

    fn of_any(all: &[Facts]) -> Self {
        all.iter().map(Facts::size).reduce(Self::either).unwrap_or(Self::up_to(0))
    }
}

/// Where in the declared types a value comes from.
#[derive(Clone, Copy, Default)]
enum Origin<'t> {
    /// The result of a call. Upstream takes any part of such a value to be as large as the first variable.
    #[default]
    Computed,
    Declared(&'t Type),
    /// A key of a declared map, which upstream takes to be empty.
    Key,
    Lost,
}

#[derive(Clone, Copy)]
enum Step<'s> {
    Field(&'s str),
    Element,
    Key,
    Position,
}

#[derive(Clone, Copy, Default)]
struct Facts<'t> {
    cost: u64,
    size: Option<Size>,
    origin: Origin<'t>,
    /// The sizes of the keys and values of an aggregate that the expression builds.
    members: Option<(Size, Size)>,
}

impl Facts<'_> {
    fn costing(cost: u64, size: Option<Size>) -> Self {
        Self { cost, size, ..Self::default() }
    }

    fn size(&self) -> Size {
        self.size.unwrap_or(Size::ANY)
    }

    fn members_with(&self, other: &Self) -> Option<(Size, Size)> {
        self.members
            .zip(other.members)
            .map(|(ours, theirs)| (ours.0.either(theirs.0), ours.1.either(theirs.1)))
    }
}

impl Origin<'_> {
    fn size(self) -> Option<Size> {
        match self {
            Self::Declared(declared) => Some(Size::up_to(declared.0.max_size)),
            Self::Key => Some(Size::up_to(0)),
            Self::Computed | Self::Lost => None,
        }
    }
}

fn scalar_size(ty: &Ty) -> Option<Size> {
    use Kind::{Bool, Double, Duration, Int, Timestamp, Uint};
    match ty.inside_optional() {
        Some(inner) => scalar_size(inner),
        None => matches!(ty.kind()?, Bool | Int | Uint | Double | Duration | Timestamp).then_some(Size::exactly(1)),
    }
}

fn is_text(ty: &Ty) -> bool {
    matches!(ty.kind(), Some(Kind::String | Kind::Bytes))
}

fn costs(all: &[Facts]) -> u64 {
    total(all.iter().map(|facts| facts.cost))
}

struct Estimator<'t> {
    root: Option<&'t Type>,
    locals: Vec<Facts<'t>>,
}

impl<'t> Estimator<'t> {
    fn visit(&mut self, expr: &'t Expr) -> Facts<'t> {
        let mut facts = match &*expr.node {
            Node::Literal(value) => self.literal(value),
            Node::Local(slot) => self.locals[*slot],
            Node::Variable(_, declared) => {
                let declared = if let Form::Optional(inner) = &declared.0.form {
                    inner
                } else {
                    declared
                };
                Facts { cost: 1, origin: Origin::Declared(declared), ..Facts::default() }
            }
            Node::Name(_) | Node::Authorizer(_) => Facts::costing(1, None),
            Node::Defined(_) => Facts::costing(2, None),
            Node::Select(of, field, access) => self.select(of, field, *access),
            Node::Index(of, key, access) => self.index(of, key, *access),
            Node::Call(call) => self.call(call),
            Node::Logic(_, terms) => Facts::costing(costs(&self.all(terms)), None),
            Node::Choice(test, yes, no) => self.choice([test, yes, no]),
            Node::Loop(each) => self.each(each),
            aggregate => self.aggregate(aggregate),
        };
        facts.size = facts.size.or(facts.origin.size()).or(scalar_size(&expr.ty));
        facts
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'t Expr>) -> Vec<Facts<'t>> {
        let mut all = Vec::new();
        for expr in exprs {
            all.push(self.visit(expr));
        }
        all
    }

    fn step(&self, from: Origin<'t>, step: Step) -> Origin<'t> {
        let reached = match (from, step) {
            (Origin::Computed, _) => self.root,
            (Origin::Declared(map), Step::Key) if matches!(map.0.form, Form::Map(_)) => return Origin::Key,
            (Origin::Declared(container), Step::Element) => container.element(),
            // Upstream finds a reserved word's size only under its escaped spelling.
            (Origin::Declared(object), Step::Field(name)) if !is_reserved(name) => {
                object.field(name).map(|found| found.1)
            }
            _ => None,
        };
        reached.map_or(Origin::Lost, Origin::Declared)
    }

    fn literal(&self, value: &Val) -> Facts<'t> {
        let size = match value {
            Val::Type(_) => {
                return Facts { cost: 1, origin: self.step(Origin::Computed, Step::Element), ..Facts::default() };
            }
            Val::String(text) => text.chars().count(),
            Val::Bytes(bytes) => bytes.len(),
            _ => 1,
        };
        Facts::costing(0, Some(Size::exactly(size as u64)))
    }

    fn select(&mut self, of: &'t Expr, field: &str, access: Access) -> Facts<'t> {
        let from = self.visit(of);
        let (cost, origin) = match access {
            Access::Test => (0, Origin::Computed),
            Access::Optional => (1, Origin::Computed),
            Access::Plain => {
                let typed = matches!(of.ty, Ty::Object(_) | Ty::Holding(Kind::Map, _));
                (typed.into(), self.step(from.origin, Step::Field(field)))
            }
        };
        Facts { cost: from.cost.saturating_add(cost), origin, ..Facts::default() }
    }

    fn index(&mut self, of: &'t Expr, key: &'t Expr, access: Access) -> Facts<'t> {
        let from = self.visit(of);
        let key = self.visit(key);
        let mut facts = Facts::costing(total([from.cost, key.cost, 1]), None);
        if access == Access::Plain && of.ty.inside_optional().is_none() {
            facts.size = from.members.map(|members| members.1);
            facts.origin = self.step(from.origin, Step::Element);
        }
        facts
    }

    fn choice(&mut self, parts: [&'t Expr; 3]) -> Facts<'t> {
        let all = self.all(parts);
        let cost = all[0].cost.saturating_add(all[1].cost.max(all[2].cost));
        Facts {
            members: all[1].members_with(&all[2]),
            ..Facts::costing(cost, Some(Size::of_any(&all[1..])))
        }
    }

    fn aggregate(&mut self, node: &'t Node) -> Facts<'t> {
        let (base, keys, values) = match node {
            Node::List(items) => (NEW_LIST, Vec::new(), self.all(items.iter().map(|item| &item.value))),
            Node::Map(entries) => (
                NEW_MAP,
                self.all(entries.iter().map(|entry| &entry.0)),
                self.all(entries.iter().map(|entry| &entry.1.value)),
            ),
            Node::Object(_, fields) => {
                let values = self.all(fields.iter().map(|field| &field.1.value));
                return Facts::costing(costs(&values).saturating_add(NEW_OBJECT), None);
            }
            _ => return Facts::default(),
        };
        let key = if base == NEW_LIST { Size::exactly(1) } else { Size::of_any(&keys) };
        let facts =
            Facts::costing(total([base, costs(&keys), costs(&values)]), Some(Size::exactly(values.len() as u64)));
        Facts { members: Some((key, Size::of_any(&values))), ..facts }
    }

    fn each(&mut self, each: &'t Loop) -> Facts<'t> {
        let range = self.visit(&each.range);
        let outer = self.locals.len();
        self.declare(each, &range);
        let filter = each.filter.as_ref().map_or(0, |filter| self.visit(filter).cost);
        let body = self.visit(&each.body);
        self.locals.truncate(outer);
        Self::looped(each, &range, filter, &body)
    }

    fn declare(&mut self, each: &Loop, range: &Facts<'t>) {
        let list = each.range.ty.kind() == Some(Kind::List);
        let key = range.members.map(|members| members.0);
        let value = range.members.map(|members| members.1);
        let steps = match (each.kind, each.names.len(), list) {
            (Macro::OptMap | Macro::OptFlatMap, ..) => return self.locals.push(Facts::costing(1, None)),
            (Macro::Bind, ..) => return self.locals.push(Facts { cost: 1, ..*range }),
            (_, 1, true) => vec![(Step::Element, value)],
            (_, 1, false) => vec![(Step::Key, key)],
            (_, _, true) => vec![(Step::Position, key), (Step::Element, value)],
            (_, _, false) => vec![(Step::Key, key), (Step::Element, value)],
        };
        for (step, built) in steps {
            let origin = self.step(range.origin, step);
            self.locals.push(Facts { cost: 1, size: origin.size().or(built), origin, members: None });
        }
    }

    fn looped(each: &Loop, range: &Facts, filter: u64, body: &Facts) -> Facts<'t> {
        let count = range.size();
        let (once, per_item) = each.kind.overhead();
        let repeated = count.most.saturating_mul(total([per_item, filter, body.cost]));
        let cost = total([range.cost, once, repeated]);
        match each.kind {
            Macro::All | Macro::Exists | Macro::ExistsOne => Facts::costing(cost, None),
            Macro::Bind => {
                Facts { members: body.members, ..Facts::costing(total([range.cost, once, body.cost]), body.size) }
            }
            Macro::Map | Macro::MapEntries => Facts::costing(cost, Some(count)),
            Macro::List => {
                let members = Some((Size::exactly(1), Size::up_to(body.size().most)));
                Facts { members, ..Facts::costing(cost, Some(count)) }
            }
            Macro::SortBy => {
                let sort = sorting(count.most, is_text(&each.body.ty) || each.body.ty == Ty::Dyn);
                Facts::costing(cost.saturating_add(sort), Some(Size::up_to(count.most.saturating_mul(count.most))))
            }
            // The optional is evaluated twice upstream: once to test it, and once for its value.
            Macro::OptMap | Macro::OptFlatMap => {
                Facts::costing(total([range.cost, range.cost, once, body.cost]), Some(Size::ANY))
            }
        }
    }

    fn call(&mut self, call: &'t Call) -> Facts<'t> {
        let given = self.all(&call.arguments);
        let mut facts = Facts::default();
        for overload in &call.overloads {
            let (cost, size) = self.price(overload.price, call, &given);
            facts.cost = facts.cost.max(cost);
            facts.size = facts.size.into_iter().chain(size).reduce(Size::either);
            match overload.price {
                Price::Same => facts.members = given[0].members,
                Price::Append => facts.members = given[0].members_with(&given[1]),
                _ => {}
            }
        }
        Facts { cost: facts.cost.saturating_add(costs(&given)), ..facts }
    }

    /// The cost of the call alone, and the size of its result.
    fn price(&self, price: Price, call: &Call, given: &[Facts<'t>]) -> (u64, Option<Size>) {
        let size = |place: usize| given.get(place).map_or(Size::up_to(0), Facts::size);
        let first = size(0).most;
        let second = size(1).most;
        let ty = |place: usize| &call.arguments[place].ty;
        let constant = |place: usize| Some(call.arguments.get(place)?.literal()?.int().ok()?.max(0).unsigned_abs());
        let up_to = |most| Some(Size::up_to(most));
        let list_of = |items, factor| (building(items, factor), up_to(items));
        let sum = Size { least: size(0).least.saturating_add(size(1).least), most: first.saturating_add(second) };
        let parsing = || {
            if ty(1).kind().is_none_or(|kind| kind == Kind::String) {
                scan(second)
            } else {
                0
            }
        };
        let item = || match given[0].origin {
            Origin::Computed => u64::MAX,
            origin => self.step(origin, Step::Element).size().unwrap_or(Size::ANY).most,
        };
        match price {
            Price::One | Price::Fallback => (1, None),
            Price::Same => (1, given[0].size),
            Price::Equal if call.name == "_==_" && ty(0) == ty(1) => match ty(0).kind() {
                Some(Kind::Ip | Kind::Cidr | Kind::Quantity | Kind::Semver) => (1, None),
                Some(Kind::Format) => (scan(64), None),
                Some(Kind::Url) => (scan(given[1].size.map_or(1, |size| size.most)), None),
                _ => (scan(first.min(second)), None),
            },
            Price::Equal | Price::Order => (scan(first.min(second)), None),
            Price::Concatenate => (scan(sum.most), Some(sum)),
            Price::Append => (1, Some(sum)),
            Price::Member => (second, None),
            Price::Affix => (scan(second), None),
            Price::Contains => (scan(first).saturating_mul(scan(second)), None),
            Price::Match if !call.method => (1, None),
            Price::Match => (matching(first, second), None),
            Price::Find => (matching(first, second), up_to(first)),
            Price::Scan => (scan(first), None),
            Price::ScanTwice => (scaled(first, 0.2), None),
            Price::Copy | Price::Decode => (scan(first), Some(size(0))),
            Price::Encode => (scan(first), up_to(first.saturating_mul(4))),
            Price::Quote => (scan(first), up_to(total([first, first, 2]))),
            Price::Replace => (scaled(first, 0.2), up_to(replaced(first, size(1).least, size(2).most))),
            Price::Split => {
                // Upstream reads a negative limit as a huge one.
                let limit = call.arguments.get(2).and_then(|limit| limit.literal()?.int().ok());
                (scaled(first, 0.2), up_to(limit.map_or(first, i64::cast_unsigned)))
            }
            Price::Join => {
                let items = if ty(0).parts().is_empty() {
                    0
                } else {
                    first.saturating_mul(item())
                };
                let length = items.saturating_add(second.saturating_mul(first.saturating_sub(1)));
                (scan(length), up_to(length))
            }
            Price::Walk => match ty(0).parts().first() {
                Some(items) if is_text(items) => (first.saturating_mul(scan(item()).saturating_add(1)), None),
                Some(_) => (first, None),
                None => (scan(first), None),
            },
            Price::Pairs(times) => (first.saturating_mul(second).saturating_mul(times).saturating_add(1), None),
            Price::Slice => list_of(constant(2).unwrap_or(first).wrapping_sub(constant(1).unwrap_or(0)), 1.0),
            Price::Range => list_of(constant(0).unwrap_or(u64::MAX), 1.0),
            Price::Reverse => list_of(first, 1.0),
            Price::Flatten => list_of(first, if given.len() == 1 { 1 } else { constant(1).unwrap_or(u64::MAX) } as f64),
            Price::Distinct => list_of(first.saturating_mul(first), 2.0),
            Price::Sort => {
                let text = ty(0).parts().first().is_none_or(|items| is_text(items) || *items == Ty::Dyn);
                (sorting(first, text), up_to(first.saturating_mul(first)))
            }
            Price::HoldsIp => (4 + parsing(), None),
            Price::HoldsCidr => (7 + parsing(), None),
            Price::Validate => (scan(second).saturating_mul(32), None),
            Price::Selector => (selecting(second), None),
            Price::Authorize => (AUTHORIZATION, None),
        }
    }
}

/// The longest that a text can get when each `old` bytes become `new` bytes.
fn replaced(text: u64, old: u64, new: u64) -> u64 {
    match old {
        0 => text.saturating_add(1).saturating_mul(new).saturating_add(text),
        _ if new <= old => text,
        _ => text.div_ceil(old).saturating_mul(new),
    }
}

impl Macro {
    /// What the macro itself costs: once, and for each item.
    pub fn overhead(self) -> (u64, u64) {
        match self {
            Self::All => (1, 3),
            Self::Exists => (1, 4),
            Self::ExistsOne => (2, 2),
            Self::List => (NEW_LIST + 1, NEW_LIST + 2),
            Self::Map => (NEW_MAP + 1, 3),
            Self::MapEntries => (NEW_MAP + 1, 2),
            Self::SortBy => (2 * NEW_LIST + 3, NEW_LIST + 2),
            Self::Bind => (NEW_LIST, 0),
            Self::OptMap => (NEW_LIST + 3, 0),
            Self::OptFlatMap => (NEW_LIST + 2, 0),
        }
    }
}
