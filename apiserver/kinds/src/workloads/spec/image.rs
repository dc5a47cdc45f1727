//! Reads as much of an image's reference as decides its default pull policy.

const MAX_PATH_BYTES: usize = 255;

/// `Always` for a well-formed reference to the tag `latest`, which is also what no tag and no digest mean.
pub fn pull_policy(image: &str) -> &'static str {
    let (tagged, digest) = image.split_once('@').map_or((image, None), |(tagged, digest)| (tagged, Some(digest)));
    let (name, latest) = match tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        Some((name, tag)) => (name, tag == "latest"),
        None => (tagged, digest.is_none() && !is_hex(tagged, 64)),
    };
    if latest && digest.is_none_or(is_digest) && is_name(name) {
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

fn is_name(name: &str) -> bool {
    let marks_host = |character: char| matches!(character, '.' | ':') || character.is_ascii_uppercase();
    let (path, implied) = match name.split_once('/') {
        Some((host, path)) if (host == "localhost" || host.contains(marks_host)) && is_host(host) => (path, ""),
        Some(_) => (name, ""),
        None => (name, "library/"),
    };
    implied.len() + path.len() <= MAX_PATH_BYTES && path.split('/').all(is_component)
}

fn is_host(text: &str) -> bool {
    let is_port = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let host = text.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(host, _)| host);
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => !address.is_empty() && address.bytes().all(|byte| byte == b':' || byte.is_ascii_hexdigit()),
        None => host.split('.').all(is_host_label),
    }
}

/// Letters of either case, digits, and dashes between them.
pub fn is_host_label(label: &str) -> bool {
    !label.is_empty()
        && label.trim_matches('-') == label
        && label.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric())
}

fn is_component(text: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let joins = |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|byte| byte == b'-');
    text.starts_with(plain) && text.ends_with(plain) && text.split(plain).all(joins)
}

#[cfg(test)]
mod tests {
    use super::pull_policy;

    #[test]
    fn only_a_well_formed_latest_is_always_pulled() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for image in ["a", "a:latest", "host:5000/a__b/c--d", "[::1]:80/a", "Host/a", &format!("a:latest@{digest}")] {
            assert_eq!(pull_policy(image), "Always", "{image}");
        }
        for image in ["", "A", "a:1", "a..b", "a/", " a", "a:latest@sha256:0", &format!("a@{digest}"), &digest[7..]] {
            assert_eq!(pull_policy(image), "IfNotPresent", "{image}");
        }
    }
}
