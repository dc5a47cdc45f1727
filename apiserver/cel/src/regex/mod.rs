//! Go's regular expressions, for CEL and for the patterns of schemas.
//!
//! [`parser`] accepts exactly what Go accepts, and `regex-automata` does the matching, in time linear in the text.
//!
//! That engine works on bytes, where one `\p{L}` takes hundreds of states and `\p{L}{1,1000}` takes tens of megabytes.
//! So both the expression and the text are first translated into a small [`Alphabet`], in which such a class has only a
//! handful of letters.

mod alphabet;
mod classes;
mod parser;
#[cfg(test)]
mod tests;
mod tree;

use regex_automata::meta;
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use alphabet::Alphabet;
use tree::{Counts, Node, NodeKind};

/// The most memory that one compiled expression may take.
pub const MAX_COMPILED_BYTES: usize = 10 << 20;
/// How much of the expression an error shows.
const MAX_QUOTED_CHARACTERS: usize = 1000;
const TOO_LARGE: &str = "expression too large";

/// A compiled regular expression.
#[derive(Debug)]
pub struct Regex {
    alphabet: Alphabet,
    /// Matches text that has been translated into `alphabet`.
    engine: meta::Regex,
}

/// Why a regular expression does not compile. The message is Go's.
#[derive(Debug, thiserror::Error)]
#[error("error parsing regexp: {problem}: `{part}`")]
pub struct RegexError {
    problem: &'static str,
    /// The part of the expression that is at fault.
    part: String,
}

impl RegexError {
    fn new(problem: &'static str, part: &str) -> Self {
        Self { problem, part: format!("{part:.MAX_QUOTED_CHARACTERS$}") }
    }

    fn too_large(source: &str) -> Self {
        Self::new(TOO_LARGE, source)
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.problem == TOO_LARGE
    }
}

/// Limits the time that compiling takes. A short expression can name many large classes.
struct StepBudget<'s> {
    source: &'s str,
    remaining: usize,
}

impl StepBudget<'_> {
    fn spend(&mut self, steps: usize) -> Result<(), RegexError> {
        self.remaining = self.remaining.checked_sub(steps).ok_or_else(|| RegexError::too_large(self.source))?;
        Ok(())
    }
}

impl Regex {
    /// Compiles a regular expression that is written for Go.
    pub fn new(source: &str) -> Result<Self, RegexError> {
        Self::with_size_limit(source, MAX_COMPILED_BYTES)
    }

    /// Compiles within `max_bytes` of memory, and a proportional amount of time.
    pub(crate) fn with_size_limit(source: &str, max_bytes: usize) -> Result<Self, RegexError> {
        let mut budget = StepBudget { source, remaining: 2 * max_bytes };
        let (tree, sets) = parser::parse(source, &mut budget)?;
        let (alphabet, translated_sets) = Alphabet::new(&sets, &mut budget)?;

        let classes: Vec<_> = translated_sets.into_iter().map(|set| Hir::class(Class::Unicode(set))).collect();
        let hir = to_hir(tree, &classes, &mut budget)?;
        let config = meta::Config::new().nfa_size_limit(Some(max_bytes));
        let engine = meta::Builder::new().configure(config).build_from_hir(&hir);
        Ok(Self { alphabet, engine: engine.map_err(|_| RegexError::too_large(source))? })
    }

    /// Whether the expression matches anywhere in `text`.
    pub fn is_match(&self, text: &str) -> bool {
        self.engine.is_match(&*self.alphabet.translate(text))
    }

    /// Finds up to `limit` matches, and collects what `convert` makes of them. `convert` gets each match and the number
    /// of bytes after it, and its first error ends the search.
    pub(crate) fn find_all<T, E>(
        &self,
        text: &str,
        limit: usize,
        mut convert: impl FnMut(&str, usize) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let translated = self.alphabet.translate(text);
        // The offsets of matches are in the translated text. It has the same characters at other offsets than `text`,
        // so both are walked in step.
        let mut results = Vec::new();
        let mut rest = text;
        let mut previous_end = 0;
        for found in self.engine.find_iter(&*translated).take(limit) {
            take_same_length(&mut rest, &translated[previous_end..found.start()]);
            let matched = take_same_length(&mut rest, &translated[found.range()]);
            previous_end = found.end();
            results.push(convert(matched, rest.len())?);
        }
        Ok(results)
    }
}

/// Takes as many characters from the start of `rest` as `translated` has.
fn take_same_length<'t>(rest: &mut &'t str, translated: &str) -> &'t str {
    let end = rest.char_indices().nth(translated.chars().count()).map_or(rest.len(), |(offset, _)| offset);
    let (taken, after) = rest.split_at(end);
    *rest = after;
    taken
}

/// Converts a tree to the engine's input. `sets` are the translated character classes that the tree refers to.
fn to_hir(node: Node, sets: &[Hir], budget: &mut StepBudget) -> Result<Hir, RegexError> {
    let mut all_to_hir =
        |nodes: Vec<Node>| nodes.into_iter().map(|node| to_hir(node, sets, budget)).collect::<Result<Vec<_>, _>>();
    Ok(match node.kind {
        NodeKind::Concatenation(nodes) => Hir::concat(all_to_hir(nodes)?),
        NodeKind::Alternation(nodes) => Hir::alternation(all_to_hir(nodes)?),
        NodeKind::Look(look) => Hir::look(look),
        NodeKind::Set(index) => {
            if let HirKind::Class(Class::Unicode(set)) = sets[index].kind() {
                budget.spend(classes::STEPS_PER_RANGE * set.ranges().len())?;
            }
            sets[index].clone()
        }
        NodeKind::Repeat { operand, counts: Counts { min, max }, greedy } => {
            Hir::repetition(Repetition { min, max, greedy, sub: Box::new(to_hir(*operand, sets, budget)?) })
        }
    })
}
