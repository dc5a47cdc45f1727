//! The type checker. It gives each node of a tree its type, and finds what each name and call refers to.

mod literals;
mod names;
mod ty;

use std::collections::BTreeSet;

pub use literals::{check_literals, fold_constants};
pub use ty::{Kind, Ty};
use ty::{Solver, listed};

use crate::library::Message;
use crate::syntax::{Access, Call, Expr, Item, Loop, Macro, Mistake, Node};
use crate::types::Type;
use crate::{Environment, library};

const BOOL: Ty = Ty::Plain(Kind::Bool);

type Checked<T = Ty> = Result<T, Mistake>;

/// What an expression reads.
#[derive(Debug, Default)]
pub struct Reads {
    /// `variable`, and `variable.field` for a field selected straight from one.
    pub names: BTreeSet<String>,
    /// The depth of the deepest of `variables`.
    pub depth: usize,
}

pub fn check(expr: &mut Expr, environment: &Environment) -> Result<Reads, Vec<Mistake>> {
    let mut checker = Checker {
        environment,
        solver: Solver::default(),
        locals: Vec::new(),
        reads: Reads::default(),
        mistakes: Vec::new(),
    };
    checker.visit(expr);
    if !checker.mistakes.is_empty() {
        return Err(checker.mistakes);
    }
    checker.settle(expr);
    Ok(checker.reads)
}

struct Checker<'e> {
    environment: &'e Environment,
    solver: Solver,
    locals: Vec<(String, Ty)>,
    reads: Reads,
    mistakes: Vec<Mistake>,
}

fn no_overload(name: &str, method: bool, given: &[Ty], at: usize) -> Mistake {
    let applied = match given {
        [target, rest @ ..] if method => format!("{target}.({})", listed(rest)),
        _ => format!("({})", listed(given)),
    };
    Mistake::new(at, format!("found no matching overload for '{name}' applied to '{applied}'"))
}

fn mismatch(wanted: &Ty, found: &Expr) -> Mistake {
    Mistake::new(found.at, format!("expected type '{wanted}' but found '{}'", found.ty))
}

fn undeclared(name: &str, at: usize) -> Mistake {
    Mistake::new(at, format!("undeclared reference to '{name}' (in container '')"))
}

fn undefined(field: &str, at: usize) -> Mistake {
    Mistake::new(at, format!("undefined field '{field}'"))
}

/// A field of an object's type. The literals of mutations take any field.
fn field_type(object: &Type, field: &str, at: usize) -> Checked {
    match object.field(field) {
        Some((_, declared)) => Ok(declared.into()),
        None if names::is_open(object.name()) => Ok(Ty::Dyn),
        None => Err(undefined(field, at)),
    }
}

