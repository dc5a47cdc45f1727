//! Estimates the cost of a call, and the size of its result, by the [`CostRule`] of each overload that it may take.

use super::estimate::{Estimate, Estimator, Origin, Size, Step, is_text, may_be_text, total_cost};
use super::{
    AUTHORIZATION_CHECK, CostRule, double_scan_cost, new_list_cost, regex_cost, saturating_sum, scan_cost,
    selector_cost, sort_cost,
};
use crate::check::{Kind, Ty};
use crate::syntax::Call;

/// The size that upstream assumes for the name of a format.
const MAX_FORMAT_NAME_SIZE: u64 = 64;
/// What upstream assumes that a named format costs for each unit of scanning the text.
const FORMAT_PATTERN_COST: u64 = 32;

impl<'t> Estimator<'t> {
    /// Takes the worst case among the call's overloads, and adds the cost of the arguments.
    pub(super) fn estimate_call(&mut self, call: &'t Call) -> Estimate<'t> {
        let arguments = self.estimate_each(&call.arguments);
        let site = CallSite { estimator: self, call, arguments: &arguments };

        let mut worst = Estimate::default();
        for overload in &call.overloads {
            let Estimate { cost, size, .. } = site.estimate(overload.cost_rule);
            worst.cost = worst.cost.max(cost);
            worst.size = worst.size.into_iter().chain(size).reduce(Size::union);
            match overload.cost_rule {
                CostRule::Identity => worst.entry_sizes = arguments[0].entry_sizes,
                CostRule::Append => worst.entry_sizes = arguments[0].entry_sizes_with(&arguments[1]),
                _ => {}
            }
        }
        Estimate { cost: worst.cost.saturating_add(total_cost(&arguments)), ..worst }
    }
}

/// A call with the estimates for its arguments. A method's receiver is the argument at index zero.
struct CallSite<'c, 't> {
    estimator: &'c Estimator<'t>,
    call: &'c Call,
    arguments: &'c [Estimate<'t>],
}

