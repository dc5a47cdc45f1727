//! The grammar, by recursive descent with a bound on depth.

use super::lexer::{Class, Token, tokens};
use super::{Access, Call, Expr, Item, MAX_DEPTH, Mistake, Node, macros};
use crate::run::Val;
use crate::types::is_reserved;

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+", "-"], &["*", "/", "%"]];
/// What may begin an expression, as upstream lists it.
const BEGINNINGS: &str =
    "{'[', '{', '(', '.', '-', '!', 'true', 'false', 'null', NUM_FLOAT, NUM_INT, NUM_UINT, STRING, BYTES, IDENTIFIER}";

type Parsed<T = Expr> = Result<T, Mistake>;

pub fn parse(source: &str) -> Parsed {
    let mut parser = Parser { tokens: tokens(source)?, next: 0, end: source.len(), depth: 0 };
    let expr = parser.expression()?;
    if parser.next < parser.tokens.len() {
        Err(parser.unexpected("<EOF>"))
    } else {
        Ok(expr)
    }
}

struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    next: usize,
    end: usize,
    depth: usize,
}

fn node(node: Node, at: usize) -> Parsed {
    let expr = Expr::new(node, at);
    if expr.depth > MAX_DEPTH {
        Err(Mistake::too_deep(at))
    } else {
        Ok(expr)
    }
}

fn call(name: &str, method: bool, arguments: Vec<Expr>, at: usize) -> Parsed {
    node(macros::expand(Call { name: name.to_owned(), method, arguments, overloads: Vec::new() })?, at)
}

fn operation(mut left: Expr, sign: &str, right: Expr, at: usize) -> Parsed {
    match (sign, &mut *left.node) {
        ("||" | "&&", Node::Logic(decisive, terms)) if *decisive == (sign == "||") && right.depth < MAX_DEPTH => {
            left.depth = left.depth.max(right.depth + 1);
            terms.push(right);
            Ok(left)
        }
        ("||" | "&&", _) => node(Node::Logic(sign == "||", vec![left, right]), at),
        ("in", _) => call("@in", false, vec![left, right], at),
        _ => call(&format!("_{sign}_"), false, vec![left, right], at),
    }
}

