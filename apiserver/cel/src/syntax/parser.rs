//! Parses CEL's grammar by recursive descent, and stops at the first issue.
//!
//! Both the parser's own recursion and the depth of the tree are limited to [`MAX_DEPTH`]. The messages imitate those
//! of the ANTLR parser that cel-go uses.

use super::lexer::{Token, TokenKind, tokenize};
use super::{Access, Call, Element, Expr, FieldInitializer, Issue, LogicalOperator, MAX_DEPTH, MapEntry, Node, macros};
use crate::eval::Val;
use crate::types::is_reserved;

/// The binary operators by precedence, from the one that binds least. All of them associate to the left.
const PRECEDENCE_LEVELS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];
/// The tokens that may begin an expression, as upstream's messages list them.
const EXPRESSION_STARTS: &str =
    "{'[', '{', '(', '.', '-', '!', 'true', 'false', 'null', NUM_FLOAT, NUM_INT, NUM_UINT, STRING, BYTES, IDENTIFIER}";
/// The text that stands for the end of the source.
const END: &str = "<EOF>";

type Parsed<T = Expr> = Result<T, Issue>;

pub fn parse(source: &str) -> Parsed {
    let mut parser = Parser { tokens: tokenize(source)?, position: 0, source_length: source.len(), depth: 0 };
    let expr = parser.parse_expression()?;
    if parser.position < parser.tokens.len() {
        return Err(parser.unexpected(END));
    }
    Ok(expr)
}

struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    /// The index of the next token.
    position: usize,
    source_length: usize,
    /// How many calls of [`Self::descend`] are in progress.
    depth: usize,
}

