//! Reads the type declarations of Go packages.
//!
//! This is not a parser of Go. It goes line by line, and relies on the layout that gofmt gives a file.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Result;

/// A named type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// The import path, such as `k8s.io/api/core/v1`.
    pub package: String,
    pub name: String,
}

impl Name {
    pub fn new(package: &str, name: &str) -> Self {
        Self { package: package.to_owned(), name: name.to_owned() }
    }
}

#[derive(Clone, Debug)]
pub enum Type {
    /// Such as `int32`. `[]byte` is the built-in type `bytes`.
    Builtin(String),
    Named(Name),
    Pointer(Box<Type>),
    Slice(Box<Type>),
    /// A map, with the type of its values.
    Map(Box<Type>),
    Struct(Vec<Field>),
}

/// A field that has a `json` tag.
#[derive(Clone, Debug)]
pub struct Field {
    pub go_type: Type,
    /// Empty for an inlined struct.
    pub json_name: String,
    /// The rest of the `json` tag, such as `omitempty`.
    pub json_options: Vec<String>,
    /// The number in the `protobuf` tag.
    pub number: Option<u32>,
}

/// The declarations of one package, by name.
type Package = HashMap<String, Type>;

/// The packages under a folder. Each is read when it is first needed.
pub struct Sources {
    root: PathBuf,
    packages: HashMap<String, Package>,
}

impl Sources {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), packages: HashMap::new() }
    }

    /// The type that `name` is declared to be.
    pub fn declaration(&mut self, name: &Name) -> Result<Type> {
        if !self.packages.contains_key(&name.package) {
            let package = self.read_package(&name.package)?;
            self.packages.insert(name.package.clone(), package);
        }
        match self.packages[&name.package].get(&name.name) {
            Some(declared) => Ok(declared.clone()),
            None => Err(format!("{name:?} is not declared").into()),
        }
    }

    fn read_package(&self, import_path: &str) -> Result<Package> {
        let mut package = Package::new();
        let folder = self.root.join(import_path);
        for file in fs::read_dir(&folder).map_err(|error| format!("{}: {error}", folder.display()))? {
            let path = file?.path();
            if path.to_str().is_some_and(|path| path.ends_with(".go") && !path.ends_with("_test.go")) {
                read_file(import_path, &fs::read_to_string(path)?, &mut package);
            }
        }
        Ok(package)
    }
}

fn read_file(import_path: &str, text: &str, package: &mut Package) {
    let mut scope = FileScope { import_path, imports: HashMap::new() };
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            [path] | ["import", path] if path.starts_with("\"k8s.io/") => {
                let path = path.trim_matches('"');
                scope.imports.insert(path.rsplit('/').next().unwrap_or(path), path);
            }
            [alias, path] | ["import", alias, path] if path.starts_with("\"k8s.io/") => {
                scope.imports.insert(alias, path.trim_matches('"'));
            }
            // An indented declaration is local to a function.
            _ if !line.starts_with("type ") => {}
            ["type", name, "struct", "{"] => {
                let body = lines.by_ref().take_while(|line| *line != "}");
                let fields = body.filter_map(|line| scope.read_field(line)).collect();
                package.insert(name.to_owned(), Type::Struct(fields));
            }
            ["type", name, "=", underlying, ..] | ["type", name, underlying, ..] => {
                package.insert(name.to_owned(), scope.read_type(underlying));
            }
            _ => {}
        }
    }
}

/// What the names in one file refer to.
struct FileScope<'a> {
    /// The package that the file belongs to.
    import_path: &'a str,
    /// The imported packages of Kubernetes, by the names that the file uses for them.
    imports: HashMap<&'a str, &'a str>,
}

impl FileScope<'_> {
    /// Returns `None` for a comment, and for any line without a `json` tag.
    fn read_field(&self, line: &str) -> Option<Field> {
        let (declaration, tags) = line.split_once('`')?;
        if declaration.contains("//") {
            return None;
        }
        let tag = |opening| tags.split_once(opening).and_then(|(_, rest)| rest.split('"').next());
        let mut json_parts = tag("json:\"")?.split(',').map(str::to_owned);
        Some(Field {
            go_type: self.read_type(declaration.split_whitespace().last()?),
            json_name: json_parts.next()?,
            json_options: json_parts.collect(),
            number: tag("protobuf:\"").and_then(|tag| tag.split(',').nth(1)?.parse().ok()),
        })
    }

    fn read_type(&self, text: &str) -> Type {
        if text == "[]byte" {
            Type::Builtin("bytes".to_owned())
        } else if let Some(target) = text.strip_prefix('*') {
            Type::Pointer(Box::new(self.read_type(target)))
        } else if let Some(item) = text.strip_prefix("[]") {
            Type::Slice(Box::new(self.read_type(item)))
        } else if let Some((_, item)) = text.strip_prefix("map[").and_then(|rest| rest.split_once(']')) {
            Type::Map(Box::new(self.read_type(item)))
        } else if let Some((alias, name)) = text.split_once('.') {
            Type::Named(Name::new(self.imports.get(alias).unwrap_or(&alias), name))
        } else if text == "struct{}" {
            Type::Struct(Vec::new())
        } else if text.starts_with(char::is_lowercase) {
            Type::Builtin(text.to_owned())
        } else {
            Type::Named(Name::new(self.import_path, text))
        }
    }
}