impl Checker<'_> {
    /// A part with a mistake is taken for `dyn`, so that the rest is checked too and is not blamed for it.
    fn visit(&mut self, expr: &mut Expr) -> Ty {
        let at = expr.at;
        let ty = match &mut *expr.node {
            Node::Literal(value) => Ok(Ty::Plain(value.kind())),
            Node::Index(of, key, access) => self.index(of, key, *access, at),
            Node::Call(call) => self.call(call, at),
            Node::Logic(_, terms) => {
                terms.iter_mut().for_each(|term| self.expect(term, &BOOL));
                Ok(BOOL)
            }
            Node::Choice(test, yes, no) => self.choice([test, yes, no], at),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Object(name, fields) => self.object(name, fields, at),
            Node::Loop(each) if each.kind == Macro::SortBy && !self.environment.allows("sortBy") => {
                Err(undeclared("sortBy", at))
            }
            Node::Loop(each) if each.kind == Macro::Bind && !self.environment.bindings => Err(undeclared("cel", at)),
            Node::Loop(each) => self.each(each),
            _ => self.reference(expr),
        };
        expr.ty = match ty {
            Ok(ty) => self.solver.solved(&ty),
            Err(mistake) => {
                self.mistakes.push(mistake);
                Ty::Dyn
            }
        };
        expr.ty.clone()
    }

    /// Whatever is still unknown at the end may be anything.
    fn settle(&self, expr: &mut Expr) {
        let known = |ty: &Ty| if let Ty::Unknown(_) = ty { Ty::Dyn } else { ty.clone() };
        expr.ty = self.solver.solved(&expr.ty).mapped(&known);
        expr.node.children().into_iter().for_each(|child| self.settle(child));
    }

    fn expect(&mut self, expr: &mut Expr, wanted: &Ty) {
        let given = self.visit(expr);
        if !self.solver.fit(&[given], std::slice::from_ref(wanted)) {
            self.mistakes.push(mismatch(wanted, expr));
        }
    }

    fn reference(&mut self, expr: &mut Expr) -> Checked {
        if let Some(ty) = self.resolve(expr)? {
            return Ok(ty);
        }
        let Node::Select(of, field, access) = &mut *expr.node else {
            return Err(undeclared(expr.name().unwrap_or_default(), expr.at));
        };
        self.visit(of);
        self.select(of, field, *access, expr.at)
    }

    fn select(&mut self, of: &Expr, field: &str, access: Access, at: usize) -> Checked {
        if let Node::Variable(name, _) = &*of.node {
            self.reads.names.insert(format!("{name}.{field}"));
        }
        let inside = of.ty.inside_optional();
        let found = match inside.unwrap_or(&of.ty) {
            Ty::Holding(Kind::Map, parts) => parts[1].clone(),
            Ty::Object(object) => field_type(object, field, at)?,
            Ty::Dyn | Ty::Unknown(_) => Ty::Dyn,
            other => return Err(Mistake::new(at, format!("type '{other}' does not support field selection"))),
        };
        Ok(match access {
            Access::Test => BOOL,
            Access::Plain if inside.is_none() => found,
            _ => Kind::Optional.of([found]),
        })
    }

    fn index(&mut self, of: &mut Expr, key: &mut Expr, access: Access, at: usize) -> Checked {
        let given = [self.visit(of), self.visit(key)];
        let inside = given[0].inside_optional();
        let found = match inside.unwrap_or(&given[0]) {
            Ty::Holding(Kind::List, parts) if self.solver.fit(&given[1..], &[Ty::Plain(Kind::Int)]) => parts[0].clone(),
            Ty::Holding(Kind::Map, parts) if self.solver.fit(&given[1..], &parts[..1]) => parts[1].clone(),
            Ty::Dyn | Ty::Unknown(_) => Ty::Dyn,
            _ => return Err(no_overload(if access == Access::Plain { "_[_]" } else { "_[?_]" }, false, &given, at)),
        };
        Ok(if access == Access::Plain && inside.is_none() {
            found
        } else {
            Kind::Optional.of([found])
        })
    }

    fn call(&mut self, call: &mut Call, at: usize) -> Checked {
        names::qualify(call);
        for argument in &mut call.arguments {
            self.visit(argument);
        }
        self.choose(call, at)
    }

    fn choose(&mut self, call: &mut Call, at: usize) -> Checked {
        let allowed = self.environment.allows(&call.name);
        let overloads = library::overloads(&call.name).filter(|_| allowed).ok_or_else(|| undeclared(&call.name, at))?;
        let given: Vec<Ty> = call.arguments.iter().map(|argument| argument.ty.clone()).collect();
        let mut result = None;
        for overload in overloads.iter().filter(|each| each.method == call.method && each.takes.len() == given.len()) {
            let parameter = self.solver.unknown();
            let parameters = [parameter, self.solver.unknown()];
            let fresh = |ty: &Ty| {
                ty.mapped(&|ty| {
                    if let Ty::Unknown(n) = ty {
                        parameters[*n].clone()
                    } else {
                        ty.clone()
                    }
                })
            };
            if self.solver.fit(&given, &overload.takes.iter().map(fresh).collect::<Vec<_>>()) {
                let gives = self.solver.solved(&fresh(&overload.gives));
                result = Some(if result.is_some_and(|earlier| earlier != gives) {
                    Ty::Dyn
                } else {
                    gives
                });
                call.overloads.push(overload);
            }
        }
        result.ok_or_else(|| no_overload(&call.name, call.method, &given, at))
    }

    fn choice(&mut self, [test, yes, no]: [&mut Expr; 3], at: usize) -> Checked {
        let given = [self.visit(test), self.visit(yes), self.visit(no)];
        let either = self.solver.unknown();
        if self.solver.fit(&given, &[BOOL, either.clone(), either.clone()]) {
            return Ok(either);
        }
        Err(no_overload("_?_:_", false, &given, at))
    }

    fn item(&mut self, item: &mut Item) -> Checked {
        let ty = self.visit(&mut item.value);
        match ty.inside_optional() {
            Some(inner) if item.optional => Ok(inner.clone()),
            None if item.optional && ty != Ty::Dyn => Err(mismatch(&Kind::Optional.of([ty]), &item.value)),
            _ => Ok(ty),
        }
    }

    /// The one type of an aggregate's members.
    fn common(&mut self, members: Vec<Ty>) -> Ty {
        let joined = members.into_iter().reduce(|earlier, next| {
            let pair = [earlier, next];
            let fits = self.solver.fit(&pair[..1], &pair[1..]);
            let [earlier, next] = pair;
            if fits { earlier.looser(next) } else { Ty::Dyn }
        });
        joined.unwrap_or_else(|| self.solver.unknown())
    }

    fn list(&mut self, items: &mut [Item]) -> Checked {
        let mut members = Vec::new();
        for item in items {
            members.push(self.item(item)?);
        }
        Ok(Kind::List.of([self.common(members)]))
    }

    fn map(&mut self, entries: &mut [(Expr, Item)]) -> Checked {
        let mut keys = Vec::new();
        let mut values = Vec::new();
        for (key, item) in entries {
            keys.push(self.visit(key));
            values.push(self.item(item)?);
        }
        Ok(Kind::Map.of([self.common(keys), self.common(values)]))
    }

    fn object(&mut self, name: &str, fields: &mut [(String, Item)], at: usize) -> Checked {
        if let Some(message) = Message::named(name) {
            self.fields(fields, |field, at| message.field_type(field).ok_or_else(|| undefined(field, at)))?;
            return Ok(message.ty());
        }
        let object = names::literal_type(name)
            .filter(|_| self.environment.mutations)
            .ok_or_else(|| undeclared(name, at))?;
        self.fields(fields, |field, at| field_type(&object, field, at))?;
        Ok(Ty::Object(object))
    }

    fn fields(&mut self, fields: &mut [(String, Item)], type_of: impl Fn(&str, usize) -> Checked) -> Checked<()> {
        for (field, item) in fields {
            let pair = [self.item(item)?, type_of(field, item.value.at)?];
            if !self.solver.fit(&pair[..1], &pair[1..]) {
                let what =
                    format!("expected type of field '{field}' is '{}' but provided type is '{}'", pair[1], pair[0]);
                return Err(Mistake::new(item.value.at, what));
            }
        }
        Ok(())
    }

    fn each(&mut self, each: &mut Loop) -> Checked {
        self.visit(&mut each.range);
        let outer = self.locals.len();
        self.locals.extend(each.names.iter().cloned().zip(variable_types(each)?));
        if let Some(filter) = &mut each.filter {
            self.expect(filter, &BOOL);
        }
        self.visit(&mut each.body);
        let first = self.locals[outer].1.clone();
        self.locals.truncate(outer);
        self.loop_result(each, first)
    }

    fn loop_result(&mut self, each: &Loop, first: Ty) -> Checked {
        let body = each.body.ty.clone();
        let wanted = match each.kind {
            Macro::All | Macro::Exists | Macro::ExistsOne => BOOL,
            Macro::MapEntries => Kind::Map.of([self.solver.unknown(), self.solver.unknown()]),
            Macro::OptFlatMap => Kind::Optional.of([self.solver.unknown()]),
            Macro::Bind => return Ok(body),
            Macro::List => return Ok(Kind::List.of([body])),
            Macro::Map => return Ok(Kind::Map.of([first, body])),
            Macro::OptMap => return Ok(Kind::Optional.of([body])),
            Macro::SortBy if body == Ty::Dyn || body.kind().is_some_and(Kind::is_ordered) => {
                return Ok(Kind::List.of([first]));
            }
            Macro::SortBy => return Err(no_overload("sortBy", true, &[each.range.ty.clone(), body], each.body.at)),
        };
        if self.solver.fit(&[body], std::slice::from_ref(&wanted)) {
            Ok(wanted)
        } else {
            Err(mismatch(&wanted, &each.body))
        }
    }
}

fn variable_types(each: &Loop) -> Checked<Vec<Ty>> {
    let range = &each.range.ty;
    let at = each.range.at;
    let on_optional = matches!(each.kind, Macro::OptMap | Macro::OptFlatMap);
    match range {
        _ if each.kind == Macro::Bind => Ok(vec![range.clone()]),
        Ty::Dyn | Ty::Unknown(_) => Ok(vec![Ty::Dyn; 2]),
        Ty::Holding(Kind::Optional, parts) if on_optional => Ok(parts.to_vec()),
        _ if on_optional => Err(no_overload("hasValue", true, std::slice::from_ref(range), at)),
        Ty::Holding(Kind::List, parts) if each.names.len() == 2 => Ok(vec![Ty::Plain(Kind::Int), parts[0].clone()]),
        Ty::Holding(Kind::List, parts) => Ok(parts.to_vec()),
        Ty::Holding(Kind::Map, parts) if each.kind != Macro::SortBy => Ok(parts.to_vec()),
        _ => Err(Mistake::new(
            at,
            format!("expression of type '{range}' cannot be range of a comprehension (must be list, map, or dynamic)"),
        )),
    }
}