impl<'s> Parser<'s> {
    fn text(&self, ahead: usize) -> &'s str {
        self.tokens.get(self.next + ahead).map_or("<EOF>", |token| token.text)
    }

    fn class(&self, ahead: usize) -> Option<&Class> {
        self.tokens.get(self.next + ahead).map(|token| &token.class)
    }

    fn at(&self) -> usize {
        self.tokens.get(self.next).map_or(self.end, |token| token.at)
    }

    fn take(&mut self, sign: &str) -> bool {
        let found = self.text(0) == sign;
        self.next += usize::from(found);
        found
    }

    fn unexpected(&self, wanted: &str) -> Mistake {
        let found = self.text(0);
        if self.text(1) == wanted.trim_matches('\'') {
            self.syntax_error(&format!("extraneous input '{found}' expecting {wanted}"))
        } else if found == "<EOF>" && matches!(wanted, "')'" | "']'") {
            self.syntax_error(&format!("missing {wanted} at '<EOF>'"))
        } else {
            self.syntax_error(&format!("mismatched input '{found}' expecting {wanted}"))
        }
    }

    fn syntax_error(&self, what: &str) -> Mistake {
        Mistake::new(self.at(), format!("Syntax error: {what}"))
    }

    fn expect(&mut self, sign: &str) -> Parsed<()> {
        if self.take(sign) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("'{sign}'")))
        }
    }

    fn word(&mut self) -> Parsed<&'s str> {
        let (Some(Class::Word), word) = (self.class(0), self.text(0)) else {
            return Err(self.unexpected("IDENTIFIER"));
        };
        self.next += 1;
        Ok(word)
    }

    /// Every recursion passes through here.
    fn nested(&mut self, part: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(Mistake::too_deep(self.at()));
        }
        self.depth += 1;
        let parsed = part(self);
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let test = parser.binary(0)?;
            if parser.text(0) == "?" { parser.choice(test) } else { Ok(test) }
        })
    }

    fn choice(&mut self, test: Expr) -> Parsed {
        let at = self.at();
        self.next += 1;
        let yes = self.binary(0)?;
        self.expect(":")?;
        node(Node::Choice(test, yes, self.expression()?), at)
    }

    fn binary(&mut self, loosest: usize) -> Parsed {
        let mut left = self.unary()?;
        while let Some(level) = (loosest..OPERATORS.len()).find(|level| OPERATORS[*level].contains(&self.text(0))) {
            let sign = self.text(0);
            let at = self.at();
            self.next += 1;
            left = operation(left, sign, self.nested(|parser| parser.binary(level + 1))?, at)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        let sign = self.text(0);
        let at = self.at();
        let mut odd = false;
        while matches!(sign, "!" | "-") && !self.at_negative_number() && self.take(sign) {
            odd = !odd;
        }
        let mut operand = self.primary()?;
        while matches!(self.text(0), "." | "[") {
            operand = self.suffix(operand)?;
        }
        if odd {
            call(if sign == "!" { "!_" } else { "-_" }, false, vec![operand], at)
        } else {
            Ok(operand)
        }
    }

    fn at_negative_number(&self) -> bool {
        self.text(0) == "-" && matches!(self.class(1), Some(Class::Int(_) | Class::Literal(Val::Double(_))))
    }

    fn suffix(&mut self, operand: Expr) -> Parsed {
        let at = self.at();
        let index = self.text(0) == "[";
        self.next += 1;
        let access = if self.take("?") { Access::Optional } else { Access::Plain };
        if index {
            let key = self.expression()?;
            self.expect("]")?;
            return node(Node::Index(operand, key, access), at);
        }
        let field = self.word().map_err(|_| {
            let found = self.tokens.get(self.next).map_or("", |token| token.text);
            self.syntax_error(&format!("no viable alternative at input '.{found}'"))
        })?;
        if access == Access::Plain && self.text(0) == "(" {
            return self.arguments(field, vec![operand]);
        }
        node(Node::Select(operand, field.to_owned(), access), at)
    }

    fn arguments(&mut self, name: &str, mut arguments: Vec<Expr>) -> Parsed {
        let at = self.at();
        let method = !arguments.is_empty();
        self.next += 1;
        let mut more = self.text(0) != ")";
        while more {
            arguments.push(self.expression()?);
            more = self.take(",");
        }
        self.expect(")")?;
        call(name, method, arguments, at)
    }

    fn primary(&mut self) -> Parsed {
        match (self.text(0), self.class(0)) {
            ("(", _) => {
                self.next += 1;
                let inner = self.expression();
                inner.and_then(|inner| self.expect(")").map(|()| inner))
            }
            ("[", _) => self.list(),
            ("{", _) => self.map(),
            (".", _) | (_, Some(Class::Word)) => self.named(),
            _ => self.literal(),
        }
    }

    fn literal(&mut self) -> Parsed {
        let at = self.at();
        let sign = if self.at_negative_number() { -1 } else { 1 };
        self.next += usize::from(sign < 0);
        let value = match self.class(0) {
            Some(Class::Int(magnitude)) => Val::Int(
                (i128::from(*magnitude) * i128::from(sign))
                    .try_into()
                    .map_err(|_| Mistake::new(at, "invalid int literal"))?,
            ),
            Some(Class::Literal(Val::Double(magnitude))) => Val::Double(magnitude * f64::from(sign)),
            Some(Class::Literal(value)) => value.clone(),
            _ => return Err(self.unexpected(BEGINNINGS)),
        };
        self.next += 1;
        node(Node::Literal(value), at)
    }

    fn named(&mut self) -> Parsed {
        self.take(".");
        let at = self.at();
        let name = self.word()?;
        let mut ahead = 0;
        while self.text(ahead) == "." && matches!(self.class(ahead + 1), Some(Class::Word)) {
            ahead += 2;
        }
        if self.text(ahead) == "{" {
            self.object(name, ahead)
        } else if is_reserved(name) {
            Err(Mistake::new(at, format!("reserved identifier: {name}")))
        } else if self.text(0) == "(" {
            self.arguments(name, Vec::new())
        } else {
            node(Node::Name(name.to_owned()), at)
        }
    }

    fn list(&mut self) -> Parsed {
        let at = self.at();
        let items = self.aggregate("]", |parser, optional| Ok(Item { value: parser.expression()?, optional }))?;
        node(Node::List(items), at)
    }

    fn map(&mut self) -> Parsed {
        let at = self.at();
        let entries = self.aggregate("}", |parser, optional| Ok((parser.expression()?, parser.value(optional)?)))?;
        node(Node::Map(entries), at)
    }

    /// The type's name goes on for `more` tokens after `first`.
    fn object(&mut self, first: &str, more: usize) -> Parsed {
        let name = [first].into_iter().chain((0..more).map(|ahead| self.text(ahead))).collect();
        self.next += more;
        let at = self.at();
        let fields =
            self.aggregate("}", |parser, optional| Ok((parser.word()?.to_owned(), parser.value(optional)?)))?;
        node(Node::Object(name, fields), at)
    }

    fn value(&mut self, optional: bool) -> Parsed<Item> {
        self.expect(":")?;
        Ok(Item { value: self.expression()?, optional })
    }

    fn aggregate<T>(&mut self, close: &str, one: impl Fn(&mut Self, bool) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut all = Vec::new();
        self.next += 1;
        while self.text(0) != close {
            let optional = self.take("?");
            all.push(one(self, optional)?);
            if !self.take(",") {
                break;
            }
        }
        if self.take(close) {
            Ok(all)
        } else {
            Err(self.unexpected(&format!("{{'{close}', ','}}")))
        }
    }
}
