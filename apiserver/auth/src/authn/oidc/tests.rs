//! An issuer's configuration, and the users that it makes of claims. No key is fetched here.

use serde_json::{Value, json};

use super::*;

const FILE: &str = r#"
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous:
jwt:
- issuer: {url: "https://id.test", audiences: [k8s]}
  claimValidationRules:
  - {claim: hd, requiredValue: corp}
  - {expression: "claims.exp - claims.nbf <= 600", message: too long}
  claimMappings:
    username: {claim: email, prefix: "id:"}
    groups: {expression: "claims.roles.split(',')"}
    uid: {claim: sub}
    extra: [{key: corp.test/team, valueExpression: "claims.?team.orValue('')"}]
  userValidationRules:
  - {expression: "user.groups.all(group, !group.startsWith('system:'))", message: reserved}
"#;

fn issuers(file: &str) -> Result<Issuers, InvalidConfig> {
    let from_flags = FlagSettings {
        issuer: None,
        algorithms: Vec::new(),
        service_account_issuers: vec!["https://own.test".into()],
    };
    Issuers::from_file(file.as_bytes(), &from_flags, &[])
}

/// Maps an acceptable token in which one claim is replaced.
fn user_with(claim: &str, value: Value) -> Result<User, Refusal> {
    let mut jwt = Jwt::parse("e30.e30.").unwrap();
    jwt.claims =
        json!({"aud": "k8s", "nbf": 900, "exp": 1100, "sub": "1", "email": "a@b", "hd": "corp", "roles": "x,,y"});
    jwt.claims[claim] = value;
    issuers(FILE).unwrap().list[0].check_claims(&jwt, 1000).map(|accepted| accepted.user)
}

#[test]
fn claims_are_mapped_and_every_rule_is_enforced() {
    let expected = json!({"username": "id:a@b", "uid": "1", "groups": ["x", "y"], "extra": {"corp.test/team": ["t"]}});
    assert_eq!(user_with("team", json!("t")).unwrap().info(), expected);
    assert!(user_with("aud", json!(["other", "k8s"])).unwrap().extra.is_empty());
    for (claim, value, cause) in [
        ("exp", json!(1000), "expired"),
        ("exp", Value::Null, "no expiry"),
        ("exp", json!(1501), "too long"),
        ("nbf", json!(1061), "not yet valid"),
        ("aud", json!("other"), "another audience"),
        ("hd", json!("home"), "required value"),
        ("email", json!(""), "is empty"),
        ("email", json!(7), "not a string"),
        ("email_verified", json!(false), "not verified"),
        ("roles", json!("system:masters"), "reserved"),
        ("roles", json!(7), "claimMappings.groups.expression"),
    ] {
        let error = user_with(claim, value).unwrap_err().to_string();
        assert!(error.contains(cause), "{claim}: {error}");
    }
}

#[test]
fn a_mistake_in_the_file_is_named() {
    for (from, to, cause) in [
        ("userValidationRules", "userValidationRule", "unknown field `userValidationRule`"),
        ("kind: Auth", "kind: Other", "is not an AuthenticationConfiguration"),
        ("anonymous:", "anonymous: {conditions: [{path: /livez}]}", "needs enabled: true"),
        ("https://id", "http://id", "jwt[0].issuer.url: must be an https URL"),
        ("id.test", "own.test", "of service account tokens"),
        ("[k8s]", "[k8s, other]", "audienceMatchPolicy"),
        (", prefix: \"id:\"", "", "username.prefix: is required"),
        ("claim: email, prefix: \"id:\"", "expression: claims.email", "claims.email_verified"),
        ("corp.test/team", "authentication.kubernetes.io/node-name", "reserved"),
        ("claims.exp - claims.nbf <= 600", "1 + 1", "must give a bool"),
        ("user.groups", "user.roles", "userValidationRules[0].expression"),
    ] {
        let error = issuers(&FILE.replace(from, to)).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(cause), "{to}: {error}");
    }
}
