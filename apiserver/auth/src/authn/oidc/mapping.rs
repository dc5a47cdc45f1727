//! Turns the claims of a verified token into a user, by an issuer's mappings and validation rules.

use keelson_model::names::dns_subdomain;
use keelson_model::user::User;
use serde_json::{Value, json};

use super::config::{ClaimOrExpression, ClaimValidationRule, ExtraMapping, JwtConfig};
use super::error::{InvalidField, Refusal};
use super::expression::{Expression, Rule, Variable};
use crate::authn::jose::string_list;
use crate::authn::users::add_token_id;

pub(super) struct UserMapper {
    username: Mapping,
    groups: Option<Mapping>,
    uid: Option<Mapping>,
    extra: Vec<Extra>,
    required_claims: Vec<RequiredClaim>,
    claim_rules: Vec<Rule>,
    user_rules: Vec<Rule>,
}

/// Where one part of a user comes from.
enum Mapping {
    Claim { name: String, prefix: String },
    Expression(Expression),
}

/// Whether a mapping that names a claim must also give a prefix, or must not.
#[derive(Clone, Copy)]
enum Prefix {
    Required,
    Forbidden,
}

struct Extra {
    key: String,
    value: Expression,
}

struct RequiredClaim {
    name: String,
    value: String,
}

impl UserMapper {
    pub fn new(config: &JwtConfig) -> Result<Self, InvalidField> {
        let mappings = &config.claim_mappings;
        let Some(username) = Mapping::new("claimMappings.username", &mappings.username, Prefix::Required)? else {
            return Err(InvalidField::new("claimMappings.username", "needs a claim or an expression"));
        };
        let mut mapper = Self {
            username,
            groups: Mapping::new("claimMappings.groups", &mappings.groups, Prefix::Required)?,
            uid: Mapping::new("claimMappings.uid", &mappings.uid, Prefix::Forbidden)?,
            extra: Vec::new(),
            required_claims: Vec::new(),
            claim_rules: Vec::new(),
            user_rules: Vec::new(),
        };
        for (index, extra) in mappings.extra.iter().enumerate() {
            mapper.add_extra(&format!("claimMappings.extra[{index}]"), extra)?;
        }
        for (index, rule) in config.claim_validation_rules.iter().enumerate() {
            mapper.add_claim_rule(&format!("claimValidationRules[{index}]"), rule)?;
        }
        for (index, rule) in config.user_validation_rules.iter().enumerate() {
            let field = format!("userValidationRules[{index}]");
            mapper.user_rules.push(Rule::compile(&field, Variable::User, &rule.expression, &rule.message)?);
        }
        mapper.require_email_verification()?;
        Ok(mapper)
    }

    fn add_extra(&mut self, field: &str, extra: &ExtraMapping) -> Result<(), InvalidField> {
        let key_field = format!("{field}.key");
        validate_extra_key(&key_field, &extra.key)?;
        if self.extra.iter().any(|earlier| earlier.key == extra.key) {
            return Err(InvalidField::new(key_field, "is given twice"));
        }
        let value = Expression::compile(format!("{field}.valueExpression"), Variable::Claims, &extra.value_expression)?;
        self.extra.push(Extra { key: extra.key.clone(), value });
        Ok(())
    }

    fn add_claim_rule(&mut self, field: &str, rule: &ClaimValidationRule) -> Result<(), InvalidField> {
        let ClaimValidationRule { claim, required_value, expression, message } = rule;
        if !claim.is_empty() && expression.is_empty() && message.is_empty() {
            self.required_claims.push(RequiredClaim { name: claim.clone(), value: required_value.clone() });
        } else if !expression.is_empty() && claim.is_empty() && required_value.is_empty() {
            self.claim_rules.push(Rule::compile(field, Variable::Claims, expression, message)?);
        } else {
            return Err(InvalidField::new(field, "needs either claim and requiredValue, or expression and message"));
        }
        Ok(())
    }

    /// Many issuers let anyone claim any address, and say separately whether it was verified. So a user name that is
    /// computed from the address is allowed only if some expression looks at that too.
    fn require_email_verification(&self) -> Result<(), InvalidField> {
        let Mapping::Expression(username) = &self.username else {
            return Ok(());
        };
        let checks_verification = username.uses_claim("email_verified")
            || self.extra.iter().any(|extra| extra.value.uses_claim("email_verified"))
            || self.claim_rules.iter().any(|rule| rule.expression.uses_claim("email_verified"));
        if username.uses_claim("email") && !checks_verification {
            return Err(InvalidField::new(
                "claimMappings.username.expression",
                "uses claims.email, so it, an extra mapping or a claim validation rule must use claims.email_verified",
            ));
        }
        Ok(())
    }

