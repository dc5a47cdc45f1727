//! Go's regular expressions, for schemas' patterns and for CEL.
//!
//! [`syntax`] reads exactly what Go reads. `regex-automata` does the matching, in time linear in the text. That engine
//! works on bytes, where one `\p{L}` is hundreds of states and `\p{L}{1,1000}` is tens of megabytes. So both the
//! expression and the text are first put into a small [`Alphabet`], in which such a class is a handful of letters.

mod alphabet;
mod classes;
mod syntax;
#[cfg(test)]
mod tests;

use regex_automata::meta;
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use alphabet::Alphabet;
use syntax::{Node, Shape};

/// The most memory for one compiled expression.
pub const MAX_COMPILED_BYTES: usize = 10 << 20;
/// How much of the expression an error shows.
const MAX_QUOTED_CHARACTERS: usize = 1000;
const TOO_LARGE: &str = "expression too large";

#[derive(Debug)]
pub struct Regex {
    alphabet: Alphabet,
    engine: meta::Regex,
}

/// What is wrong, and with which part of the expression, in Go's words.
#[derive(Debug, thiserror::Error)]
#[error("error parsing regexp: {what}: `{part}`")]
pub struct RegexError {
    what: &'static str,
    part: String,
}

impl RegexError {
    fn new(what: &'static str, part: &str) -> Self {
        Self { what, part: format!("{part:.MAX_QUOTED_CHARACTERS$}") }
    }

    fn too_large(source: &str) -> Self {
        Self::new(TOO_LARGE, source)
    }

    pub fn is_too_large(&self) -> bool {
        self.what == TOO_LARGE
    }
}

/// The steps that a compilation may still take. A short expression can name many large classes.
struct Effort<'s> {
    source: &'s str,
    left: usize,
}

impl Effort<'_> {
    fn spend(&mut self, steps: usize) -> Result<(), RegexError> {
        self.left = self.left.checked_sub(steps).ok_or_else(|| RegexError::too_large(self.source))?;
        Ok(())
    }
}

impl Regex {
    /// Compiles a regular expression that is written for Go.
    pub fn new(source: &str) -> Result<Self, RegexError> {
        Self::within(source, MAX_COMPILED_BYTES)
    }

    /// `room` bounds the memory in bytes, and in proportion the time.
    pub(crate) fn within(source: &str, room: usize) -> Result<Self, RegexError> {
        let mut effort = Effort { source, left: 2 * room };
        let (tree, sets) = syntax::parse(source, &mut effort)?;
        let (alphabet, sets) = Alphabet::new(&sets, &mut effort)?;
        let sets: Vec<_> = sets.into_iter().map(|set| Hir::class(Class::Unicode(set))).collect();
        let config = meta::Config::new().nfa_size_limit(Some(room));
        let engine = meta::Builder::new().configure(config).build_from_hir(&lower(tree, &sets, &mut effort)?);
        Ok(Self { alphabet, engine: engine.map_err(|_| RegexError::too_large(source))? })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.engine.is_match(&*self.alphabet.spell(text))
    }

    /// Hands `each` the matches in turn, with how many bytes follow each, until `limit` or its first error.
    pub(crate) fn find_all<T, E>(
        &self,
        text: &str,
        limit: usize,
        mut each: impl FnMut(&str, usize) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let spelled = self.alphabet.spell(text);
        let mut results = Vec::new();
        let mut rest = text;
        let mut spelled_end = 0;
        for found in self.engine.find_iter(&*spelled).take(limit) {
            take_as_many(&mut rest, &spelled[spelled_end..found.start()]);
            let matched = take_as_many(&mut rest, &spelled[found.range()]);
            spelled_end = found.end();
            results.push(each(matched, rest.len())?);
        }
        Ok(results)
    }
}

/// Takes as many characters from `rest` as `spelled` has.
fn take_as_many<'t>(rest: &mut &'t str, spelled: &str) -> &'t str {
    let end = rest.char_indices().nth(spelled.chars().count()).map_or(rest.len(), |(at, _)| at);
    let (taken, after) = rest.split_at(end);
    *rest = after;
    taken
}

fn lower(node: Node, sets: &[Hir], effort: &mut Effort) -> Result<Hir, RegexError> {
    let mut lower_all =
        |nodes: Vec<Node>| nodes.into_iter().map(|node| lower(node, sets, effort)).collect::<Result<Vec<_>, _>>();
    Ok(match node.shape {
        Shape::Sequence(nodes) => Hir::concat(lower_all(nodes)?),
        Shape::Choice(nodes) => Hir::alternation(lower_all(nodes)?),
        Shape::Look(look) => Hir::look(look),
        Shape::Set(index) => {
            if let HirKind::Class(Class::Unicode(set)) = sets[index].kind() {
                effort.spend(classes::STEPS_PER_RANGE * set.ranges().len())?;
            }
            sets[index].clone()
        }
        Shape::Repeat { of, min, max, greedy } => {
            Hir::repetition(Repetition { min, max, greedy, sub: Box::new(lower(*of, sets, effort)?) })
        }
    })
}
