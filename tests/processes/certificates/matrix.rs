//! Clients' chains, each from its root to its leaf, that Go accepts and that it refuses.

use super::openssl::{ED25519, Link, P384, P521, RSA, RSA_2560, authority, leaf, version_1};

/// Chains, each with a name for the report of a failure.
pub type Rows = Vec<(&'static str, Vec<Link>)>;

const PSS: &str = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
const POLICY: &str = "certificatePolicies = critical, 1.2.3.1";
const OTHER_POLICY: &str = "certificatePolicies = 1.2.3.2";
const ANY_POLICY: &str = "certificatePolicies = 2.5.29.32.0";
const MAPPING: &str = "policyMappings = critical, 1.2.3.1:1.2.3.2";
const EXPLICIT: &str = "policyConstraints = critical, requireExplicitPolicy:0";

const IN_DNS: &str = "nameConstraints = critical, permitted;DNS:a.test";
const IN_NETWORK: &str = "nameConstraints = critical, permitted;IP:10.0.0.0/255.0.0.0";
const IN_EMAIL: &str = "nameConstraints = critical, permitted;email:a.test";
const IN_URI: &str = "nameConstraints = critical, permitted;URI:.a.test";
const NOT_DNS: &str = "nameConstraints = critical, excluded;DNS:no.a.test";
const NOT_NETWORK: &str = "nameConstraints = critical, excluded;IP:10.0.0.0/255.0.0.0";
const NOT_EMAIL: &str = "nameConstraints = critical, excluded;email:no@a.test";
const NOT_URI: &str = "nameConstraints = critical, excluded;URI:no.a.test";

/// A leaf that the root has signed itself.
fn under(root: Link, leaf: Link) -> Vec<Link> {
    vec![root, leaf]
}

/// A leaf under a plain root and this intermediate.
fn through(intermediate: Link, leaf: Link) -> Vec<Link> {
    vec![authority(), intermediate, leaf]
}

/// A leaf with these alternative names, under a root with these name constraints.
fn constrained(constraints: &'static str, names: &'static str) -> Vec<Link> {
    under(authority().with(constraints), leaf().with(names))
}

pub fn accepted() -> Rows {
    vec![
        ("plain", through(authority(), leaf())),
        ("version 1", under(authority(), version_1())),
        ("a root of version 1", under(version_1(), leaf())),
        ("a trusted leaf", vec![leaf()]),
        ("an authority as a leaf", under(authority(), authority())),
        ("P-521", under(authority().key(P521), leaf().key(P521).signed("-sha512"))),
        ("P-521 with SHA-256", under(authority().key(P521), leaf())),
        ("P-384 with SHA-512", under(authority().key(P384), leaf().key(P384).signed("-sha512"))),
        ("P-256 with SHA-384", under(authority(), leaf().signed("-sha384"))),
        ("P-256 with SHA-512", under(authority(), leaf().signed("-sha512"))),
        ("RSA of 2560 bits", under(authority().key(RSA_2560), leaf().key(RSA_2560))),
        ("RSA-PSS", under(authority().key(RSA), leaf().signed(PSS))),
        ("Ed25519", under(authority().key(ED25519), leaf().key(ED25519))),
        ("a root that signed itself with SHA-1", under(authority().signed("-sha1"), leaf())),
        ("any purpose", under(authority(), leaf().with("extendedKeyUsage = critical, anyExtendedKeyUsage"))),
        ("an unknown extension", under(authority(), leaf().with("1.2.3.4 = ASN1:NULL"))),
        (
            "a critical CRL location",
            under(authority(), leaf().with("crlDistributionPoints = critical, URI:ldap:///a")),
        ),
        ("a path of full length", through(authority().with("basicConstraints = CA:true, pathlen:0"), leaf())),
        (
            "a permitted DNS name",
            constrained(IN_DNS, "subjectAltName = DNS:A.test, DNS:*.b.a.test, IP:10.0.0.1"),
        ),
        ("a permitted address", constrained(IN_NETWORK, "subjectAltName = IP:10.1.2.3")),
        ("a permitted mailbox", constrained(IN_EMAIL, "subjectAltName = email:ann@a.test")),
        ("a permitted URI", constrained(IN_URI, "subjectAltName = URI:spiffe://ann@b.a.test:1/path")),
        ("a DNS name that is not excluded", constrained(NOT_DNS, "subjectAltName = DNS:piano.a.test")),
        ("a mailbox that is not excluded", constrained(NOT_EMAIL, "subjectAltName = email:yes@a.test")),
        ("no URI under URI constraints", under(authority().with(IN_URI), leaf())),
        ("no name under constraints", under(authority().with(IN_DNS), version_1())),
        (
            "a directory constraint",
            under(authority().with("nameConstraints = permitted;dirName:place"), leaf()),
        ),
        ("a critical policy", under(authority().with(POLICY), leaf().with(POLICY))),
        ("a required policy", through(authority().with(POLICY).with(EXPLICIT), leaf().with(POLICY))),
        ("a policy under any", through(authority().with(ANY_POLICY).with(EXPLICIT), leaf().with(POLICY))),
        ("any under a policy", through(authority().with(POLICY).with(EXPLICIT), leaf().with(ANY_POLICY))),
        (
            "a mapped policy",
            through(authority().with(POLICY).with(MAPPING).with(EXPLICIT), leaf().with(OTHER_POLICY)),
        ),
        ("a policy that only the root requires", under(authority().with(EXPLICIT), leaf())),
        (
            "a policy required later",
            through(authority().with("policyConstraints = requireExplicitPolicy:2"), leaf()),
        ),
        ("any policy inhibited", through(authority().with("inhibitAnyPolicy = critical, 0"), leaf())),
    ]
}

pub fn refused() -> Rows {
    let for_servers = "extendedKeyUsage = serverAuth";
    let unknown = "1.2.3.4 = critical, ASN1:NULL";
    let no_mapping = "policyConstraints = requireExplicitPolicy:0, inhibitPolicyMapping:0";
    let explicit = || authority().with(POLICY).with(EXPLICIT);
    vec![
        ("expired", under(authority(), leaf().signed("-days -1"))),
        ("an expired intermediate", through(authority().signed("-days -1"), leaf())),
        ("an expired root", under(authority().signed("-days -1"), leaf())),
        ("for servers", under(authority(), leaf().with(for_servers))),
        ("an intermediate for servers", through(authority().with(for_servers), leaf())),
        ("a root for servers", under(authority().with(for_servers), leaf())),
        ("for an unknown purpose", under(authority(), leaf().with("extendedKeyUsage = 1.2.3.4"))),
        ("an intermediate that is no authority", through(leaf().with("basicConstraints = CA:false"), leaf())),
        ("an unmarked intermediate", through(leaf(), leaf())),
        ("an intermediate of version 1", through(version_1(), leaf())),
        ("a root that is no authority", under(leaf(), leaf())),
        ("an issuer that may not sign", through(authority().with("keyUsage = digitalSignature"), leaf())),
        (
            "too long a path",
            vec![authority().with("basicConstraints = CA:true, pathlen:0"), authority(), leaf()],
        ),
        ("ECDSA with SHA-1", under(authority(), leaf().signed("-sha1"))),
        ("ECDSA with SHA-224", under(authority(), leaf().signed("-sha224"))),
        ("RSA with SHA-1", under(authority().key(RSA), leaf().signed("-sha1"))),
        ("RSA with MD5", under(authority().key(RSA), leaf().signed("-md5"))),
        ("an intermediate with SHA-1", through(authority().signed("-sha1"), leaf())),
        ("an unknown critical extension", under(authority(), leaf().with(unknown))),
        ("an intermediate with one", through(authority().with(unknown), leaf())),
        ("a root with one", under(authority().with(unknown), leaf())),
        (
            "critical names of no known kind",
            under(authority(), leaf().with("subjectAltName = critical, RID:1.2.3")),
        ),
        (
            "a DNS name that is not permitted",
            constrained(IN_DNS, "subjectAltName = DNS:a.test, DNS:nota.test"),
        ),
        ("an address that is not permitted", constrained(IN_NETWORK, "subjectAltName = IP:11.0.0.1")),
        ("an address of the other family", constrained(IN_NETWORK, "subjectAltName = IP:::1")),
        ("a mailbox that is not permitted", constrained(IN_EMAIL, "subjectAltName = email:ann@b.test")),
        (
            "a URI that is not permitted",
            constrained(IN_URI, "subjectAltName = URI:spiffe://b.a.test@b.test/b.a.test"),
        ),
        ("a URI at the top of its subtree", constrained(IN_URI, "subjectAltName = URI:spiffe://a.test")),
        ("a URI without a host", constrained(NOT_URI, "subjectAltName = URI:urn:a:b")),
        ("a URI with an address", constrained(NOT_URI, "subjectAltName = URI:spiffe://10.0.0.1/a")),
        ("an excluded DNS name", constrained(NOT_DNS, "subjectAltName = DNS:b.NO.a.test")),
        ("a wildcard over an excluded name", constrained(NOT_DNS, "subjectAltName = DNS:*.a.test")),
        ("an excluded name with a final dot", constrained(NOT_DNS, "subjectAltName = DNS:no.a.test.")),
        ("an excluded address", constrained(NOT_NETWORK, "subjectAltName = IP:10.0.0.1")),
        ("an excluded mailbox", constrained(NOT_EMAIL, "subjectAltName = email:no@A.test")),
        ("an excluded URI", constrained(NOT_URI, "subjectAltName = URI:https://no.a.test:443/")),
        ("an intermediate's constraints", through(authority().with(IN_DNS), leaf())),
        ("an intermediate's own name", {
            vec![authority().with(IN_DNS), authority().with("subjectAltName = DNS:b.test"), version_1()]
        }),
        ("a critical directory constraint", {
            under(authority().with("nameConstraints = critical, permitted;dirName:place"), leaf())
        }),
        ("no policy where one is required", through(explicit(), leaf())),
        ("another policy", through(explicit(), leaf().with(OTHER_POLICY))),
        ("a policy that was mapped away", through(explicit().with(MAPPING), leaf().with(POLICY))),
        ("an inhibited any policy", through(explicit().with("inhibitAnyPolicy = 0"), leaf().with(ANY_POLICY))),
        ("an inhibited mapping", {
            let inhibiting = authority().with(POLICY).with(no_mapping);
            vec![authority(), inhibiting, authority().with(POLICY).with(MAPPING), leaf().with(OTHER_POLICY)]
        }),
    ]
}
