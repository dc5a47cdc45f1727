//! Certificate policies along a path (RFC 5280, section 6.1).
//!
//! No caller asks for a particular policy. So a path fails only if one of its certificates demands that there be some
//! policy that holds from end to end, and there is none. To tell that, the lowest level of the RFC's tree is enough.

use std::collections::{BTreeMap, BTreeSet};

use x509_parser::prelude::ParsedExtension;

use crate::Certificate;

/// An object identifier, in DER without its header.
type Policy = Vec<u8>;

/// 2.5.29.32.0.
const ANY_POLICY: &[u8] = &[0x55, 0x1d, 0x20, 0x00];

/// What one certificate says. Each number counts the further certificates after which its rule sets in.
#[derive(Debug, Default)]
pub(crate) struct Policies {
    asserted: BTreeSet<Policy>,
    /// From the issuer's policies to what the subject calls them.
    mappings: BTreeMap<Policy, Vec<Policy>>,
    require_explicit: Option<u32>,
    inhibit_mapping: Option<u32>,
    inhibit_any: Option<u32>,
}

impl Policies {
    /// `None` if the extension is invalid, or is not about policies.
    pub fn take(&mut self, extension: &ParsedExtension) -> Option<()> {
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

    /// The policies that still hold at this certificate, of those that the certificates above it have left.
    fn narrow(&self, expected: &BTreeSet<Policy>, honours_any: bool) -> BTreeSet<Policy> {
        let is_expected = |policy: &&Policy| expected.contains(*policy) || expected.contains(ANY_POLICY);
        let named = self.asserted.iter().filter(|policy| *policy != ANY_POLICY);
        let mut valid: BTreeSet<_> = named.filter(is_expected).cloned().collect();
        if honours_any && self.asserted.contains(ANY_POLICY) {
            valid.extend(expected.iter().cloned());
        }
        valid
    }

    /// The names that these policies have in the next certificate.
    fn map(&self, valid: BTreeSet<Policy>, may_map: bool) -> BTreeSet<Policy> {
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

    fn pass(&mut self, counts: bool, new_limit: Option<u32>) {
        self.0 = self.0.saturating_sub(counts.into()).min(new_limit.unwrap_or(u32::MAX));
    }
}

/// `path` goes from the leaf to the root. What the root says about policies does not count.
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
        let valid = policies.narrow(&expected, is_self_issued || !until_no_any.has_ended());
        expected = policies.map(valid, !until_no_mapping.has_ended());
        until_explicit.pass(!is_self_issued, policies.require_explicit);
        until_no_mapping.pass(!is_self_issued, policies.inhibit_mapping);
        until_no_any.pass(!is_self_issued, policies.inhibit_any);
    }
    until_explicit.pass(true, leaf.policies.require_explicit);
    !until_explicit.has_ended() || !leaf.policies.narrow(&expected, !until_no_any.has_ended()).is_empty()
}
