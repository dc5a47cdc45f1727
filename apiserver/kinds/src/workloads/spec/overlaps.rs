//! Warns of files in a volume that would hide one another: the same path twice, or a file in place of a directory.

use std::fmt;

use keelson_model::ValueExt;
use serde_json::Value;

use super::warnings::MAX_WARNINGS;

/// Files are compared in pairs, so only this many of a volume's files are compared.
const MAX_FILES: usize = 1000;

/// A file that the kubelet writes into a volume. It displays as a warning names it.
struct File<'a> {
    path: &'a str,
    /// Which source of a projected volume the file comes from. `None` in other volumes.
    projection: Option<Source<'a>>,
}

/// A volume's source, or one source of a projected volume. It displays as a warning names it.
#[derive(Clone, Copy)]
struct Source<'a> {
    /// The field that holds the source, such as `configMap`.
    kind: &'a str,
    value: &'a Value,
}

pub fn warn_of_overlapping_paths(volume: &Value, warnings: &mut Vec<String>) {
    let name = &volume["name"];
    for (kind, value) in volume.entries() {
        let source = Source { kind, value };
        let files = match source.kind {
            "configMap" | "secret" | "downwardAPI" => {
                source.paths().map(|path| File { path, projection: None }).collect()
            }
            "projected" => projected_files(volume, warnings),
            _ => continue,
        };
        for (index, file) in files.iter().enumerate().take(MAX_FILES) {
            for earlier in files[..index].iter().filter(|earlier| overlap(earlier.path, file.path)) {
                if warnings.len() >= MAX_WARNINGS {
                    return;
                }
                warnings.push(format!("volume {name} ({source}): overlapping paths: {file} with {earlier}"));
            }
        }
    }
}

/// Lists the files of a projected volume, and warns of its empty sources.
fn projected_files<'a>(volume: &'a Value, warnings: &mut Vec<String>) -> Vec<File<'a>> {
    let mut files = Vec::new();
    for projection in volume["projected"]["sources"].items() {
        let Some((kind, value)) = projection.entries().next() else {
            warnings.push(format!("volume {} (Projected) has no sources provided", volume["name"]));
            continue;
        };
        let source = Source { kind, value };
        files.extend(source.paths().map(|path| File { path, projection: Some(source) }));
    }
    files
}

fn overlap(left: &str, right: &str) -> bool {
    let is_inside = |inner: &str, outer| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
    left == right || is_inside(left, right) || is_inside(right, left)
}

impl<'a> Source<'a> {
    /// The paths of the source's `items`. A source that is a single file, such as a token, has a path of its own.
    fn paths(self) -> impl Iterator<Item = &'a str> {
        let files = self.value["items"].items().iter().chain([self.value]);
        files.filter_map(|file| file["path"].as_str()).map(|path| path.trim_end_matches('/'))
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.value["name"];
        match self.kind {
            "configMap" => write!(formatter, "ConfigMap {name}"),
            "secret" => write!(formatter, "Secret {}", self.value.get("secretName").unwrap_or(name)),
            "downwardAPI" => formatter.write_str("DownwardAPI"),
            "projected" => formatter.write_str("Projected"),
            "serviceAccountToken" => formatter.write_str("ServiceAccountToken"),
            other => formatter.write_str(other),
        }
    }
}

impl fmt::Display for File<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.path)?;
        if let Some(source) = self.projection {
            write!(formatter, " ({source})")?;
        }
        Ok(())
    }
}
