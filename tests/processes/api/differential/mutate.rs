//! Changes to an object, driven by its schema. They go through every field in turn, so that none is left out.

use fastrand::Rng;
use keelson_model::ValueExt;
use keelson_model::schema::{Field, Struct, Type};
use serde_json::Value;

use super::values::{Values, fields, struct_of, visit_structs};

/// These say where a request goes or what it replaces, or are the server's to write.
const LEFT_ALONE: [&str; 6] = ["namespace", "uid", "resourceVersion", "creationTimestamp", "managedFields", "selfLink"];

/// One step on the path to a field: a struct, and one of its fields.
type Step = (&'static Struct, &'static Field);

/// Makes changed copies of the objects of one kind.
pub struct Mutator<'a> {
    pub random: Rng,
    values: &'a Values,
    schema: &'static Struct,
    /// The way to each field, in a random order.
    paths: Vec<Vec<Step>>,
    next: usize,
}

fn changeable(schema: &'static Struct) -> Vec<Step> {
    let left_alone = |(owner, field): &Step| owner.name == "meta.v1.ObjectMeta" && LEFT_ALONE.contains(&&*field.name);
    fields(schema).into_iter().filter(|step| !left_alone(step)).collect()
}

/// Adds the path to every field that can be changed, at any depth below `above`.
fn collect_paths(schema: &'static Struct, above: &[Step], paths: &mut Vec<Vec<Step>>) {
    for step in changeable(schema) {
        let path = [above, &[step]].concat();
        let inner = match &step.1.value {
            Type::List(item) | Type::Map(item) => struct_of(item),
            other => struct_of(other),
        };
        // A JSON schema holds others without end. Those are reached where a seed has them.
        if let Some(inner) = inner.filter(|inner| path.iter().all(|(owner, _)| owner.name != inner.name)) {
            collect_paths(inner, &path, paths);
        }
        paths.push(path);
    }
}

impl<'a> Mutator<'a> {
    pub fn new(schema: &'static Struct, values: &'a Values, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut paths = Vec::new();
        collect_paths(schema, &[], &mut paths);
        random.shuffle(&mut paths);
        Self { random, values, schema, paths, next: 0 }
    }

    pub fn field_count(&self) -> usize {
        self.paths.len()
    }

    /// Changes the next field in turn, and perhaps others that are near what the object has. With `status`, only fields
    /// under it are changed, and otherwise only others.
    pub fn mutant(&mut self, parent: &Value, status: bool) -> Value {
        let mut object = parent.clone();
        let fits = |first: &str| (first == "status") == status;
        let mut turns = (0..self.paths.len()).map(|ahead| (self.next + ahead) % self.paths.len());
        if let Some(turn) = turns.find(|turn| fits(&self.paths[*turn][0].1.name)) {
            // Those that were passed over keep their turn.
            self.paths.swap(turn, self.next);
            self.change(&mut object, &self.paths[self.next].clone());
            self.next = (self.next + 1) % self.paths.len();
        }
        for _ in 0..self.random.choice([0, 0, 1, 1, 2]).unwrap() {
            let mut sites = Vec::new();
            visit_structs(&object, self.schema, "", &mut |pointer, value, schema| {
                let first = pointer.split('/').nth(1).unwrap_or_default();
                if fits(first) && first != "metadata" {
                    // What is there is as likely to be changed as all that is not.
                    let all = changeable(schema);
                    let present = all.iter().filter(|step| !value[&step.1.name].is_null()).copied().collect();
                    sites.extend([(pointer.to_owned(), all), (pointer.to_owned(), present)]);
                }
            });
            if let Some((pointer, steps)) = self.random.choice(sites)
                && let Some(step) = self.random.choice(steps)
            {
                self.change(object.pointer_mut(&pointer).unwrap(), &[step]);
            }
        }
        object
    }

    /// Sets, drops or spoils the field at the end of `path`, making what lies on the way if it is missing.
    fn change(&mut self, holder: &mut Value, path: &[Step]) {
        let (owner, field) = path[0];
        let rest = &path[1..];
        let random = &mut self.random;
        let values = self.values;
        let present = holder.take_field(&field.name);
        let mut value = match random.u8(..10) {
            _ if !rest.is_empty() && !present.is_null() => present,
            _ if !rest.is_empty() => values.likely(random, owner, field),
            0..2 if !present.is_null() => return,
            0..5 => values.likely(random, owner, field),
            _ => values.edge(random, field, &field.value, &present),
        };
        let inner = match (&field.value, &mut value) {
            _ if rest.is_empty() => None,
            (Type::List(_), Value::Array(items)) => random.choice(items),
            (Type::Map(_), Value::Object(entries)) => random.choice(entries.values_mut()),
            (_, whole) => Some(whole),
        };
        if let Some(inner) = inner.filter(|inner| inner.is_object()) {
            self.change(inner, rest);
        }
        holder.set(&field.name, value);
    }
}
