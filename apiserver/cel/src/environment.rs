//! What an expression may refer to, and the steps that compile it.

use std::sync::Arc;

use crate::check::{check, fold_constants, validate_literals};
use crate::cost::estimate;
use crate::syntax::{Issue, MAX_DEPTH, parse};
use crate::{CompileError, Program, Type};

/// The longest expression, in characters.
const MAX_CHARACTERS: usize = 100_000;

/// The variables and the optional features that expressions may use. The standard libraries are always available.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// A later declaration hides an earlier one with the same name.
    pub(crate) variables: Vec<Declaration>,
    /// The fields of `variables`. A later one hides an earlier one with the same name.
    pub(crate) composited: Vec<Arc<CompositedVariable>>,
    pub(crate) has_authorizer: bool,
    pub(crate) allows_mutations: bool,
    pub(crate) allows_cel_bind: bool,
    is_for_stored_expressions: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub name: String,
    pub declared: Type,
}

/// One of the `variables` of an admission policy: a named expression that the policy's other expressions can read.
#[derive(Debug)]
pub(crate) struct CompositedVariable {
    pub name: String,
    pub program: Result<Arc<Program>, CompileError>,
}

impl Environment {
    /// An environment without variables or optional features.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a variable. Declare `self` first, because cost estimates take some unknown sizes from the first
    /// variable.
    #[must_use]
    pub fn with_variable(mut self, name: &str, declared: Type) -> Self {
        self.variables.push(Declaration { name: name.to_owned(), declared });
        self
    }

    /// Declares `authorizer` and `authorizer.requestResource`.
    #[must_use]
    pub fn with_authorizer(self) -> Self {
        Self { has_authorizer: true, ..self }
    }

    /// Allows what mutating policies need: `Object{...}`, `Object.spec{...}`, `JSONPatch{...}` and
    /// `jsonpatch.escapeKey`.
    #[must_use]
    pub fn with_mutations(self) -> Self {
        Self { allows_mutations: true, ..self }
    }

    /// Allows `cel.bind(name, value, body)`, which device selectors may use.
    #[must_use]
    pub fn with_cel_bind(self) -> Self {
        Self { allows_cel_bind: true, ..self }
    }

    /// Allows the newest functions of lists, such as `sort` and `slice`, for expressions that are already stored.
    ///
    /// Kubernetes refuses these functions in new expressions, so that a cluster can be rolled back by one release.
    #[must_use]
    pub fn for_stored_expressions(self) -> Self {
        Self { is_for_stored_expressions: true, ..self }
    }

    /// Declares `variables.NAME`, which is evaluated when it is first read.
    ///
    /// If its program did not compile, expressions that read the variable still compile, and fail when they reach it.
    pub fn define(&mut self, name: &str, program: Result<Arc<Program>, CompileError>) {
        self.composited.push(Arc::new(CompositedVariable { name: name.to_owned(), program }));
    }

    /// Parses and checks an expression, and estimates its cost.
    pub fn compile(&self, source: &str) -> Result<Program, CompileError> {
        keelson_offload::move_if_slow();
        let size = source.chars().count();
        if size > MAX_CHARACTERS {
            let message = format!("expression code point size exceeds limit: size: {size}, limit {MAX_CHARACTERS}");
            return Err(CompileError(message));
        }
        self.build_program(source).map_err(|issues| Issue::report(issues, source))
    }

    fn build_program(&self, source: &str) -> Result<Program, Vec<Issue>> {
        let mut tree = parse(source)?;
        let references = check(&mut tree, self)?;

        // Evaluation recurses into the composited variables that the expression reads.
        let depth = tree.depth + references.composited_depth;
        if depth > MAX_DEPTH {
            return Err(Issue::too_deep(tree.offset).into());
        }
        validate_literals(&mut tree)?;

        // Upstream estimates the expression as it is written, so this comes before constants are folded.
        let first_variable = self.variables.first().map(|variable| &variable.declared);
        let max_cost = estimate(&tree, first_variable);
        fold_constants(&mut tree)?;

        Ok(Program::new(tree, depth, references.names, max_cost))
    }

    pub(crate) fn allows_function(&self, name: &str) -> bool {
        match name {
            "jsonpatch.escapeKey" => self.allows_mutations,
            "slice" | "flatten" | "distinct" | "reverse" | "sort" | "sortBy" | "lists.range" => {
                self.is_for_stored_expressions
            }
            _ => true,
        }
    }
}
