//! The user that a client certificate's subject describes.

use std::fmt::Write;

use aws_lc_rs::digest::{SHA256, digest};
use keelson_model::user::User;
use keelson_tls::attribute_text;

use crate::authn::users::CREDENTIAL_ID;

/// The object identifier of the attribute in which Kubernetes keeps a user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

#[derive(Debug, thiserror::Error)]
pub enum SubjectError {
    #[error("it cannot be read")]
    Unreadable,
    #[error("its subject is not text")]
    NotText,
    #[error("it has an empty UID, or several")]
    InvalidUid,
}

/// The last common name is the user's name, and the organizations are the groups. This does not verify the certificate.
pub(super) fn user_of(der: &[u8]) -> Result<User, SubjectError> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|_| SubjectError::Unreadable)?;
    let subject = certificate.subject();
    let text = |attribute| attribute_text(attribute).ok_or(SubjectError::NotText);

    let mut user = User::default();
    if let Some(name) = subject.iter_common_name().last() {
        user.name = text(name)?;
    }
    for group in subject.iter_organization() {
        user.groups.push(text(group)?);
    }
    for attribute in subject.iter_attributes() {
        if attribute.attr_type().to_id_string() == UID_ATTRIBUTE {
            let uid = text(attribute)?;
            if uid.is_empty() || !user.uid.is_empty() {
                return Err(SubjectError::InvalidUid);
            }
            user.uid = uid;
        }
    }
    user.extra.insert(CREDENTIAL_ID.to_owned(), vec![credential_id(der)]);
    Ok(user)
}

/// The certificate's fingerprint, by which audit events tell a user's certificates apart.
fn credential_id(der: &[u8]) -> String {
    let mut id = "X509SHA256=".to_owned();
    for byte in digest(&SHA256, der).as_ref() {
        _ = write!(id, "{byte:02x}");
    }
    id
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;

    #[test]
    fn a_subject_may_have_a_uid() {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), "id-1");
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        assert_eq!(user_of(certificate.der()).unwrap().uid, "id-1");
    }
}
