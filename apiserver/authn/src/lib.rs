//! Who is asking: certificates, tokens and impersonation.
