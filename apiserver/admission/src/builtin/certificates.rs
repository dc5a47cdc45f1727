//! The plugins for CertificateSigningRequests: who may approve and sign one, and for whom none may be made.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_model::user::MASTERS;
use keelson_registry::Attempt;
use serde_json::Value;
use x509_parser::prelude::{FromDer, Pem, X509CertificationRequest};

use super::lookup::caller_may;
use super::{Result, forbid};

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

/// CertificateApproval: approving a request takes the permission to `approve` for its signer.
pub async fn validate_approval(attempt: &Attempt<'_>) -> Result {
    require_signer_permission(attempt, "approve").await
}

/// CertificateSigning: changing a request's certificate or conditions takes the permission to `sign` for its signer.
pub async fn validate_signing(attempt: &Attempt<'_>, request: &Value) -> Result {
    let status = &request["status"];
    let old_status = &attempt.old.unwrap_or(&Value::Null)["status"];
    if status["certificate"] == old_status["certificate"] && status["conditions"] == old_status["conditions"] {
        return Ok(());
    }
    require_signer_permission(attempt, "sign").await
}

/// CertificateSubjectRestriction: nobody may ask for a client certificate in `system:masters`. That group bypasses
/// authorization, and a certificate cannot be revoked.
pub fn validate_subject(request: &Value) -> Result {
    if request["spec"]["signerName"] == CLIENT_SIGNER
        && Subject::of(request)?.organizations.iter().any(|group| group == MASTERS)
    {
        return forbid(format!("use of {CLIENT_SIGNER} signer with {MASTERS} group is not allowed"));
    }
    Ok(())
}

/// The permission may name the signer, or its whole domain as `DOMAIN/*`. The signer is that of the stored request.
async fn require_signer_permission(attempt: &Attempt<'_>, verb: &str) -> Result {
    let signer = attempt.old.unwrap_or(&Value::Null)["spec"]["signerName"].text();
    let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
    for name in [signer, &whole_domain] {
        let group = "certificates.k8s.io";
        let attributes = Attributes { verb, group, version: "*", resource: "signers", name, ..Attributes::default() };
        if caller_may(attempt, attributes).await {
            return Ok(());
        }
    }
    forbid(format!("user not permitted to {verb} requests with signerName {signer:?}"))
}

/// The X.509 subject that a CertificateSigningRequest asks for.
pub struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
}

impl Subject {
    /// A subject that cannot be read here is refused, since a signer might be able to read it.
    pub fn of(request: &Value) -> Result<Self> {
        match Self::parse(request["spec"]["request"].text()) {
            Some(subject) => Ok(subject),
            None => forbid("failed to parse CSR: the subject of spec.request cannot be read"),
        }
    }

    fn parse(encoded: &str) -> Option<Self> {
        let pem = BASE64_STANDARD.decode(encoded).ok()?;
        let block = Pem::iter_from_buffer(&pem).next()?.ok()?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).ok()?;
        let subject = &request.certification_request_info.subject;

        let common_name = match subject.iter_common_name().last() {
            Some(name) => name.as_str().ok()?.to_owned(),
            None => String::new(),
        };
        let mut organizations = Vec::new();
        for organization in subject.iter_organization() {
            organizations.push(organization.as_str().ok()?.to_owned());
        }
        Some(Self { common_name, organizations })
    }
}
