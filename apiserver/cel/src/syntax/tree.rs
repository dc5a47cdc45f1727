//! An expression's tree. The parser builds it, and the checker fills in its types and resolves its names in place.

use std::sync::Arc;

use crate::check::Ty;
use crate::library::Overload;
use crate::program::Definition;
use crate::run::Val;
use crate::types::Type;

#[derive(Debug)]
pub struct Expr {
    pub node: Box<Node>,
    /// The byte of the source that a mistake here points at.
    pub at: usize,
    pub depth: usize,
    pub ty: Ty,
}

#[derive(Debug)]
pub enum Node {
    Literal(Val<'static>),
    /// The checker turns this into one of the next three, or into a literal.
    Name(String),
    /// A macro's variable, counted from the outermost.
    Local(usize),
    Variable(String, Type),
    /// `authorizer`, or, if true, `authorizer.requestResource`.
    Authorizer(bool),
    /// `variables.NAME`.
    Defined(Arc<Definition>),
    Select(Expr, String, Access),
    Index(Expr, Expr, Access),
    Call(Call),
    /// The value that one term needs to decide the whole: true for `||`, false for `&&`.
    Logic(bool, Vec<Expr>),
    Choice(Expr, Expr, Expr),
    List(Vec<Item>),
    Map(Vec<(Expr, Item)>),
    Object(String, Vec<(String, Item)>),
    Loop(Loop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Plain,
    /// `a.?b` and `a[?b]`.
    Optional,
    /// `has(a.b)`.
    Test,
}

#[derive(Debug)]
pub struct Call {
    pub name: String,
    /// Whether the first argument was written before a dot.
    pub method: bool,
    pub arguments: Vec<Expr>,
    /// Those that the arguments' types allow. The values choose among them.
    pub overloads: Vec<&'static Overload>,
}

/// A value in an aggregate literal.
#[derive(Debug)]
pub struct Item {
    pub value: Expr,
    /// Written after `?`: an optional, left out if it is empty.
    pub optional: bool,
}

#[derive(Debug)]
pub struct Loop {
    pub kind: Macro,
    pub range: Expr,
    pub names: Vec<String>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Macro {
    All,
    Exists,
    ExistsOne,
    List,
    Map,
    MapEntries,
    SortBy,
    OptMap,
    OptFlatMap,
    /// `cel.bind`, whose range is the value that it names.
    Bind,
}

impl Expr {
    pub fn new(mut node: Node, at: usize) -> Self {
        let depth = 1 + node.children().iter().map(|child| child.depth).max().unwrap_or(0);
        Self { node: Box::new(node), at, depth, ty: Ty::Dyn }
    }

    pub fn literal(&self) -> Option<&Val<'static>> {
        if let Node::Literal(value) = &*self.node {
            Some(value)
        } else {
            None
        }
    }

    pub fn name(&self) -> Option<&str> {
        if let Node::Name(name) = &*self.node { Some(name) } else { None }
    }
}

impl Node {
    pub fn children(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Literal(_)
            | Self::Name(_)
            | Self::Local(_)
            | Self::Variable(..)
            | Self::Authorizer(_)
            | Self::Defined(_) => Vec::new(),
            Self::Select(of, ..) => vec![of],
            Self::Index(of, key, _) => vec![of, key],
            Self::Call(Call { arguments: all, .. }) | Self::Logic(_, all) => all.iter_mut().collect(),
            Self::Choice(test, yes, no) => vec![test, yes, no],
            Self::List(items) => items.iter_mut().map(|item| &mut item.value).collect(),
            Self::Map(entries) => entries.iter_mut().flat_map(|(key, item)| [key, &mut item.value]).collect(),
            Self::Object(_, fields) => fields.iter_mut().map(|(_, item)| &mut item.value).collect(),
            Self::Loop(each) => [&mut each.range, &mut each.body].into_iter().chain(&mut each.filter).collect(),
        }
    }
}
