//! Chooses the default `imagePullPolicy` for an image reference, `[host/]path[:tag][@digest]`.
//!
//! Upstream parses the reference and takes a malformed one as not `latest`, so the whole grammar is checked here.

const MAX_PATH_BYTES: usize = 255;

/// `Always` if the reference is well formed and means the tag `latest`, as one with no tag and no digest does.
pub fn default_pull_policy(image: &str) -> &'static str {
    let (name_and_tag, digest) = match image.split_once('@') {
        Some((name_and_tag, digest)) => (name_and_tag, Some(digest)),
        None => (image, None),
    };
    // A colon before a slash begins the host's port, not a tag.
    let (name, is_latest) = match name_and_tag.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, tag == "latest"),
        // 64 hexadecimal digits are an image's ID, not its name.
        _ => (name_and_tag, digest.is_none() && !is_hex(name_and_tag, 64)),
    };
    if is_latest && digest.is_none_or(is_digest) && is_name(name) {
        "Always"
    } else {
        "IfNotPresent"
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_digest(digest: &str) -> bool {
    [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)]
        .iter()
        .any(|(algorithm, length)| digest.strip_prefix(algorithm).is_some_and(|hash| is_hex(hash, *length)))
}

/// Whether this is `[host/]path`. A name of one component is in Docker Hub's `library/`, which counts for its length.
fn is_name(name: &str) -> bool {
    let marks_host = |character: char| matches!(character, '.' | ':') || character.is_ascii_uppercase();
    let (path, implied_prefix) = match name.split_once('/') {
        Some((host, path)) if (host == "localhost" || host.contains(marks_host)) && is_host(host) => (path, ""),
        Some(_) => (name, ""),
        None => (name, "library/"),
    };
    implied_prefix.len() + path.len() <= MAX_PATH_BYTES && path.split('/').all(is_component)
}

fn is_host(text: &str) -> bool {
    let is_port = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let host = text.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(host, _)| host);
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => !address.is_empty() && address.bytes().all(|byte| byte == b':' || byte.is_ascii_hexdigit()),
        None => host.split('.').all(is_host_label),
    }
}

/// Whether `label` is letters of either case and digits, perhaps with dashes between them.
pub fn is_host_label(label: &str) -> bool {
    !label.is_empty()
        && label.trim_matches('-') == label
        && label.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
}

/// A component of a path is runs of lower-case letters and digits, with separators between them.
fn is_component(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_separator = |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-');
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.split(is_alphanumeric).all(is_separator)
}

#[cfg(test)]
mod tests {
    use super::default_pull_policy;

    #[test]
    fn only_a_well_formed_latest_is_always_pulled() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for image in ["a", "a:latest", "host:5000/a__b/c--d", "[::1]:80/a", "Host/a", &format!("a:latest@{digest}")] {
            assert_eq!(default_pull_policy(image), "Always", "{image}");
        }
        for image in ["", "A", "a:1", "a..b", "a/", " a", "a:latest@sha256:0", &format!("a@{digest}"), &digest[7..]] {
            assert_eq!(default_pull_policy(image), "IfNotPresent", "{image}");
        }
    }
}
