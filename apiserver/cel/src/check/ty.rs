//! Types as the checker sees them.
//!
//! A [`Type`] declares a variable, with the sizes and the JSON form of its values. A [`Ty`] is the type of any
//! expression, and may still have parts that the checker has yet to work out. A [`Kind`] is just the outermost layer of
//! a type, which is all that a value knows about itself at run time.

use std::fmt;
use std::sync::Arc;

use crate::types::{Form, Type};

/// The outermost type of a value. An object is a `Map` at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

struct KindNames {
    kind: Kind,
    /// The name in the signatures of our library.
    short: &'static str,
    /// The name in CEL, which is also an expression for the type itself.
    full: &'static str,
}

/// The names of each kind, in the order of the enum.
const KIND_NAMES: [KindNames; 24] = [
    KindNames { kind: Kind::Null, short: "null", full: "null_type" },
    KindNames { kind: Kind::Bool, short: "bool", full: "bool" },
    KindNames { kind: Kind::Int, short: "int", full: "int" },
    KindNames { kind: Kind::Uint, short: "uint", full: "uint" },
    KindNames { kind: Kind::Double, short: "double", full: "double" },
    KindNames { kind: Kind::String, short: "string", full: "string" },
    KindNames { kind: Kind::Bytes, short: "bytes", full: "bytes" },
    KindNames { kind: Kind::Duration, short: "duration", full: "google.protobuf.Duration" },
    KindNames { kind: Kind::Timestamp, short: "timestamp", full: "google.protobuf.Timestamp" },
    KindNames { kind: Kind::Type, short: "type", full: "type" },
    KindNames { kind: Kind::List, short: "list", full: "list" },
    KindNames { kind: Kind::Map, short: "map", full: "map" },
    KindNames { kind: Kind::Optional, short: "optional", full: "optional_type" },
    KindNames { kind: Kind::Quantity, short: "quantity", full: "kubernetes.Quantity" },
    KindNames { kind: Kind::Semver, short: "semver", full: "kubernetes.Semver" },
    KindNames { kind: Kind::Url, short: "url", full: "kubernetes.URL" },
    KindNames { kind: Kind::Ip, short: "ip", full: "net.IP" },
    KindNames { kind: Kind::Cidr, short: "cidr", full: "net.CIDR" },
    KindNames { kind: Kind::Format, short: "format", full: "kubernetes.NamedFormat" },
    KindNames { kind: Kind::Authorizer, short: "authorizer", full: "kubernetes.authorization.Authorizer" },
    KindNames { kind: Kind::PathCheck, short: "path", full: "kubernetes.authorization.PathCheck" },
    KindNames { kind: Kind::GroupCheck, short: "group", full: "kubernetes.authorization.GroupCheck" },
    KindNames {
        kind: Kind::ResourceCheck,
        short: "resource",
        full: "kubernetes.authorization.ResourceCheck",
    },
    KindNames { kind: Kind::Decision, short: "decision", full: "kubernetes.authorization.Decision" },
];

impl Kind {
    /// The kind's name in CEL, such as `int` or `google.protobuf.Duration`.
    pub fn type_name(self) -> &'static str {
        KIND_NAMES[self as usize].full
    }

    pub fn from_type_name(name: &str) -> Option<Self> {
        KIND_NAMES.iter().find(|names| names.full == name).map(|names| names.kind)
    }

    fn short_name(self) -> &'static str {
        KIND_NAMES[self as usize].short
    }

    pub fn from_short_name(name: &str) -> Option<Self> {
        KIND_NAMES.iter().find(|names| names.short == name).map(|names| names.kind)
    }

    /// Whether `<` applies to values of this kind.
    pub fn is_comparable(self) -> bool {
        use Kind::{Bool, Bytes, Double, Duration, Int, String, Timestamp, Uint};
        matches!(self, Bool | Int | Uint | Double | String | Bytes | Duration | Timestamp)
    }
}

/// The type of an expression.
#[derive(Clone, Debug)]
pub enum Ty {
    /// Any type. It is checked only at run time.
    Dyn,
    /// A type variable, by its number in the [`Solver`](super::solver::Solver). In a signature, it is the function's
    /// first or second type parameter. None is left in a tree once it has been checked.
    Variable(usize),
    /// A type without parameters.
    Simple(Kind),
    /// A list or an optional with its one parameter, or a map with its two.
    Container(Kind, Arc<[Ty]>),
    Object(Type),
}