/// The rules of the grammar.
impl Parser<'_> {
    fn parse_expression(&mut self) -> Parsed {
        self.descend(|parser| {
            let expr = parser.parse_binary(0)?;
            if parser.peek() == "?" {
                parser.parse_conditional(expr)
            } else {
                Ok(expr)
            }
        })
    }

    /// Parses `? if_true : if_false`.
    fn parse_conditional(&mut self, condition: Expr) -> Parsed {
        let offset = self.advance();
        let if_true = self.parse_binary(0)?;
        self.expect(":")?;
        let if_false = self.parse_expression()?;
        new_expr(Node::Conditional { condition, if_true, if_false }, offset)
    }

    /// Parses operands that are joined by operators of precedence `min_level` or higher.
    fn parse_binary(&mut self, min_level: usize) -> Parsed {
        let mut left = self.parse_unary()?;
        loop {
            let operator = self.peek();
            let level = PRECEDENCE_LEVELS.iter().position(|operators| operators.contains(&operator));
            let Some(level) = level.filter(|level| *level >= min_level) else {
                return Ok(left);
            };
            let offset = self.advance();
            let right = self.descend(|parser| parser.parse_binary(level + 1))?;
            left = new_binary(left, operator, right, offset)?;
        }
    }

    /// Parses a run of `!` or of `-`, an operand, and the selections, indexes and method calls that follow it.
    fn parse_unary(&mut self) -> Parsed {
        let operator = self.peek();
        let offset = self.offset();
        // Two equal operators cancel out. A minus directly before a number belongs to the literal.
        let mut is_negated = false;
        while matches!(operator, "!" | "-") && !self.is_at_negative_number() && self.skip(operator) {
            is_negated = !is_negated;
        }

        let mut operand = self.parse_primary()?;
        loop {
            operand = match self.peek() {
                "." => self.parse_selection(operand),
                "[" => self.parse_index(operand),
                _ => break,
            }?;
        }

        if !is_negated {
            return Ok(operand);
        }
        new_function_call(if operator == "!" { "!_" } else { "-_" }, vec![operand], offset)
    }

    /// Parses `[key]` or `[?key]`.
    fn parse_index(&mut self, operand: Expr) -> Parsed {
        let offset = self.advance();
        let access = self.parse_access();
        let key = self.parse_expression()?;
        self.expect("]")?;
        new_expr(Node::Index { operand, key, access }, offset)
    }

    /// Parses `.field`, `.?field` or `.method(arguments)`.
    fn parse_selection(&mut self, operand: Expr) -> Parsed {
        let offset = self.advance();
        let access = self.parse_access();
        let Ok(field) = self.expect_identifier() else {
            let found = self.tokens.get(self.position).map_or("", |token| token.text);
            return Err(self.syntax_error(&format!("no viable alternative at input '.{found}'")));
        };
        if access == Access::Plain && self.peek() == "(" {
            return self.parse_call(field, Some(operand));
        }
        new_expr(Node::Select { operand, field: field.to_owned(), access }, offset)
    }

    fn parse_access(&mut self) -> Access {
        if self.skip("?") { Access::Optional } else { Access::Plain }
    }

    /// Parses the parenthesised arguments of a function, or of a method of `receiver`.
    fn parse_call(&mut self, name: &str, receiver: Option<Expr>) -> Parsed {
        let offset = self.advance();
        let is_method = receiver.is_some();
        let mut arguments = Vec::from_iter(receiver);
        let mut has_more = self.peek() != ")";
        while has_more {
            arguments.push(self.parse_expression()?);
            has_more = self.skip(",");
        }
        self.expect(")")?;
        let call = Call { name: name.to_owned(), is_method, arguments, overloads: Vec::new() };
        new_expr(macros::expand(call)?, offset)
    }

    fn parse_primary(&mut self) -> Parsed {
        match self.peek() {
            "(" => self.parse_parenthesized(),
            "[" => self.parse_list(),
            "{" => self.parse_map(),
            "." => self.parse_name(),
            _ if self.is_identifier_at(0) => self.parse_name(),
            _ => self.parse_literal(),
        }
    }

    fn parse_parenthesized(&mut self) -> Parsed {
        self.advance();
        let inner = self.parse_expression()?;
        self.expect(")")?;
        Ok(inner)
    }

    fn parse_literal(&mut self) -> Parsed {
        let offset = self.offset();
        let is_negative = self.is_at_negative_number();
        if is_negative {
            self.advance();
        }
        let value = match self.kind_at(0) {
            Some(&TokenKind::Int(magnitude)) => {
                let value = if is_negative {
                    -i128::from(magnitude)
                } else {
                    i128::from(magnitude)
                };
                Val::Int(value.try_into().map_err(|_| Issue::new(offset, "invalid int literal"))?)
            }
            Some(TokenKind::Literal(Val::Double(magnitude))) if is_negative => Val::Double(-magnitude),
            Some(TokenKind::Literal(value)) => value.clone(),
            _ => return Err(self.unexpected(EXPRESSION_STARTS)),
        };
        self.advance();
        new_expr(Node::Literal(value), offset)
    }

    /// Parses what begins with a name: a variable, the call of a function, or the literal of an object.
    fn parse_name(&mut self) -> Parsed {
        // A leading dot asks for the root namespace, which is the only one here.
        self.skip(".");
        let offset = self.offset();
        let name = self.expect_identifier()?;

        // `a.b.c` is a type's name if a brace follows it. Otherwise only `a` is read here, and the rest are selections.
        let mut dotted_tokens = 0;
        while self.text_at(dotted_tokens) == "." && self.is_identifier_at(dotted_tokens + 1) {
            dotted_tokens += 2;
        }
        if self.text_at(dotted_tokens) == "{" {
            return self.parse_object(name, dotted_tokens);
        }

        if is_reserved(name) {
            return Err(Issue::new(offset, format!("reserved identifier: {name}")));
        }
        if self.peek() == "(" {
            return self.parse_call(name, None);
        }
        new_expr(Node::Identifier(name.to_owned()), offset)
    }

    fn parse_list(&mut self) -> Parsed {
        let offset = self.offset();
        let elements = self.parse_entries("]", Self::parse_element)?;
        new_expr(Node::List(elements), offset)
    }

    fn parse_map(&mut self) -> Parsed {
        let offset = self.offset();
        let entries = self.parse_entries("}", |parser, is_optional| {
            let key = parser.parse_expression()?;
            parser.expect(":")?;
            Ok(MapEntry { key, element: parser.parse_element(is_optional)? })
        })?;
        new_expr(Node::Map(entries), offset)
    }

    /// Parses an object's literal whose type name begins with `first_part` and goes on for `dotted_tokens` more tokens.
    fn parse_object(&mut self, first_part: &str, dotted_tokens: usize) -> Parsed {
        let mut type_name = first_part.to_owned();
        for _ in 0..dotted_tokens {
            type_name.push_str(self.peek());
            self.advance();
        }
        let offset = self.offset();
        let fields = self.parse_entries("}", |parser, is_optional| {
            let name = parser.expect_identifier()?.to_owned();
            parser.expect(":")?;
            Ok(FieldInitializer { name, element: parser.parse_element(is_optional)? })
        })?;
        new_expr(Node::Object { type_name, fields }, offset)
    }

    fn parse_element(&mut self, is_optional: bool) -> Parsed<Element> {
        Ok(Element { value: self.parse_expression()?, is_optional })
    }

    /// Parses an opening bracket, entries with commas between or after them, and the `closing` bracket. `parse_entry`
    /// is told whether a `?` came before its entry.
    fn parse_entries<T>(
        &mut self,
        closing: &str,
        parse_entry: impl Fn(&mut Self, bool) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.advance();
        let mut entries = Vec::new();
        while self.peek() != closing {
            let is_optional = self.skip("?");
            entries.push(parse_entry(self, is_optional)?);
            if !self.skip(",") {
                break;
            }
        }
        if !self.skip(closing) {
            return Err(self.unexpected(&format!("{{'{closing}', ','}}")));
        }
        Ok(entries)
    }

    /// Runs a rule one level deeper. Every cycle among the rules passes through here.
    fn descend(&mut self, rule: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(Issue::too_deep(self.offset()));
        }
        self.depth += 1;
        let parsed = rule(self);
        self.depth -= 1;
        parsed
    }
}