impl CallSite<'_, '_> {
    /// The cost of the call alone, and the size of its result.
    fn estimate(&self, rule: CostRule) -> Estimate<'static> {
        let first = self.size(0).max;
        let second = self.size(1).max;
        match rule {
            CostRule::Constant | CostRule::Fallback => Estimate::of_cost(1),
            CostRule::Identity => Estimate { size: self.arguments[0].size, ..Estimate::of_cost(1) },

            CostRule::Equal => Estimate::of_cost(self.equality_cost()),
            CostRule::Compare => Estimate::of_cost(scan_cost(first.min(second))),
            CostRule::Concatenate => Estimate::sized(scan_cost(self.combined_size().max), self.combined_size()),
            CostRule::Append => Estimate::sized(1, self.combined_size()),
            CostRule::InList => Estimate::of_cost(second),

            CostRule::PrefixOrSuffix => Estimate::of_cost(scan_cost(second)),
            CostRule::Contains => Estimate::of_cost(scan_cost(first).saturating_mul(scan_cost(second))),
            // Upstream has a formula only for the method `matches`, and not for the function.
            CostRule::RegexMatch if !self.call.is_method => Estimate::of_cost(1),
            CostRule::RegexMatch => Estimate::of_cost(regex_cost(first, second)),
            CostRule::RegexFind => Estimate::sized(regex_cost(first, second), Size::up_to(first)),
            CostRule::Scan => Estimate::of_cost(scan_cost(first)),
            CostRule::ScanTwice => Estimate::of_cost(double_scan_cost(first)),
            CostRule::ScanAndCopy | CostRule::BytesToString => Estimate::sized(scan_cost(first), self.size(0)),
            // A character takes up to four bytes.
            CostRule::StringToBytes => Estimate::sized(scan_cost(first), Size::up_to(first.saturating_mul(4))),
            // Each character may gain a backslash, and the whole gains two quotes.
            CostRule::Quote => Estimate::sized(scan_cost(first), Size::up_to(saturating_sum([first, first, 2]))),
            CostRule::Replace => Estimate::sized(double_scan_cost(first), Size::up_to(self.max_size_after_replace())),
            CostRule::Split => {
                // Upstream reads a negative limit as a huge one.
                let max_pieces = self.literal_int(2).map_or(first, i64::cast_unsigned);
                Estimate::sized(double_scan_cost(first), Size::up_to(max_pieces))
            }
            CostRule::Join => {
                let size = self.max_size_after_join();
                Estimate::sized(scan_cost(size), Size::up_to(size))
            }

            CostRule::Traverse => Estimate::of_cost(self.traversal_cost()),
            CostRule::AllPairs { passes } => {
                Estimate::of_cost(first.saturating_mul(second).saturating_mul(passes).saturating_add(1))
            }
            CostRule::Slice => {
                let start = self.literal_count(1).unwrap_or(0);
                let end = self.literal_count(2).unwrap_or(first);
                new_list(end.wrapping_sub(start), 1.0)
            }
            CostRule::Range => new_list(self.literal_count(0).unwrap_or(u64::MAX), 1.0),
            CostRule::Reverse => new_list(first, 1.0),
            CostRule::Flatten => {
                let levels = if self.arguments.len() == 1 {
                    1
                } else {
                    self.literal_count(1).unwrap_or(u64::MAX)
                };
                new_list(first, levels as f64)
            }
            CostRule::Distinct => new_list(first.saturating_mul(first), 2.0),
            CostRule::Sort => {
                let items_are_text = self.item_type().is_none_or(may_be_text);
                Estimate::sized(sort_cost(first, items_are_text), Size::up_to(first.saturating_mul(first)))
            }

            // The constants are what upstream's formulas give for the 16 bytes of an IPv6 address.
            CostRule::ContainsIp => Estimate::of_cost(4 + self.parsing_cost()),
            CostRule::ContainsCidr => Estimate::of_cost(7 + self.parsing_cost()),
            CostRule::ValidateFormat => Estimate::of_cost(scan_cost(second).saturating_mul(FORMAT_PATTERN_COST)),
            CostRule::Selector => Estimate::of_cost(selector_cost(second)),
            CostRule::Authorize => Estimate::of_cost(AUTHORIZATION_CHECK),
        }
    }

    fn equality_cost(&self) -> u64 {
        // Upstream has special costs for `==` on its own types, but not for `!=`.
        if self.call.name == "_==_" && self.ty(0) == self.ty(1) {
            match self.ty(0).kind() {
                Some(Kind::Ip | Kind::Cidr | Kind::Quantity | Kind::Semver) => return 1,
                Some(Kind::Format) => return scan_cost(MAX_FORMAT_NAME_SIZE),
                Some(Kind::Url) => return scan_cost(self.arguments[1].size.map_or(1, |size| size.max)),
                _ => {}
            }
        }
        scan_cost(self.size(0).max.min(self.size(1).max))
    }

    fn traversal_cost(&self) -> u64 {
        let size = self.size(0).max;
        match self.item_type() {
            Some(item) if is_text(item) => size.saturating_mul(scan_cost(self.max_item_size()).saturating_add(1)),
            Some(_) => size,
            None => scan_cost(size),
        }
    }

    /// The cost of parsing the second argument, if it may be a string.
    fn parsing_cost(&self) -> u64 {
        let may_be_string = self.ty(1).kind().is_none_or(|kind| kind == Kind::String);
        if may_be_string { scan_cost(self.size(1).max) } else { 0 }
    }

    /// The size of `text.replace(old, new)` when the shortest `old` is replaced by the longest `new` everywhere.
    fn max_size_after_replace(&self) -> u64 {
        let text = self.size(0).max;
        let old = self.size(1).min;
        let new = self.size(2).max;
        if old == 0 {
            // An empty string is found before each character and at the end.
            text.saturating_add(1).saturating_mul(new).saturating_add(text)
        } else if new <= old {
            text
        } else {
            text.div_ceil(old).saturating_mul(new)
        }
    }

    fn max_size_after_join(&self) -> u64 {
        let item_count = self.size(0).max;
        let items = if self.item_type().is_some() {
            item_count.saturating_mul(self.max_item_size())
        } else {
            0
        };
        let separators = self.size(1).max.saturating_mul(item_count.saturating_sub(1));
        items.saturating_add(separators)
    }

    /// The sizes of the first two arguments, added up.
    fn combined_size(&self) -> Size {
        let first = self.size(0);
        let second = self.size(1);
        Size { min: first.min.saturating_add(second.min), max: first.max.saturating_add(second.max) }
    }

    /// The type of the first argument's items, if that argument is known to be a list.
    fn item_type(&self) -> Option<&Ty> {
        self.ty(0).parameters().first()
    }

    /// The size of the first argument's largest item.
    fn max_item_size(&self) -> u64 {
        match self.arguments[0].origin {
            Origin::Computed => u64::MAX,
            origin => self.estimator.follow(origin, Step::Element).size().unwrap_or(Size::ANY).max,
        }
    }

    /// The size of an argument. An argument that the call does not have is empty.
    fn size(&self, index: usize) -> Size {
        self.arguments.get(index).map_or(Size::up_to(0), Estimate::size_or_any)
    }

    fn ty(&self, index: usize) -> &Ty {
        &self.call.arguments[index].ty
    }

    fn literal_int(&self, index: usize) -> Option<i64> {
        self.call.arguments.get(index)?.as_literal()?.as_int().ok()
    }

    /// Like [`Self::literal_int`], with zero in place of a negative number.
    fn literal_count(&self, index: usize) -> Option<u64> {
        self.literal_int(index).map(|number| number.max(0).unsigned_abs())
    }
}

/// The estimate for a call that makes a list. Upstream takes the number of steps for the size of the result.
fn new_list(steps: u64, step_cost: f64) -> Estimate<'static> {
    Estimate::sized(new_list_cost(steps, step_cost), Size::up_to(steps))
}
