//! Warns of a volume whose files would hide one another: one path twice, or a file where another needs a folder.

use keelson_model::ValueExt;
use serde_json::Value;

use super::warnings::MAX_WARNINGS;

/// Files are compared in pairs, so only this many of a volume's are.
const MAX_FILES: usize = 1000;

struct File<'a> {
    path: &'a str,
    /// Within a projected volume: the sort of source that it comes from, and that source.
    origin: Option<(&'a str, &'a Value)>,
}

pub fn warn(volume: &Value, warnings: &mut Vec<String>) {
    for (kind, source) in volume.entries() {
        let mut files = Vec::new();
        match kind.as_str() {
            "configMap" | "secret" | "downwardAPI" => {
                files.extend(paths(source).map(|path| File { path, origin: None }))
            }
            "projected" => {
                for projection in source["sources"].items() {
                    let Some((kind, source)) = projection.entries().next() else {
                        warnings.push(format!("volume {} (Projected) has no sources provided", volume["name"]));
                        continue;
                    };
                    files.extend(paths(source).map(|path| File { path, origin: Some((kind, source)) }));
                }
            }
            _ => continue,
        }
        for (index, file) in files.iter().enumerate().take(MAX_FILES) {
            for earlier in files[..index].iter().filter(|earlier| overlap(earlier.path, file.path)) {
                if warnings.len() >= MAX_WARNINGS {
                    return;
                }
                let name = &volume["name"];
                let whole = describe(kind, source);
                warnings.push(format!("volume {name} ({whole}): overlapping paths: {file} with {earlier}"));
            }
        }
    }
}

fn paths(source: &Value) -> impl Iterator<Item = &str> {
    let files = source["items"].items().iter().chain([source]);
    files.filter_map(|file| file["path"].as_str()).map(|path| path.trim_end_matches('/'))
}

fn overlap(one: &str, other: &str) -> bool {
    let within = |inner: &str, outer| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
    one == other || within(one, other) || within(other, one)
}

fn describe(kind: &str, source: &Value) -> String {
    match kind {
        "configMap" => format!("ConfigMap {}", source["name"]),
        "secret" => format!("Secret {}", source.get("secretName").unwrap_or(&source["name"])),
        "downwardAPI" => "DownwardAPI".to_owned(),
        "projected" => "Projected".to_owned(),
        "serviceAccountToken" => "ServiceAccountToken".to_owned(),
        other => other.to_owned(),
    }
}

impl std::fmt::Display for File<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?}", self.path)?;
        self.origin.map_or(Ok(()), |(kind, source)| write!(formatter, " ({})", describe(kind, source)))
    }
}
