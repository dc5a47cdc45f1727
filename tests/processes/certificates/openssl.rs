//! Chains made by `openssl`, which can make what rcgen cannot: version 1, SHA-1, any extension.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const P256: &str = "EC -pkeyopt ec_paramgen_curve:P-256";
pub const P384: &str = "EC -pkeyopt ec_paramgen_curve:P-384";
pub const P521: &str = "EC -pkeyopt ec_paramgen_curve:P-521";
pub const RSA: &str = "RSA -pkeyopt rsa_keygen_bits:2048";
pub const RSA_2560: &str = "RSA -pkeyopt rsa_keygen_bits:2560";
pub const ED25519: &str = "ED25519";

/// One certificate of a chain.
#[derive(Clone)]
pub struct Link {
    key: &'static str,
    /// The options with which its issuer signs it.
    signing: &'static str,
    /// Lines of openssl's configuration. With none, the certificate is of version 1.
    extensions: Vec<&'static str>,
}

pub fn version_1() -> Link {
    Link { key: P256, signing: "", extensions: Vec::new() }
}

pub fn authority() -> Link {
    version_1().with("basicConstraints = critical, CA:true")
}

pub fn leaf() -> Link {
    version_1().with("subjectAltName = DNS:localhost, IP:127.0.0.1")
}

impl Link {
    /// A later line takes the place of an earlier one for the same extension.
    pub fn with(mut self, extension: &'static str) -> Self {
        self.extensions.push(extension);
        self
    }

    pub fn key(self, key: &'static str) -> Self {
        Self { key, ..self }
    }

    /// Sets the options with which the issuer signs the certificate.
    pub fn signed(self, signing: &'static str) -> Self {
        Self { signing, ..self }
    }
}

/// The files of a chain that `make` has written.
pub struct Chain {
    pub root: PathBuf,
    /// The leaf, and then the intermediates.
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The leaf's certificate request.
    pub request: PathBuf,
}

/// Whether openssl 3 is installed. A machine that has only Rust and a C compiler must pass the tests, so they are
/// skipped without it. A machine that has upstream's programs must run them all.
pub fn is_available() -> bool {
    let version = Command::new("openssl").arg("version").output();
    let is_available = version.is_ok_and(|version| version.stdout.starts_with(b"OpenSSL 3"));
    if !is_available {
        assert!(!crate::upstream::is_available(), "the tests of certificates need openssl 3");
        // Written directly, because the test harness would hide `eprintln!`.
        _ = writeln!(std::io::stderr(), "skipped a test: openssl 3 is not installed");
    }
    is_available
}

fn openssl(folder: &Path, line: &str) {
    let output = Command::new("openssl").current_dir(folder).args(line.split_whitespace()).output();
    let output = output.expect("openssl is installed");
    assert!(output.status.success(), "openssl {line}: {}", String::from_utf8_lossy(&output.stderr));
}

/// `links` go from the root to the leaf, whose organization is `system:masters`. The files go in a new `folder`.
pub fn make(folder: &Path, links: &[Link]) -> Chain {
    fs::create_dir(folder).unwrap();
    let name = folder.file_name().unwrap().to_str().unwrap();
    for (depth, link) in links.iter().enumerate() {
        openssl(folder, &format!("genpkey -algorithm {} -out {depth}.key", link.key));
        let subject = format!("/CN={name}-{depth}/O=system:masters");
        openssl(folder, &format!("req -new -key {depth}.key -subj {subject} -out {depth}.csr"));
        let mut line = format!("x509 -req -in {depth}.csr -out {depth}.crt -days 2 {}", link.signing);
        match depth.checked_sub(1) {
            Some(above) => line += &format!(" -CA {above}.crt -CAkey {above}.key"),
            None => line += " -key 0.key",
        }
        if !link.extensions.is_empty() {
            let directory_name = "\n[place]\nO = system:masters\n";
            fs::write(folder.join("extensions"), link.extensions.join("\n") + directory_name).unwrap();
            line += " -extfile extensions";
        }
        openssl(folder, &line);
    }
    let last = links.len() - 1;
    let presented = (last.min(1)..=last).rev().map(|depth| fs::read(folder.join(format!("{depth}.crt"))).unwrap());
    fs::write(folder.join("chain.crt"), presented.collect::<Vec<_>>().concat()).unwrap();
    Chain {
        root: folder.join("0.crt"),
        cert: folder.join("chain.crt"),
        key: folder.join(format!("{last}.key")),
        request: folder.join(format!("{last}.csr")),
    }
}
