//! Certificate policies along a path (RFC 5280, section 6.1).
//!
//! No caller asks for a particular policy. So a path fails only if one of its certificates demands that there be some
//! policy that holds from end to end, and there is none. To tell that, the lowest level of the RFC's tree is enough.

use std::collections::{BTreeMap, BTreeSet};

use x509_parser::prelude::ParsedExtension;

use crate::Certificate;

/// An object identifier, in DER without its header.
type Policy = Vec<u8>;

/// `anyPolicy`, 2.5.29.32.0.
const ANY_POLICY: &[u8] = &[0x55, 0x1d, 0x20, 0x00];

/// One certificate's four extensions about policies.
#[derive(Debug, Default)]
pub(crate) struct Policies {
    /// The policies under which the certificate was issued.
    asserted: BTreeSet<Policy>,
    /// For each policy of the issuer's, the policies of the subject's that are equivalent to it.
    mappings: BTreeMap<Policy, Vec<Policy>>,
    /// After this many further certificates, the path must have a valid policy.
    require_explicit: Option<u32>,
    /// After this many further certificates, policies may no longer be mapped.
    inhibit_mapping: Option<u32>,
    /// After this many further certificates, `anyPolicy` no longer matches other policies.
    inhibit_any: Option<u32>,
}

impl Policies {
    /// Records one extension. Returns `None` if the extension is invalid, or is not about policies.
    pub fn read_extension(&mut self, extension: &ParsedExtension) -> Option<()> {
        match extension {
            ParsedExtension::CertificatePolicies(listed) => {
                self.asserted = listed.iter().map(|policy| policy.policy_id.as_bytes().to_vec()).collect();
                if self.asserted.len() != listed.len() {
                    return None;
                }
            }
            ParsedExtension::PolicyMappings(listed) => {
                for mapping in &listed.mappings {
                    let targets = self.mappings.entry(mapping.issuer_domain_policy.as_bytes().to_vec()).or_default();
                    targets.push(mapping.subject_domain_policy.as_bytes().to_vec());
                }
            }
            ParsedExtension::PolicyConstraints(constraints) => {
                self.require_explicit = constraints.require_explicit_policy;
                self.inhibit_mapping = constraints.inhibit_policy_mapping;
            }
            ParsedExtension::InhibitAnyPolicy(inhibit) => self.inhibit_any = Some(inhibit.skip_certs),
            _ => return None,
        }
        Some(())
    }

    /// The policies that are valid at this certificate, given those that the certificates above it expect.
    fn valid_policies(&self, expected: &BTreeSet<Policy>, honours_any: bool) -> BTreeSet<Policy> {
        let is_expected = |policy: &&Policy| expected.contains(*policy) || expected.contains(ANY_POLICY);
        let named = self.asserted.iter().filter(|policy| *policy != ANY_POLICY);
        let mut valid: BTreeSet<_> = named.filter(is_expected).cloned().collect();
        if honours_any && self.asserted.contains(ANY_POLICY) {
            valid.extend(expected.iter().cloned());
        }
        valid
    }

    /// The policies that the next certificate is expected to assert. A policy that has a mapping is dropped if mapping
    /// is inhibited.
    fn map_to_subject(&self, valid: BTreeSet<Policy>, may_map: bool) -> BTreeSet<Policy> {
        let mut expected = BTreeSet::new();
        for policy in valid {
            match self.mappings.get(&policy) {
                Some(targets) if may_map => expected.extend(targets.iter().cloned()),
                Some(_) => {}
                None => _ = expected.insert(policy),
            }
        }
        expected
    }

    fn maps_any_policy(&self) -> bool {
        self.mappings.contains_key(ANY_POLICY) || self.mappings.values().flatten().any(|policy| policy == ANY_POLICY)
    }
}

/// How many more certificates may pass before a rule sets in.
#[derive(Clone, Copy)]
struct Countdown(u32);

impl Countdown {
    const NEVER: Self = Self(u32::MAX);

    fn has_ended(self) -> bool {
        self.0 == 0
    }

    /// Moves past one certificate, which may shorten the countdown. A self-issued certificate is not counted.
    fn advance(&mut self, is_counted: bool, new_limit: Option<u32>) {
        self.0 = self.0.saturating_sub(is_counted.into()).min(new_limit.unwrap_or(u32::MAX));
    }
}

/// Whether a path, from the leaf to the root, meets its own policy constraints. The root's extensions do not count.
pub(crate) fn are_satisfied(path: &[&Certificate]) -> bool {
    let [leaf, intermediates @ .., _root] = path else { return true };
    let mut until_explicit = Countdown::NEVER;
    let mut until_no_mapping = Countdown::NEVER;
    let mut until_no_any = Countdown::NEVER;
    let mut expected = BTreeSet::from([ANY_POLICY.to_vec()]);
    for certificate in intermediates.iter().rev() {
        let policies = &certificate.policies;
        if policies.maps_any_policy() {
            return false;
        }
        let is_self_issued = certificate.subject == certificate.issuer;
        let valid = policies.valid_policies(&expected, is_self_issued || !until_no_any.has_ended());
        expected = policies.map_to_subject(valid, !until_no_mapping.has_ended());
        until_explicit.advance(!is_self_issued, policies.require_explicit);
        until_no_mapping.advance(!is_self_issued, policies.inhibit_mapping);
        until_no_any.advance(!is_self_issued, policies.inhibit_any);
    }
    until_explicit.advance(true, leaf.policies.require_explicit);
    if !until_explicit.has_ended() {
        return true;
    }
    let valid = leaf.policies.valid_policies(&expected, !until_no_any.has_ended());
    !valid.is_empty()
}