    /// Maps `claims` to a user, and enforces every rule on both.
    pub fn user(&self, mut claims: Value) -> Result<User, Refusal> {
        convert_numbers_to_doubles(&mut claims);
        let user = self.map(&claims)?;

        for RequiredClaim { name, value } in &self.required_claims {
            if claims[name] != *value {
                return Err(Refusal::RequiredClaim(name.clone()));
            }
        }
        for rule in &self.claim_rules {
            rule.enforce(&claims)?;
        }
        let user_info = json!({"username": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra});
        for rule in &self.user_rules {
            rule.enforce(&user_info)?;
        }
        Ok(user)
    }

    fn map(&self, claims: &Value) -> Result<User, Refusal> {
        let mut user = User { name: self.username.string(claims)?, ..User::default() };
        let is_named_by_email = matches!(&self.username, Mapping::Claim { name, .. } if name == "email");
        // A token without `email_verified` passes. If the claim is there, it must be the boolean `true`.
        if is_named_by_email && claims.get("email_verified").is_some_and(|verified| *verified != true) {
            return Err(Refusal::UnverifiedEmail);
        }
        if user.name.is_empty() {
            return Err(Refusal::EmptyUserName);
        }

        if let Some(uid) = &self.uid {
            user.uid = uid.string(claims)?;
        }
        if let Some(groups) = &self.groups {
            user.groups = groups.strings(claims)?;
        }
        add_token_id(&mut user, claims);
        for Extra { key, value } in &self.extra {
            let values = value.evaluate_strings(claims)?;
            if !values.is_empty() {
                user.extra.insert(key.clone(), values);
            }
        }
        Ok(user)
    }
}

impl Mapping {
    /// Returns `None` if `config` has neither a claim nor an expression.
    fn new(field: &str, config: &ClaimOrExpression, prefix_rule: Prefix) -> Result<Option<Self>, InvalidField> {
        let ClaimOrExpression { claim, prefix, expression } = config;
        let invalid_prefix = |problem: &str| Err(InvalidField::new(format!("{field}.prefix"), problem));
        if claim.is_empty() && expression.is_empty() {
            return Ok(None);
        }
        if !claim.is_empty() && !expression.is_empty() {
            return Err(InvalidField::new(field, "has both a claim and an expression"));
        }

        if !expression.is_empty() {
            if prefix.is_some() {
                return invalid_prefix("is not allowed here");
            }
            let compiled = Expression::compile(format!("{field}.expression"), Variable::Claims, expression)?;
            return Ok(Some(Self::Expression(compiled)));
        }
        match (prefix_rule, prefix) {
            (Prefix::Required, None) => invalid_prefix("is required with claim, but may be \"\""),
            (Prefix::Forbidden, Some(_)) => invalid_prefix("is not allowed here"),
            _ => Ok(Some(Self::Claim { name: claim.clone(), prefix: prefix.clone().unwrap_or_default() })),
        }
    }

    fn string(&self, claims: &Value) -> Result<String, Refusal> {
        match self {
            Self::Claim { name, prefix } => match claims[name].as_str() {
                // An empty claim gets no prefix. Otherwise all users without a name would be one, named by the prefix.
                Some("") => Ok(String::new()),
                Some(text) => Ok(format!("{prefix}{text}")),
                None => Err(Refusal::ClaimNotString(name.clone())),
            },
            Self::Expression(expression) => expression.evaluate_string(claims),
        }
    }

    fn strings(&self, claims: &Value) -> Result<Vec<String>, Refusal> {
        match self {
            // A distributed claim would have to be fetched from another server.
            Self::Claim { name, .. } if claims[name].is_null() && !claims["_claim_names"][name].is_null() => {
                Err(Refusal::DistributedClaim(name.clone()))
            }
            Self::Claim { name, prefix } => match string_list(&claims[name]) {
                Some(items) => Ok(items.iter().map(|item| format!("{prefix}{item}")).collect()),
                None => Err(Refusal::ClaimNotStrings(name.clone())),
            },
            Self::Expression(expression) => expression.evaluate_strings(claims),
        }
    }
}

/// Go reads every JSON number as a double, and that decides which arithmetic an expression may do with a claim.
fn convert_numbers_to_doubles(value: &mut Value) {
    match value {
        Value::Number(number) => *value = number.as_f64().into(),
        Value::Array(items) => items.iter_mut().for_each(convert_numbers_to_doubles),
        Value::Object(fields) => fields.values_mut().for_each(convert_numbers_to_doubles),
        _ => {}
    }
}

fn validate_extra_key(field: &str, key: &str) -> Result<(), InvalidField> {
    let (domain, path) = key.split_once('/').unwrap_or_default();
    let is_path_character =
        |character: char| matches!(character, 'a'..='z' | '0'..='9') || "/-._~%!$&'()*+,;=:".contains(character);
    if dns_subdomain(domain).is_err() || path.is_empty() || !path.chars().all(is_path_character) {
        return Err(InvalidField::new(field, "must be a domain and a path in lower case, such as example.com/team"));
    }
    let dotted_domain = format!(".{domain}");
    if dotted_domain.ends_with(".k8s.io") || dotted_domain.ends_with(".kubernetes.io") {
        return Err(InvalidField::new(field, "k8s.io and kubernetes.io are reserved"));
    }
    Ok(())
}
