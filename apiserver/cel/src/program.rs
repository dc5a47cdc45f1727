//! Environments, the programs compiled in them, and the values that programs run on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use crate::check::{Kind, check, check_literals, fold_constants};
use crate::cost::estimate;
use crate::run::{Outcome, evaluate};
use crate::syntax::{Expr, MAX_DEPTH, Mistake, parse};
use crate::{AccessCheck, Authorize, CompileError, EvaluationError, Type};

const MAX_CHARACTERS: usize = 100_000;

/// What expressions may refer to, besides the libraries.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub(crate) variables: Vec<(String, Type)>,
    pub(crate) definitions: Vec<Arc<Definition>>,
    pub(crate) authorizer: bool,
    pub(crate) mutations: bool,
    pub(crate) stored: bool,
    pub(crate) bindings: bool,
}

/// One of `variables`.
#[derive(Debug)]
pub(crate) struct Definition {
    pub name: String,
    pub program: Result<Arc<Program>, CompileError>,
}

impl Environment {
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a variable. Declare `self` first: estimates take some unknown sizes from the first variable.
    #[must_use]
    pub fn with_variable(mut self, name: &str, declared: Type) -> Self {
        self.variables.push((name.to_owned(), declared));
        self
    }

    /// Declares `authorizer` and `authorizer.requestResource`.
    #[must_use]
    pub fn with_authorizer(self) -> Self {
        Self { authorizer: true, ..self }
    }

    /// Allows `Object{...}`, `Object.spec{...}`, `JSONPatch{...}` and `jsonpatch.escapeKey`.
    #[must_use]
    pub fn with_mutations(self) -> Self {
        Self { mutations: true, ..self }
    }

    /// Allows `cel.bind(name, value, body)`, as device selectors do.
    #[must_use]
    pub fn with_cel_bind(self) -> Self {
        Self { bindings: true, ..self }
    }

    /// For expressions that are already stored, which may also use `sort`, `slice` and the other newest functions of
    /// lists. Kubernetes refuses those in new expressions, so that a cluster can go back one release.
    #[must_use]
    pub fn for_stored_expressions(self) -> Self {
        Self { stored: true, ..self }
    }

    pub(crate) fn allows(&self, function: &str) -> bool {
        match function {
            "jsonpatch.escapeKey" => self.mutations,
            "slice" | "flatten" | "distinct" | "reverse" | "sort" | "sortBy" | "lists.range" => self.stored,
            _ => true,
        }
    }

    /// Adds `variables.NAME`, evaluated when first read. One that did not compile fails only those who read it.
    pub fn define(&mut self, name: &str, program: Result<Arc<Program>, CompileError>) {
        self.definitions.push(Arc::new(Definition { name: name.to_owned(), program }));
    }

    pub fn compile(&self, source: &str) -> Result<Program, CompileError> {
        keelson_offload::move_if_slow();
        let size = source.chars().count();
        if size > MAX_CHARACTERS {
            return Err(CompileError(format!(
                "expression code point size exceeds limit: size: {size}, limit {MAX_CHARACTERS}"
            )));
        }
        self.build(source).map_err(|mistakes| Mistake::show_all(mistakes, source))
    }

    fn build(&self, source: &str) -> Result<Program, Vec<Mistake>> {
        let mut tree = parse(source)?;
        let reads = check(&mut tree, self)?;
        let depth = tree.depth + reads.depth;
        if depth > MAX_DEPTH {
            return Err(Mistake::too_deep(tree.at).into());
        }
        check_literals(&mut tree, false)?;
        let max_cost = estimate(&tree, self.variables.first().map(|(_, declared)| declared));
        fold_constants(&mut tree)?;
        let result_type = match tree.ty.kind() {
            Some(Kind::Null) => Kind::Null.name().to_owned(),
            _ => tree.ty.to_string(),
        };
        Ok(Program { tree, depth, reads: reads.names, result_type, max_cost })
    }
}

/// A checked expression.
#[derive(Debug)]
pub struct Program {
    pub(crate) tree: Expr,
    /// With that of the deepest of `variables` that it reads.
    pub(crate) depth: usize,
    reads: BTreeSet<String>,
    result_type: String,
    max_cost: u64,
}

impl Program {
    /// Such as `bool`, `dyn`, `null_type`, `list(string)` or `Object`.
    pub fn result_type(&self) -> &str {
        &self.result_type
    }

    /// The estimated cost of one evaluation on the largest values that the variables' types allow.
    pub fn max_cost(&self) -> u64 {
        self.max_cost
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.reads.contains(variable)
    }

    /// Whether the text has `variable.field`, `variable.?field` or `has(variable.field)`.
    pub fn selects(&self, variable: &str, field: &str) -> bool {
        self.reads.contains(&format!("{variable}.{field}"))
    }

    /// Takes what it costs from `budget`, also when it fails, unless with [`EvaluationError::Undecided`].
    pub fn evaluate<'a>(&'a self, bindings: &Bindings<'a>, budget: &mut u64) -> Result<Value, EvaluationError> {
        keelson_offload::move_if_slow();
        let left = Cell::new(*budget);
        let result = evaluate(&self.tree, bindings, &left, |value, meter| value.json(meter));
        if !matches!(result, Err(EvaluationError::Undecided(_))) {
            *budget = left.get();
        }
        result
    }
}

/// The values of variables. It remembers each of `variables` once evaluated, so share it among related programs.
#[derive(Default)]
pub struct Bindings<'a> {
    pub(crate) values: Vec<(&'a str, &'a Value)>,
    pub(crate) authorizer: Option<(Authorize<'a>, &'a AccessCheck)>,
    pub(crate) evaluated: RefCell<BTreeMap<*const Definition, Outcome<'a>>>,
}

impl<'a> Bindings<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    #[must_use]
    pub fn bind(mut self, name: &'a str, value: &'a Value) -> Self {
        self.values.push((name, value));
        self
    }

    /// `request_resource` is what `authorizer.requestResource` starts from.
    #[must_use]
    pub fn with_authorizer(mut self, authorize: Authorize<'a>, request_resource: &'a AccessCheck) -> Self {
        self.authorizer = Some((authorize, request_resource));
        self
    }
}