/// Access to the tokens. In these methods, `ahead` counts from the next token.
impl<'s> Parser<'s> {
    fn peek(&self) -> &'s str {
        self.text_at(0)
    }

    fn text_at(&self, ahead: usize) -> &'s str {
        self.tokens.get(self.position + ahead).map_or(END, |token| token.text)
    }

    fn kind_at(&self, ahead: usize) -> Option<&TokenKind> {
        self.tokens.get(self.position + ahead).map(|token| &token.kind)
    }

    fn is_identifier_at(&self, ahead: usize) -> bool {
        matches!(self.kind_at(ahead), Some(TokenKind::Identifier))
    }

    fn is_at_negative_number(&self) -> bool {
        self.peek() == "-" && matches!(self.kind_at(1), Some(TokenKind::Int(_) | TokenKind::Literal(Val::Double(_))))
    }

    /// The offset of the next token in the source.
    fn offset(&self) -> usize {
        self.tokens.get(self.position).map_or(self.source_length, |token| token.offset)
    }

    /// Consumes the next token, and returns its offset.
    fn advance(&mut self) -> usize {
        let offset = self.offset();
        self.position += 1;
        offset
    }

    /// Consumes the next token if it is `symbol`, and returns whether it was.
    fn skip(&mut self, symbol: &str) -> bool {
        let is_next = self.peek() == symbol;
        if is_next {
            self.advance();
        }
        is_next
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.skip(symbol) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("'{symbol}'")))
        }
    }

    fn expect_identifier(&mut self) -> Parsed<&'s str> {
        if !self.is_identifier_at(0) {
            return Err(self.unexpected("IDENTIFIER"));
        }
        let name = self.peek();
        self.advance();
        Ok(name)
    }

    /// The issue for a next token that is not the `expected` one, which is given as ANTLR would name it.
    fn unexpected(&self, expected: &str) -> Issue {
        let found = self.peek();
        if self.text_at(1) == expected.trim_matches('\'') {
            self.syntax_error(&format!("extraneous input '{found}' expecting {expected}"))
        } else if found == END && matches!(expected, "')'" | "']'") {
            self.syntax_error(&format!("missing {expected} at '{END}'"))
        } else {
            self.syntax_error(&format!("mismatched input '{found}' expecting {expected}"))
        }
    }

    fn syntax_error(&self, message: &str) -> Issue {
        Issue::new(self.offset(), format!("Syntax error: {message}"))
    }
}

/// Makes an expression, unless it would be too deep. A chain such as `a + b + c` is deep without the parser recursing.
fn new_expr(node: Node, offset: usize) -> Parsed {
    let expr = Expr::new(node, offset);
    if expr.depth > MAX_DEPTH {
        Err(Issue::too_deep(offset))
    } else {
        Ok(expr)
    }
}

fn new_function_call(name: &str, arguments: Vec<Expr>, offset: usize) -> Parsed {
    new_expr(
        Node::Call(Call { name: name.to_owned(), is_method: false, arguments, overloads: Vec::new() }),
        offset,
    )
}

fn new_binary(left: Expr, operator: &str, right: Expr, offset: usize) -> Parsed {
    match operator {
        "||" => new_logical(left, LogicalOperator::Or, right, offset),
        "&&" => new_logical(left, LogicalOperator::And, right, offset),
        "in" => new_function_call("@in", vec![left, right], offset),
        _ => new_function_call(&format!("_{operator}_"), vec![left, right], offset),
    }
}

/// Adds `right` to `left` if that is a chain of the same operator, so that a long chain does not become deep.
fn new_logical(mut left: Expr, operator: LogicalOperator, right: Expr, offset: usize) -> Parsed {
    if let Node::Logical { operator: left_operator, terms } = &mut *left.node
        && *left_operator == operator
        && right.depth < MAX_DEPTH
    {
        left.depth = left.depth.max(right.depth + 1);
        terms.push(right);
        return Ok(left);
    }
    new_expr(Node::Logical { operator, terms: vec![left, right] }, offset)
}
