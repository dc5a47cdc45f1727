//! Reads the type declarations of Go packages that gofmt has formatted.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;

/// A type, by its package's import path and its own name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub package: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Type {
    Builtin(String),
    Named(Name),
    Pointer(Box<Type>),
    Slice(Box<Type>),
    Map(Box<Type>),
    Struct(Vec<Field>),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub value: Type,
    /// The parts of the `json` tag: the name, then options.
    pub json: Vec<String>,
    pub number: Option<u32>,
}

/// Packages under a folder, each read when it is first asked for.
pub struct Sources {
    root: PathBuf,
    packages: HashMap<String, HashMap<String, Type>>,
}

impl Sources {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), packages: HashMap::new() }
    }

    pub fn declaration(&mut self, name: &Name) -> Result<Type> {
        if !self.packages.contains_key(&name.package) {
            let mut types = HashMap::new();
            let folder = self.root.join(&name.package);
            for file in fs::read_dir(&folder).map_err(|error| format!("{}: {error}", folder.display()))? {
                let path = file?.path();
                if path.to_str().is_some_and(|path| path.ends_with(".go") && !path.ends_with("_test.go")) {
                    read_file(&name.package, &fs::read_to_string(path)?, &mut types);
                }
            }
            self.packages.insert(name.package.clone(), types);
        }
        Ok(self.packages[&name.package]
            .get(&name.name)
            .ok_or_else(|| format!("{name:?} is not declared"))?
            .clone())
    }
}

fn read_file(package: &str, text: &str, types: &mut HashMap<String, Type>) {
    let mut imports = HashMap::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [path] | ["import", path] if path.starts_with("\"k8s.io/") => {
                let path = path.trim_matches('"');
                imports.insert(path.rsplit('/').next().unwrap_or(path), path);
            }
            [alias, path] | ["import", alias, path] if path.starts_with("\"k8s.io/") => {
                imports.insert(alias, path.trim_matches('"'));
            }
            _ if !line.starts_with("type ") => {}
            ["type", name, "struct", "{"] => {
                let body = lines.by_ref().take_while(|line| *line != "}");
                let fields = body.filter_map(|line| read_field(line, package, &imports)).collect();
                types.insert(name.to_owned(), Type::Struct(fields));
            }
            ["type", name, "=", value, ..] | ["type", name, value, ..] => {
                types.insert(name.to_owned(), read_type(value, package, &imports));
            }
            _ => {}
        }
    }
}

fn read_field(line: &str, package: &str, imports: &HashMap<&str, &str>) -> Option<Field> {
    let (declaration, tags) = line.split_once('`').filter(|(declaration, _)| !declaration.contains("//"))?;
    let tag = |key| tags.split_once(key).and_then(|(_, rest)| rest.split('"').next());
    Some(Field {
        value: read_type(declaration.split_whitespace().last()?, package, imports),
        json: tag("json:\"")?.split(',').map(str::to_owned).collect(),
        number: tag("protobuf:\"").and_then(|tag| tag.split(',').nth(1)?.parse().ok()),
    })
}

fn read_type(text: &str, package: &str, imports: &HashMap<&str, &str>) -> Type {
    let inner = |text| Box::new(read_type(text, package, imports));
    let named = |package: &str, name: &str| Type::Named(Name { package: package.to_owned(), name: name.to_owned() });
    if text == "[]byte" {
        Type::Builtin("bytes".to_owned())
    } else if let Some(rest) = text.strip_prefix('*') {
        Type::Pointer(inner(rest))
    } else if let Some(rest) = text.strip_prefix("[]") {
        Type::Slice(inner(rest))
    } else if let Some((_, rest)) = text.strip_prefix("map[").and_then(|rest| rest.split_once(']')) {
        Type::Map(inner(rest))
    } else if let Some((alias, name)) = text.split_once('.') {
        named(imports.get(alias).unwrap_or(&alias), name)
    } else if text == "struct{}" {
        Type::Struct(Vec::new())
    } else if text.starts_with(char::is_lowercase) {
        Type::Builtin(text.to_owned())
    } else {
        named(package, text)
    }
}
