//! Quantities such as `500m`, `2Gi` and `1e3`: exact to a billionth, and written back in the style they came in.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Neg, Sub};

use serde_json::Value;

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const FINEST: i32 = -9;
/// Significant digits that are kept. Any further ones round up.
const MAX_DIGITS: usize = 36;
const MAX_EXPONENT: i32 = 1_000_000;

/// `digits × 10^exponent`. Quantities are equal by value, whatever their style.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    /// Never ends with a zero, unless it is zero.
    digits: i128,
    exponent: i32,
    style: Style,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Style {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// A quantity's text, cut up. `power` is of 1024 in the binary style, and of 10 otherwise.
struct Parts<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    style: Style,
    power: i32,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits);
        let place = |suffixes: &[&str]| suffixes.iter().zip(0..).find(|each| *each.0 == suffix).map(|each| each.1);
        let (style, power): (_, i32) = match (place(&DECIMAL_SUFFIXES), place(&BINARY_SUFFIXES)) {
            (Some(index), _) => (Style::Decimal, FINEST + 3 * index),
            (_, Some(index)) => (Style::Binary, index),
            _ => (Style::Exponent, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
        };
        let fits = !text.is_empty() && text.len() < 1000 && (-MAX_EXPONENT..=MAX_EXPONENT).contains(&power);
        fits.then(|| Self {
            negative: text.starts_with('-'),
            whole: whole.trim_start_matches('0'),
            fraction,
            style,
            power,
        })
    }

    /// Upstream leaves a short text as it is unless it sees a better unit, so `+1` and `1.500` stay.
    fn stays(&self) -> bool {
        let digits = [self.whole, self.fraction].concat();
        if self.style == Style::Binary {
            let short = self.fraction.is_empty() && digits.len() as i32 + 3 * self.power <= 14;
            return short && digits.parse::<u64>().is_ok_and(|number| number % 8 != 0);
        }
        let exponent = self.power - self.fraction.len() as i32;
        !self.whole.is_empty()
            && digits.len() <= 18
            && exponent >= FINEST
            && exponent % 3 == 0
            && !digits.ends_with("000")
    }
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let Parts { negative, whole, fraction, style, power } = Parts::of(text)?;
        let all = [whole, fraction].concat();
        let all = all.trim_start_matches('0');
        // A binary unit multiplies by up to 19 more digits.
        let (kept, dropped) = all.split_at(all.len().min(if style == Style::Binary { 19 } else { MAX_DIGITS }));
        let digits = kept.parse().unwrap_or(0) + i128::from(dropped.bytes().any(|digit| digit != b'0'));
        let exponent = dropped.len() as i32 - fraction.len() as i32;
        let size = match style {
            Style::Binary => Self::new(digits << (10 * power), exponent, style).min(Self { style, ..i64::MAX.into() }),
            _ => Self::new(digits, exponent + power, style),
        };
        Some(if negative { -size } else { size })
    }

    /// The spelling that is stored, if `text` is a quantity.
    pub(crate) fn canonical(text: &str) -> Option<String> {
        Some(if Parts::of(text)?.stays() {
            text.to_owned()
        } else {
            Self::parse(text)?.to_string()
        })
    }

    /// The quantity in a field of a conforming object. An absent one is zero.
    pub fn of(field: &Value) -> Self {
        field.as_str().and_then(Self::parse).unwrap_or_default()
    }

    fn new(mut digits: i128, mut exponent: i32, style: Style) -> Self {
        if exponent < FINEST {
            (digits, exponent) = (shifted(digits, exponent - FINEST), FINEST);
        }
        while digits != 0 && digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        Self { digits, exponent: if digits == 0 { 0 } else { exponent }, style }
    }

    /// Kubernetes' words for a text that [`Self::parse`] refuses.
    pub fn parse_error_message(text: &str) -> &'static str {
        let suffix = without_sign(text).trim_start_matches(|each: char| each.is_ascii_digit() || each == '.');
        let exponent = without_sign(suffix.trim_start_matches(|each| "eEinumkKMGTP".contains(each)));
        if !suffix.is_empty() && !suffix.starts_with(['+', '-']) && exponent.bytes().all(|byte| byte.is_ascii_digit()) {
            "unable to parse quantity's suffix"
        } else {
            "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'"
        }
    }

    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    pub fn is_negative(self) -> bool {
        self.digits < 0
    }

    pub fn is_whole(self) -> bool {
        self.exponent >= 0
    }

    /// In units, rounded away from zero, and saturating.
    pub fn units(self) -> i64 {
        self.scaled(0)
    }

    /// In thousandths, rounded away from zero, and saturating.
    pub fn thousandths(self) -> i64 {
        self.scaled(3)
    }

    /// Rounded away from zero to a thousandth, as resource lists are.
    #[must_use]
    pub fn rounded_to_thousandths(self) -> Self {
        if self.exponent >= -3 {
            self
        } else {
            Self::new(shifted(self.digits, self.exponent + 3), -3, self.style)
        }
    }

    #[must_use]
    pub fn times(self, factor: i64) -> Self {
        Self::new(self.digits.saturating_mul(factor.into()), self.exponent, self.style)
    }

    pub fn approximate(self) -> f64 {
        self.digits as f64 * 10_f64.powi(self.exponent)
    }

    fn scaled(self, places: i32) -> i64 {
        shifted(self.digits, self.exponent + places).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Both numbers' digits at one exponent, and that exponent.
    fn aligned(self, other: Self) -> (i128, i128, i32) {
        let exponent = self.exponent.min(other.exponent);
        (
            shifted(self.digits, self.exponent - exponent),
            shifted(other.digits, other.exponent - exponent),
            exponent,
        )
    }
}

