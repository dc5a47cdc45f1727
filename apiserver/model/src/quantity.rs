//! Quantities such as `500m`, `2Gi` and `1e3`, like apimachinery's `resource.Quantity`.
//!
//! A quantity is exact to a billionth. Anything finer is rounded away from zero, and arithmetic saturates. A quantity
//! remembers the format that it was written in, and is printed in the same format.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Neg, Sub};

use serde_json::Value;

/// The suffixes for 10^-9, 10^-6 and so on, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The suffixes for 1024^0, 1024^1 and so on.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The exponent of the smallest unit, a billionth.
const MIN_EXPONENT: i32 = -9;
/// The largest exponent, of either sign, that a text may have.
const MAX_WRITTEN_EXPONENT: i32 = 1_000_000;
const MAX_TEXT_BYTES: usize = 999;
/// How many significant digits of a text are kept. Any further digits round the number up.
const MAX_DIGITS: usize = 36;
/// The same with a binary suffix, which multiplies the digits by up to 2^60. The product must fit an `i128`.
const MAX_BINARY_DIGITS: usize = 19;

/// The number `digits × 10^exponent`. Quantities compare by value, whatever their formats.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    /// Never a multiple of ten, unless it is zero.
    digits: i128,
    /// At least [`MIN_EXPONENT`], and zero if `digits` is zero.
    exponent: i32,
    format: Format,
}

/// How a quantity is written. The names are apimachinery's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Format {
    /// Such as `12M`.
    #[default]
    DecimalSi,
    /// Such as `12Mi`.
    BinarySi,
    /// Such as `12e6`.
    DecimalExponent,
}

impl Quantity {
    /// Reads a quantity. [`Self::parse_error_message`] explains a text that is refused.
    pub fn parse(text: &str) -> Option<Self> {
        let Parts { negative, whole, fraction, format, power } = Parts::split(text)?;

        let all_digits = [whole, fraction].concat();
        let significant = all_digits.trim_start_matches('0');
        let max_digits = if format == Format::BinarySi {
            MAX_BINARY_DIGITS
        } else {
            MAX_DIGITS
        };
        let (kept, dropped) = significant.split_at(significant.len().min(max_digits));
        let rounds_up = dropped.bytes().any(|digit| digit != b'0');
        let digits = kept.parse().unwrap_or(0) + i128::from(rounds_up);
        let exponent = dropped.len() as i32 - fraction.len() as i32;

        let magnitude = if format == Format::BinarySi {
            // Upstream caps a binary quantity at the largest 64-bit integer.
            let cap = Self { format, ..Self::from(i64::MAX) };
            Self::new(digits << (10 * power), exponent, format).min(cap)
        } else {
            Self::new(digits, exponent + power, format)
        };
        Some(if negative { -magnitude } else { magnitude })
    }

