//! Types as the checker sees them, and the solving of those that it does not know yet.

use std::fmt;
use std::sync::Arc;

use crate::types::{Form, Type};

/// Parts that a type may have. Macros can double a type at each step, so a larger one is checked as `dyn`.
const MAX_PARTS: usize = 200;

/// A value's outermost type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    Type,
    List,
    Map,
    Optional,
    Quantity,
    Semver,
    Url,
    Ip,
    Cidr,
    Format,
    Authorizer,
    PathCheck,
    GroupCheck,
    ResourceCheck,
    Decision,
}

/// Each kind, with its name in signatures and in expressions.
const KINDS: [(Kind, &str, &str); 24] = [
    (Kind::Null, "null", "null_type"),
    (Kind::Bool, "bool", "bool"),
    (Kind::Int, "int", "int"),
    (Kind::Uint, "uint", "uint"),
    (Kind::Double, "double", "double"),
    (Kind::String, "string", "string"),
    (Kind::Bytes, "bytes", "bytes"),
    (Kind::Duration, "duration", "google.protobuf.Duration"),
    (Kind::Timestamp, "timestamp", "google.protobuf.Timestamp"),
    (Kind::Type, "type", "type"),
    (Kind::List, "list", "list"),
    (Kind::Map, "map", "map"),
    (Kind::Optional, "optional", "optional_type"),
    (Kind::Quantity, "quantity", "kubernetes.Quantity"),
    (Kind::Semver, "semver", "kubernetes.Semver"),
    (Kind::Url, "url", "kubernetes.URL"),
    (Kind::Ip, "ip", "net.IP"),
    (Kind::Cidr, "cidr", "net.CIDR"),
    (Kind::Format, "format", "kubernetes.NamedFormat"),
    (Kind::Authorizer, "authorizer", "kubernetes.authorization.Authorizer"),
    (Kind::PathCheck, "path", "kubernetes.authorization.PathCheck"),
    (Kind::GroupCheck, "group", "kubernetes.authorization.GroupCheck"),
    (Kind::ResourceCheck, "resource", "kubernetes.authorization.ResourceCheck"),
    (Kind::Decision, "decision", "kubernetes.authorization.Decision"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].2
    }

    pub fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|each| each.2 == name).map(|each| each.0)
    }

    pub fn in_signature(word: &str) -> Option<Self> {
        KINDS.iter().find(|each| each.1 == word).map(|each| each.0)
    }

    pub fn of(self, parts: impl Into<Arc<[Ty]>>) -> Ty {
        Ty::Holding(self, parts.into())
    }

    pub fn is_ordered(self) -> bool {
        (Self::Bool as u8..=Self::Timestamp as u8).contains(&(self as u8))
    }
}

#[derive(Clone, Debug)]
pub enum Ty {
    Dyn,
    /// A place in [`Solver`], or a parameter of a signature.
    Unknown(usize),
    Plain(Kind),
    /// A list, a map or an optional.
    Holding(Kind, Arc<[Ty]>),
    Object(Type),
}

impl Ty {
    pub fn kind(&self) -> Option<Kind> {
        if let Self::Plain(kind) | Self::Holding(kind, _) = self {
            Some(*kind)
        } else {
            None
        }
    }

    pub fn parts(&self) -> &[Self] {
        if let Self::Holding(_, parts) = self { parts } else { &[] }
    }

    /// What an optional holds, if this is one.
    pub fn inside_optional(&self) -> Option<&Self> {
        self.parts().first().filter(|_| self.kind() == Some(Kind::Optional))
    }

    /// The same type, with each part that is not a container changed.
    pub fn mapped(&self, change: &impl Fn(&Self) -> Self) -> Self {
        match self {
            Self::Holding(kind, parts) => Self::Holding(*kind, parts.iter().map(|part| part.mapped(change)).collect()),
            leaf => change(leaf),
        }
    }

    /// The looser of two types that fit each other.
    pub fn looser(self, other: Self) -> Self {
        if self.covers(&other) { self } else { other }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dyn | Self::Unknown(_), _) => true,
            (Self::Holding(_, ours), Self::Holding(_, theirs)) => ours.iter().zip(&**theirs).all(|(a, b)| a.covers(b)),
            _ => self == other,
        }
    }

    fn may_be_null(&self) -> bool {
        use Kind::{Bool, Bytes, Double, Int, List, Map, String, Type, Uint};
        !matches!(self.kind(), Some(Bool | Int | Uint | Double | String | Bytes | Type | List | Map))
    }
}

impl PartialEq for Ty {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dyn, Self::Dyn) => true,
            (Self::Unknown(left), Self::Unknown(right)) => left == right,
            (Self::Object(left), Self::Object(right)) => left.name() == right.name(),
            _ => self.kind().is_some() && self.kind() == other.kind() && self.parts() == other.parts(),
        }
    }
}