/// `digits × 10^places`, rounded away from zero, and saturating.
fn shifted(digits: i128, places: i32) -> i128 {
    let factor = 10_i128.saturating_pow(places.unsigned_abs());
    if places >= 0 {
        digits.saturating_mul(factor).max(-i128::MAX)
    } else {
        digits / factor + (digits % factor).signum()
    }
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self::new(units.into(), 0, Style::Decimal)
    }
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        quantity.to_string().into()
    }
}

impl Add for Quantity {
    type Output = Self;

    /// The sum has the style of the first term that is not zero.
    fn add(self, other: Self) -> Self {
        if self.is_zero() {
            return other;
        } else if other.is_zero() {
            return self;
        }
        let (left, right, exponent) = self.aligned(other);
        Self::new(left.saturating_add(right).max(-i128::MAX), exponent, self.style)
    }
}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { digits: self.digits.saturating_neg(), ..self }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let (left, right, _) = self.aligned(*other);
        left.cmp(&right)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = shifted(self.digits, self.exponent);
        if self.style == Style::Binary && self.is_whole() && units.unsigned_abs() >= 1024 {
            let power = (units.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            return write!(formatter, "{}{}", units >> (10 * power), BINARY_SUFFIXES[power]);
        }
        let zeros = self.exponent.rem_euclid(3);
        write!(formatter, "{}{}", self.digits, &"00"[..zeros as usize])?;
        let exponent = self.exponent - zeros;
        match DECIMAL_SUFFIXES.get((exponent - FINEST) as usize / 3) {
            Some(suffix) if self.style != Style::Exponent || exponent == 0 => formatter.write_str(suffix),
            _ => write!(formatter, "e{exponent}"),
        }
    }
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_quantity_has_one_stored_spelling() {
        let pairs = "0.5=500m 1000m=1 1.5Gi=1536Mi 1024Mi=1Gi 0.5Ki=512 1000=1k 100=100 1e4=10e3 1E3=1E3 0.0=0 \
            0.0000000001=1n -1.5=-1500m 1.500=1.500 9000Ei=9223372036854775807 1e100=10e99 0.1Mi=104857600m";
        for (given, stored) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(Quantity::canonical(given).as_deref(), Some(stored), "{given}");
        }
        for broken in ["", "1K", "1 Gi", "1e", "1.2.3", "1e9999999999", "abc"] {
            assert_eq!(Quantity::canonical(broken), None, "{broken}");
        }
    }

    #[test]
    fn arithmetic_is_exact_across_styles() {
        let of = |text| Quantity::parse(text).unwrap();
        assert_eq!((of("1Gi") + of("512Mi")).to_string(), "1536Mi");
        assert_eq!((of("1") - of("1m")).to_string(), "999m");
        assert!(of("1Ki") == of("1024") && of("1e100") > of("1n") && of("-1e100") < of("0"));
        assert_eq!((of("1100u").thousandths(), of("-1100u").units(), of("1e100").units()), (2, -1, i64::MAX));
    }
}