    /// Upstream's message for a text that [`Self::parse`] refuses.
    pub fn parse_error_message(text: &str) -> &'static str {
        let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
        let suffix = without_sign(text).trim_start_matches(is_numeric);
        let exponent = without_sign(suffix.trim_start_matches(|letter| "eEinumkKMGTP".contains(letter)));
        let looks_like_suffix =
            !suffix.is_empty() && !suffix.starts_with(['+', '-']) && exponent.bytes().all(|byte| byte.is_ascii_digit());
        if looks_like_suffix {
            "unable to parse quantity's suffix"
        } else {
            "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'"
        }
    }

    /// The spelling in which `text` is stored, or `None` if it is not a quantity.
    pub(crate) fn canonical(text: &str) -> Option<String> {
        if Parts::split(text)?.is_stored_verbatim() {
            return Some(text.to_owned());
        }
        Some(Self::parse(text)?.to_string())
    }

    /// The quantity in a field of a coerced object. An absent field is zero.
    pub fn of(field: &Value) -> Self {
        field.as_str().and_then(Self::parse).unwrap_or_default()
    }

    /// Whether the quantity equals zero.
    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    /// Whether the quantity is below zero.
    pub fn is_negative(self) -> bool {
        self.digits < 0
    }

    /// Whether the quantity is an integer.
    pub fn is_whole(self) -> bool {
        self.exponent >= 0
    }

    /// The value as an integer, like Go's `Value()`. It rounds away from zero, and saturates.
    pub fn units(self) -> i64 {
        self.scaled(0)
    }

    /// The value in thousandths, like Go's `MilliValue()`. It rounds away from zero, and saturates.
    pub fn thousandths(self) -> i64 {
        self.scaled(3)
    }

    /// Rounds away from zero to a thousandth, as defaulting does to resource lists.
    #[must_use]
    pub fn rounded_to_thousandths(self) -> Self {
        if self.exponent >= -3 {
            return self;
        }
        Self::new(shift_decimal(self.digits, self.exponent + 3), -3, self.format)
    }

    /// Multiplies by an integer, and keeps the format.
    #[must_use]
    pub fn times(self, factor: i64) -> Self {
        Self::new(self.digits.saturating_mul(factor.into()), self.exponent, self.format)
    }

    /// The value as a float, which may lose precision or be infinite.
    pub fn approximate(self) -> f64 {
        self.digits as f64 * 10_f64.powi(self.exponent)
    }

    /// Establishes the invariants of the fields.
    fn new(mut digits: i128, mut exponent: i32, format: Format) -> Self {
        if exponent < MIN_EXPONENT {
            digits = shift_decimal(digits, exponent - MIN_EXPONENT);
            exponent = MIN_EXPONENT;
        }
        if digits == 0 {
            return Self { digits, exponent: 0, format };
        }
        while digits % 10 == 0 {
            digits /= 10;
            exponent += 1;
        }
        Self { digits, exponent, format }
    }

    /// The value times `10^places`, as a saturated integer.
    fn scaled(self, places: i32) -> i64 {
        self.digits_at(-places).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The value in units of `10^exponent`.
    fn digits_at(self, exponent: i32) -> i128 {
        shift_decimal(self.digits, self.exponent - exponent)
    }
}

/// The pieces of a quantity's text.
struct Parts<'a> {
    negative: bool,
    /// The digits before the point, without leading zeros.
    whole: &'a str,
    /// The digits after the point.
    fraction: &'a str,
    format: Format,
    /// What the suffix stands for: a power of 1024 in the binary format, and a power of 10 otherwise.
    power: i32,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str) -> Option<Self> {
        if text.is_empty() || text.len() > MAX_TEXT_BYTES {
            return None;
        }
        let (whole, rest) = split_digits(without_sign(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let (format, power) = parse_suffix(suffix)?;
        Some(Self {
            negative: text.starts_with('-'),
            whole: whole.trim_start_matches('0'),
            fraction,
            format,
            power,
        })
    }

    /// Whether upstream keeps the text as the client wrote it. It does so for a number that is short enough for its
    /// 64-bit fast path, unless it can see that another suffix fits better. So `+1` and `1.500` stay as they are.
    fn is_stored_verbatim(&self) -> bool {
        let digits = [self.whole, self.fraction].concat();
        if self.format == Format::BinarySi {
            // Each power of 1024 adds about three decimal digits.
            let is_short = self.fraction.is_empty() && digits.len() as i32 + 3 * self.power <= 14;
            return is_short && digits.parse::<u64>().is_ok_and(|number| number % 8 != 0);
        }
        let exponent = self.power - self.fraction.len() as i32;
        let is_short = digits.len() <= 18 && exponent >= MIN_EXPONENT;
        let has_best_suffix = !self.whole.is_empty() && exponent % 3 == 0 && !digits.ends_with("000");
        is_short && has_best_suffix
    }
}

/// The format that a suffix belongs to, and the power that it stands for.
fn parse_suffix(suffix: &str) -> Option<(Format, i32)> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Format::DecimalSi, MIN_EXPONENT + 3 * index as i32));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Format::BinarySi, index as i32));
    }
    let exponent = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    (-MAX_WRITTEN_EXPONENT..=MAX_WRITTEN_EXPONENT)
        .contains(&exponent)
        .then_some((Format::DecimalExponent, exponent))
}

