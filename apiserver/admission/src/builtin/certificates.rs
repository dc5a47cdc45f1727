//! Who may approve and sign a certificate request, and for whom none may be made.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_model::user::MASTERS;
use keelson_registry::Attempt;
use serde_json::Value;
use x509_parser::prelude::{FromDer, Pem, X509CertificationRequest};

use crate::builtin::common::{Ruling, may, require};

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

pub struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
}

impl Subject {
    /// A name in an encoding that cannot be read here is refused, since a signer might read it.
    pub fn of(request: &Value) -> Ruling<Self> {
        let read = || {
            let bytes = BASE64_STANDARD.decode(request["spec"]["request"].text()).ok()?;
            let block = Pem::iter_from_buffer(&bytes).next()?.ok()?;
            let (_, parsed) = X509CertificationRequest::from_der(&block.contents).ok()?;
            let subject = &parsed.certification_request_info.subject;
            let common_name = subject.iter_common_name().last().map_or(Ok(""), |name| name.as_str()).ok()?.to_owned();
            let organizations = subject.iter_organization().map(|name| name.as_str().ok().map(str::to_owned));
            let organizations = organizations.collect::<Option<_>>()?;
            Some(Self { common_name, organizations })
        };
        read().ok_or_else(|| "failed to parse CSR: the subject of spec.request cannot be read".to_owned())
    }
}

/// CertificateApproval and CertificateSigning. `verb` is `approve` or `sign`.
pub async fn check_signer(attempt: &Attempt<'_>, verb: &str, stored: &Value) -> Ruling {
    let signer = stored["spec"]["signerName"].text();
    let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
    let access = Attributes {
        verb,
        group: "certificates.k8s.io",
        version: "*",
        resource: "signers",
        ..Attributes::default()
    };
    let allowed = may(attempt, Attributes { name: signer, ..access }).await
        || may(attempt, Attributes { name: &whole_domain, ..access }).await;
    require(allowed, format!("user not permitted to {verb} requests with signerName {signer:?}"))
}

/// CertificateSubjectRestriction: a certificate for `system:masters` could never be taken back.
pub fn check_subject(request: &Value) -> Ruling {
    let almighty = request["spec"]["signerName"] == CLIENT_SIGNER
        && Subject::of(request)?.organizations.iter().any(|group| group == MASTERS);
    require(!almighty, format!("use of {CLIENT_SIGNER} signer with {MASTERS} group is not allowed"))
}