impl From<&Type> for Ty {
    fn from(declared: &Type) -> Self {
        Self::Plain(match &declared.0.form {
            Form::Dyn => return Self::Dyn,
            Form::Object(..) => return Self::Object(declared.clone()),
            Form::List(items, _) => return Kind::List.of([items.into()]),
            Form::Map(values) => return Kind::Map.of([Self::Plain(Kind::String), values.into()]),
            Form::Optional(inner) => return Kind::Optional.of([inner.into()]),
            Form::Bool => Kind::Bool,
            Form::Int => Kind::Int,
            Form::Double => Kind::Double,
            Form::String => Kind::String,
            Form::Bytes => Kind::Bytes,
            Form::Duration => Kind::Duration,
            Form::Timestamp => Kind::Timestamp,
            Form::Quantity => Kind::Quantity,
            Form::Semver => Kind::Semver,
        })
    }
}

impl fmt::Display for Ty {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Unknown(_) => formatter.write_str("dyn"),
            Self::Plain(kind @ (Kind::Duration | Kind::Timestamp | Kind::Null)) => {
                formatter.write_str(KINDS[*kind as usize].1)
            }
            Self::Plain(kind) => formatter.write_str(kind.name()),
            Self::Holding(kind, parts) => write!(formatter, "{}({})", kind.name(), listed(parts)),
            Self::Object(object) => formatter.write_str(object.name()),
        }
    }
}

pub fn listed(types: &[Ty]) -> String {
    types.iter().map(Ty::to_string).collect::<Vec<_>>().join(", ")
}

/// What has been learnt about the unknown types, such as that of `[]`'s items.
#[derive(Default)]
pub struct Solver {
    known: Vec<Option<Ty>>,
    /// Earlier values of `known`, to go back to when an attempt fails.
    changes: Vec<(usize, Option<Ty>)>,
}

impl Solver {
    pub fn unknown(&mut self) -> Ty {
        self.known.push(None);
        Ty::Unknown(self.known.len() - 1)
    }

    /// Whether each type fits its partner. Learns nothing unless all do.
    pub fn fit(&mut self, given: &[Ty], wanted: &[Ty]) -> bool {
        self.changes.clear();
        let fits = given.iter().zip(wanted).all(|(given, wanted)| {
            let mut steps = 4 * MAX_PARTS;
            self.fits(given, wanted, &mut steps)
        });
        while !fits && let Some((place, earlier)) = self.changes.pop() {
            self.known[place] = earlier;
        }
        fits
    }

    /// The type with all that is known put in.
    pub fn solved(&self, ty: &Ty) -> Ty {
        self.expanded(ty, &mut { MAX_PARTS }).unwrap_or(Ty::Dyn)
    }

    fn expanded(&self, ty: &Ty, room: &mut usize) -> Option<Ty> {
        *room = room.checked_sub(1)?;
        match ty {
            Ty::Unknown(place) => {
                self.known[*place].as_ref().map_or(Some(ty.clone()), |known| self.expanded(known, room))
            }
            Ty::Holding(kind, parts) => {
                Some(Ty::Holding(*kind, parts.iter().map(|part| self.expanded(part, room)).collect::<Option<_>>()?))
            }
            _ => Some(ty.clone()),
        }
    }

    fn fits(&mut self, given: &Ty, wanted: &Ty, steps: &mut usize) -> bool {
        let Some(left) = steps.checked_sub(1) else { return true };
        *steps = left;
        match (given, wanted) {
            (other, Ty::Unknown(place)) | (Ty::Unknown(place), other) => self.learn(*place, other, steps),
            (Ty::Dyn, _) | (_, Ty::Dyn) => true,
            (Ty::Plain(Kind::Null), other) | (other, Ty::Plain(Kind::Null)) => other.may_be_null(),
            (Ty::Holding(left, ours), Ty::Holding(right, theirs)) => {
                left == right && ours.iter().zip(&**theirs).all(|(given, wanted)| self.fits(given, wanted, steps))
            }
            _ => given == wanted,
        }
    }

    fn learn(&mut self, place: usize, other: &Ty, steps: &mut usize) -> bool {
        fn mentions(ty: &Ty, place: usize) -> bool {
            *ty == Ty::Unknown(place) || ty.parts().iter().any(|part| mentions(part, place))
        }
        let learnt = match self.known[place].clone() {
            Some(known) if !self.fits(other, &known, steps) => return false,
            Some(known) => self.solved(other).looser(self.solved(&known)),
            None => self.solved(other),
        };
        if mentions(&learnt, place) {
            return learnt == Ty::Unknown(place);
        }
        self.changes.push((place, self.known[place].replace(learnt)));
        true
    }
}