/// Splits a text after its leading digits.
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// Computes `digits × 10^places`. It rounds away from zero, and saturates at `±i128::MAX`.
fn shift_decimal(digits: i128, places: i32) -> i128 {
    let factor = 10_i128.saturating_pow(places.unsigned_abs());
    if places >= 0 {
        digits.saturating_mul(factor).max(-i128::MAX)
    } else {
        digits / factor + (digits % factor).signum()
    }
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self::new(units.into(), 0, Format::DecimalSi)
    }
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        quantity.to_string().into()
    }
}

impl Add for Quantity {
    type Output = Self;

    /// The sum has the format of the first term that is not zero.
    fn add(self, other: Self) -> Self {
        if self.is_zero() {
            return other;
        }
        if other.is_zero() {
            return self;
        }
        let exponent = self.exponent.min(other.exponent);
        let sum = self.digits_at(exponent).saturating_add(other.digits_at(exponent));
        Self::new(sum.max(-i128::MAX), exponent, self.format)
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
        let exponent = self.exponent.min(other.exponent);
        self.digits_at(exponent).cmp(&other.digits_at(exponent))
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
    /// Writes an integer with the largest suffix that loses nothing. A binary quantity that has a fraction, or is less
    /// than 1024, is written with a decimal suffix.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = self.digits_at(0);
        if self.format == Format::BinarySi && self.is_whole() && units.unsigned_abs() >= 1024 {
            let power = (units.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            return write!(formatter, "{}{}", units >> (10 * power), BINARY_SUFFIXES[power]);
        }

        // The written exponent is a multiple of three, so up to two zeros move into the digits.
        let zeros = self.exponent.rem_euclid(3);
        let exponent = self.exponent - zeros;
        write!(formatter, "{}{}", self.digits, &"00"[..zeros as usize])?;
        match DECIMAL_SUFFIXES.get((exponent - MIN_EXPONENT) as usize / 3) {
            Some(suffix) if self.format != Format::DecimalExponent || exponent == 0 => formatter.write_str(suffix),
            _ => write!(formatter, "e{exponent}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_quantity_has_one_stored_spelling() {
        for (given, stored) in [
            ("0.5", "500m"),
            ("1000m", "1"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("1000", "1k"),
            ("100", "100"),
            ("1e4", "10e3"),
            ("1E3", "1E3"),
            ("0.0", "0"),
            ("0.0000000001", "1n"),
            ("-1.5", "-1500m"),
            ("1.500", "1.500"),
            ("9000Ei", "9223372036854775807"),
            ("1e100", "10e99"),
            ("0.1Mi", "104857600m"),
        ] {
            assert_eq!(Quantity::canonical(given).as_deref(), Some(stored), "{given}");
        }
        for broken in ["", "1K", "1 Gi", "1e", "1.2.3", "1e9999999999", "abc"] {
            assert_eq!(Quantity::canonical(broken), None, "{broken}");
        }
    }

    #[test]
    fn arithmetic_is_exact_across_formats() {
        let quantity = |text| Quantity::parse(text).unwrap();
        assert_eq!((quantity("1Gi") + quantity("512Mi")).to_string(), "1536Mi");
        assert_eq!((quantity("1") - quantity("1m")).to_string(), "999m");
        assert_eq!(quantity("1Ki"), quantity("1024"));
        assert!(quantity("1e100") > quantity("1n"));
        assert!(quantity("-1e100") < quantity("0"));
        assert_eq!(quantity("1100u").thousandths(), 2);
        assert_eq!(quantity("-1100u").units(), -1);
        assert_eq!(quantity("1e100").units(), i64::MAX);
    }
}