impl Ty {
    pub const BOOL: Self = Self::Simple(Kind::Bool);
    pub const INT: Self = Self::Simple(Kind::Int);
    pub const STRING: Self = Self::Simple(Kind::String);

    pub fn list(item: Self) -> Self {
        Self::Container(Kind::List, [item].into())
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Container(Kind::Map, [key, value].into())
    }

    pub fn optional(inner: Self) -> Self {
        Self::Container(Kind::Optional, [inner].into())
    }

    /// Returns `None` for `dyn`, for a type variable and for an object.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Simple(kind) | Self::Container(kind, _) => Some(*kind),
            _ => None,
        }
    }

    pub fn parameters(&self) -> &[Self] {
        match self {
            Self::Container(_, parameters) => parameters,
            _ => &[],
        }
    }

    /// The type inside an optional, or `None` if this type is not an optional.
    pub fn optional_inner(&self) -> Option<&Self> {
        match self {
            Self::Container(Kind::Optional, parameters) => parameters.first(),
            _ => None,
        }
    }

    /// Keeps the type's containers, and replaces every other part of it.
    pub fn map_leaves(&self, replace: &impl Fn(&Self) -> Self) -> Self {
        match self {
            Self::Container(kind, parameters) => {
                Self::Container(*kind, parameters.iter().map(|parameter| parameter.map_leaves(replace)).collect())
            }
            leaf => replace(leaf),
        }
    }

    /// Of two types that unify, the one that says less. For `list(dyn)` and `list(int)`, that is `list(dyn)`.
    pub fn most_general(self, other: Self) -> Self {
        if self.is_as_general_as(&other) { self } else { other }
    }

    fn is_as_general_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dyn | Self::Variable(_), _) => true,
            (Self::Container(_, ours), Self::Container(_, theirs)) => {
                ours.iter().zip(theirs.iter()).all(|(ours, theirs)| ours.is_as_general_as(theirs))
            }
            _ => self == other,
        }
    }

    /// Whether `null` may stand where this type is expected.
    pub(super) fn is_nullable(&self) -> bool {
        use Kind::{Bool, Bytes, Double, Int, List, Map, String, Type, Uint};
        !matches!(self.kind(), Some(Bool | Int | Uint | Double | String | Bytes | Type | List | Map))
    }
}

impl PartialEq for Ty {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Dyn, Self::Dyn) => true,
            (Self::Variable(left), Self::Variable(right)) => left == right,
            (Self::Object(left), Self::Object(right)) => left.name() == right.name(),
            _ => self.kind().is_some() && self.kind() == other.kind() && self.parameters() == other.parameters(),
        }
    }
}

impl From<&Type> for Ty {
    fn from(declared: &Type) -> Self {
        match declared.form() {
            Form::Dyn => Self::Dyn,
            Form::Bool => Self::BOOL,
            Form::Int => Self::INT,
            Form::Double => Self::Simple(Kind::Double),
            Form::String => Self::STRING,
            Form::Bytes => Self::Simple(Kind::Bytes),
            Form::Duration => Self::Simple(Kind::Duration),
            Form::Timestamp => Self::Simple(Kind::Timestamp),
            Form::Quantity => Self::Simple(Kind::Quantity),
            Form::Semver => Self::Simple(Kind::Semver),
            Form::List { items, .. } => Self::list(items.into()),
            Form::Map(values) => Self::map(Self::STRING, values.into()),
            Form::Optional(inner) => Self::optional(inner.into()),
            Form::Object { .. } => Self::Object(declared.clone()),
        }
    }
}

impl fmt::Display for Ty {
    /// Writes the type as the messages of cel-go's checker have it.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Variable(_) => formatter.write_str("dyn"),
            Self::Simple(kind @ (Kind::Duration | Kind::Timestamp | Kind::Null)) => {
                formatter.write_str(kind.short_name())
            }
            Self::Simple(kind) => formatter.write_str(kind.type_name()),
            Self::Container(kind, parameters) => write!(formatter, "{}({})", kind.type_name(), join_types(parameters)),
            Self::Object(object) => formatter.write_str(object.name()),
        }
    }
}

/// Writes types with commas between them.
pub(super) fn join_types(types: &[Ty]) -> String {
    types.iter().map(Ty::to_string).collect::<Vec<_>>().join(", ")
}
