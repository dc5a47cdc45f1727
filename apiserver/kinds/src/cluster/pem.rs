//! Checks the PEM data in a CertificateSigningRequest. Each error is the detail of a field error.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use serde_json::Value;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

/// The field must hold, in base64, a PEM block with a PKCS #10 request that is signed by its own key.
pub fn check_request(encoded: &Value) -> Result<(), &'static str> {
    let bytes = BASE64_STANDARD.decode(encoded.text()).unwrap_or_default();
    const WRONG_BLOCK: &str = "PEM block type must be CERTIFICATE REQUEST";
    // Only the first block counts. PEM readers differ in which malformed blocks they skip, so if there is a second
    // block, a signer might take that one unless the first is beyond doubt.
    let occurrences = |text: &[u8]| bytes.windows(text.len()).filter(|window| *window == text).count();
    if occurrences(b"-----BEGIN") > 1 && !begins_with_plain_request(&bytes) {
        return Err(WRONG_BLOCK);
    }
    let Some(Ok(block)) = Pem::iter_from_buffer(&bytes).next() else { return Err(WRONG_BLOCK) };
    if block.label != "CERTIFICATE REQUEST" || occurrences(b"-----END CERTIFICATE REQUEST-----") == 0 {
        return Err(WRONG_BLOCK);
    }
    // The empty slice is what remains after the request.
    let Ok(([], request)) = X509CertificationRequest::from_der(&block.contents) else {
        return Err("is not a PKCS #10 certificate request");
    };
    if !keelson_tls::is_request_signed(&request) {
        return Err("its signature is wrong, or is not by RSA, ECDSA on P-256, P-384 or P-521, or Ed25519");
    }
    Ok(())
}

/// Whether the first PEM block is a request with nothing in it but lines of base64.
fn begins_with_plain_request(pem: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(pem) else { return false };
    let mut lines = text.lines().skip_while(|line| !line.contains("-----BEGIN"));
    if lines.next() != Some("-----BEGIN CERTIFICATE REQUEST-----") {
        return false;
    }
    let mut body = String::new();
    for line in lines {
        if line == "-----END CERTIFICATE REQUEST-----" {
            return BASE64_STANDARD.decode(body).is_ok();
        }
        body.push_str(line);
    }
    false
}

/// The field must hold, in base64, one or more PEM certificates and no other block.
pub fn check_certificates(encoded: &Value) -> Result<(), &'static str> {
    let bytes = BASE64_STANDARD.decode(encoded.text()).unwrap_or_default();
    let mut outcome = Err("must contain at least one CERTIFICATE PEM block");
    for block in Pem::iter_from_buffer(&bytes) {
        let block = block.map_err(|_| "holds a malformed PEM block")?;
        if block.label != "CERTIFICATE" {
            return Err("only CERTIFICATE PEM blocks are allowed");
        }
        block.parse_x509().map_err(|_| "holds a block that is not an X.509 certificate")?;
        outcome = Ok(());
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::begins_with_plain_request;

    #[test]
    fn other_blocks_may_follow_a_request_that_every_reader_takes() {
        let block = |body: &str, end: &str| format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END {end}\n");
        let plain = block("AAEC", "CERTIFICATE REQUEST-----");
        let is_taken = |first: &str| begins_with_plain_request(format!("{first}{plain}").as_bytes());
        assert!(is_taken(&plain));
        assert!(is_taken(&format!("a comment\n{}", plain.replace('\n', "\r\n"))));
        assert!(!is_taken(&block("AAEC", "CERTIFICATE-----")));
        assert!(!is_taken(&block("AAEC", "CERTIFICATE REQUEST----- and more")));
        assert!(!is_taken(&block("AAE", "CERTIFICATE REQUEST-----")));
        assert!(!is_taken(&format!(" {plain}")));
    }
}
