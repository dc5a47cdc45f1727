//! The tree of an expression. The parser builds it, and the checker then fills in types and resolves names in place.

use std::sync::Arc;

use crate::check::Ty;
use crate::environment::CompositedVariable;
use crate::eval::Val;
use crate::library::Overload;
use crate::types::Type;

#[derive(Debug)]
pub struct Expr {
    pub node: Box<Node>,
    /// The byte of the source that an issue with this expression points at.
    pub offset: usize,
    /// The height of the tree as it was parsed. A leaf has the depth one.
    pub depth: usize,
    /// `dyn` until the checker has run.
    pub ty: Ty,
}

#[derive(Debug)]
pub enum Node {
    Literal(Val<'static>),
    /// A name that has not been resolved. The checker replaces it with one of the next five, or with a type's literal.
    Identifier(String),
    /// A variable of a comprehension, by its position among those in scope, outermost first.
    Local(usize),
    /// A variable of the environment.
    Variable {
        name: String,
        declared: Type,
    },
    /// `authorizer`.
    Authorizer,
    /// `authorizer.requestResource`.
    RequestResource,
    /// `variables.NAME`.
    Composited(Arc<CompositedVariable>),
    /// `operand.field`.
    Select {
        operand: Expr,
        field: String,
        access: Access,
    },
    /// `operand[key]`.
    Index {
        operand: Expr,
        key: Expr,
        access: Access,
    },
    /// A function, a method, or any operator that evaluates all its operands.
    Call(Call),
    /// A chain of two or more terms that are joined by the same operator.
    Logical {
        operator: LogicalOperator,
        terms: Vec<Expr>,
    },
    /// `condition ? if_true : if_false`.
    Conditional {
        condition: Expr,
        if_true: Expr,
        if_false: Expr,
    },
    List(Vec<Element>),
    Map(Vec<MapEntry>),
    /// `TypeName{field: value}`.
    Object {
        type_name: String,
        fields: Vec<FieldInitializer>,
    },
    Comprehension(Comprehension),
}

/// What a selection or an index gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// `a.b` and `a[b]` give the value, and fail if there is none.
    Plain,
    /// `a.?b` and `a[?b]` give an optional.
    Optional,
    /// `has(a.b)` gives whether there is a value.
    Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogicalOperator {
    And,
    Or,
}

#[derive(Debug)]
pub struct Call {
    /// The function's name. An operator has cel-go's name for it, such as `_+_`, `!_` or `@in`.
    pub name: String,
    /// Whether the first argument is a receiver, which was written before a dot.
    pub is_method: bool,
    pub arguments: Vec<Expr>,
    /// The overloads that the arguments' types allow. After checking there is at least one. If there are several, the
    /// arguments' values decide between them.
    pub overloads: Vec<&'static Overload>,
}

/// A value in the literal of a list, a map or an object.
#[derive(Debug)]
pub struct Element {
    pub value: Expr,
    /// Whether it was marked with `?`. The value is then an optional, which is unwrapped, or left out if it is empty.
    pub is_optional: bool,
}

#[derive(Debug)]
pub struct MapEntry {
    pub key: Expr,
    pub element: Element,
}

#[derive(Debug)]
pub struct FieldInitializer {
    pub name: String,
    pub element: Element,
}

/// A macro that binds variables, such as `range.map(x, filter, body)`.
#[derive(Debug)]
pub struct Comprehension {
    pub kind: Macro,
    /// The list, map or optional whose contents the variables take. For `cel.bind`, it is the variable's value.
    pub range: Expr,
    /// One name is for a list's item or a map's key. Two names are for an index or a key, and then the value.
    pub variables: Vec<String>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Macro {
    All,
    Exists,
    ExistsOne,
    /// `transformList`, and also `map` and `filter`.
    TransformList,
    TransformMap,
    TransformMapEntry,
    SortBy,
    OptMap,
    OptFlatMap,
    /// `cel.bind`.
    Bind,
}

impl Expr {
    pub fn new(mut node: Node, offset: usize) -> Self {
        let depth = 1 + node.children_mut().iter().map(|child| child.depth).max().unwrap_or(0);
        Self { node: Box::new(node), offset, depth, ty: Ty::Dyn }
    }

    pub fn as_literal(&self) -> Option<&Val<'static>> {
        match &*self.node {
            Node::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn as_identifier(&self) -> Option<&str> {
        match &*self.node {
            Node::Identifier(name) => Some(name),
            _ => None,
        }
    }
}

impl Node {
    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Literal(_)
            | Self::Identifier(_)
            | Self::Local(_)
            | Self::Variable { .. }
            | Self::Authorizer
            | Self::RequestResource
            | Self::Composited(_) => Vec::new(),
            Self::Select { operand, .. } => vec![operand],
            Self::Index { operand, key, .. } => vec![operand, key],
            Self::Call(call) => call.arguments.iter_mut().collect(),
            Self::Logical { terms, .. } => terms.iter_mut().collect(),
            Self::Conditional { condition, if_true, if_false } => vec![condition, if_true, if_false],
            Self::List(elements) => elements.iter_mut().map(|element| &mut element.value).collect(),
            Self::Map(entries) => {
                entries.iter_mut().flat_map(|entry| [&mut entry.key, &mut entry.element.value]).collect()
            }
            Self::Object { fields, .. } => fields.iter_mut().map(|field| &mut field.element.value).collect(),
            Self::Comprehension(Comprehension { range, body, filter, .. }) => {
                [range, body].into_iter().chain(filter).collect()
            }
        }
    }
}

impl LogicalOperator {
    /// The value with which a single term decides the whole chain.
    pub fn deciding_value(self) -> bool {
        self == Self::Or
    }
}
