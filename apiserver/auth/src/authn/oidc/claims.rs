//! Turns the claims of a verified token into a user, by an issuer's mappings and rules.

use keelson_cel::{Bindings, EXPRESSION_LIMIT, Environment, Program, Type};
use keelson_model::names::dns_subdomain;
use keelson_model::user::User;
use serde_json::{Value, json};

use super::config::{self, Authenticator};
use crate::authn::jose::strings;
use crate::authn::users::CREDENTIAL_ID;

pub(super) struct Mapper {
    username: Mapping,
    groups: Option<Mapping>,
    uid: Option<Mapping>,
    extra: Vec<(String, Expression)>,
    required: Vec<(String, String)>,
    /// Each with its message.
    claim_rules: Vec<(Expression, String)>,
    user_rules: Vec<(Expression, String)>,
}

enum Mapping {
    Claim { name: String, prefix: String },
    Expression(Expression),
}

struct Expression {
    /// Where it stands in the configuration.
    field: String,
    variable: &'static str,
    program: Program,
}

impl Mapper {
    pub fn new(config: &Authenticator) -> Result<Self, String> {
        let mappings = &config.claim_mappings;
        let username = Mapping::new("claimMappings.username", &mappings.username, true)?;
        let mut mapper = Self {
            username: username.ok_or("claimMappings.username: needs a claim or an expression")?,
            groups: Mapping::new("claimMappings.groups", &mappings.groups, true)?,
            uid: Mapping::new("claimMappings.uid", &mappings.uid, false)?,
            extra: Vec::new(),
            required: Vec::new(),
            claim_rules: Vec::new(),
            user_rules: Vec::new(),
        };
        for (index, extra) in mappings.extra.iter().enumerate() {
            let field = format!("claimMappings.extra[{index}]");
            check_extra_key(&extra.key).map_err(|why| format!("{field}.key: {why}"))?;
            if mapper.extra.iter().any(|(key, _)| *key == extra.key) {
                return Err(format!("{field}.key: is given twice"));
            }
            let expression = Expression::new(format!("{field}.valueExpression"), "claims", &extra.value_expression)?;
            mapper.extra.push((extra.key.clone(), expression));
        }
        for (index, rule) in config.claim_validation_rules.iter().enumerate() {
            let field = format!("claimValidationRules[{index}]");
            match [&rule.claim, &rule.required_value, &rule.expression, &rule.message].map(|text| !text.is_empty()) {
                [true, _, false, false] => mapper.required.push((rule.claim.clone(), rule.required_value.clone())),
                [false, false, true, _] => {
                    mapper
                        .claim_rules
                        .push((Expression::rule(field, "claims", &rule.expression)?, rule.message.clone()));
                }
                _ => return Err(format!("{field}: needs either claim and requiredValue, or expression and message")),
            }
        }
        for (index, rule) in config.user_validation_rules.iter().enumerate() {
            let expression = Expression::rule(format!("userValidationRules[{index}]"), "user", &rule.expression)?;
            mapper.user_rules.push((expression, rule.message.clone()));
        }
        mapper.check_email()?;
        Ok(mapper)
    }

    /// Many issuers let anyone claim any address, and say separately whether it was verified.
    fn check_email(&self) -> Result<(), &'static str> {
        let Mapping::Expression(username) = &self.username else {
            return Ok(());
        };
        let others = self.extra.iter().map(|(_, value)| value).chain(self.claim_rules.iter().map(|(rule, _)| rule));
        if username.program.selects("claims", "email")
            && !others.chain([username]).any(|each| each.program.selects("claims", "email_verified"))
        {
            return Err("claimMappings.username.expression: uses claims.email, so it, an extra mapping or a claim \
                        validation rule must use claims.email_verified");
        }
        Ok(())
    }

    pub fn user(&self, mut claims: Value) -> Result<User, String> {
        make_numbers_doubles(&mut claims);
        let mut user = User { name: self.username.text(&claims)?, ..User::default() };
        if matches!(&self.username, Mapping::Claim { name, .. } if name == "email")
            && claims.get("email_verified").is_some_and(|verified| *verified != true)
        {
            return Err("its email is not verified".into());
        } else if user.name.is_empty() {
            return Err("its user name is empty".into());
        }
        user.uid = self.uid.as_ref().map(|uid| uid.text(&claims)).transpose()?.unwrap_or_default();
        user.groups = self.groups.as_ref().map(|groups| groups.list(&claims)).transpose()?.unwrap_or_default();
        if let Some(id) = claims["jti"].as_str().filter(|id| !id.is_empty()) {
            user.extra.insert(CREDENTIAL_ID.to_owned(), vec![format!("JTI={id}")]);
        }
        for (key, expression) in &self.extra {
            user.extra
                .extend(Some((key.clone(), expression.list(&claims)?)).filter(|(_, values)| !values.is_empty()));
        }
        if let Some((claim, _)) = self.required.iter().find(|(claim, value)| claims[claim] != *value) {
            return Err(format!("its claim {claim:?} does not have the required value"));
        }
        enforce(&self.claim_rules, &claims)?;
        let info = json!({"username": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra});
        enforce(&self.user_rules, &info).map(|()| user)
    }
}

fn enforce(rules: &[(Expression, String)], input: &Value) -> Result<(), String> {
    for (rule, message) in rules {
        if rule.evaluate(input)? != true {
            return Err(format!("it fails {}: {message}", rule.field));
        }
    }
    Ok(())
}

/// As Go reads JSON, which decides what arithmetic an expression may do.
fn make_numbers_doubles(value: &mut Value) {
    match value {
        Value::Number(number) => *value = number.as_f64().into(),
        Value::Array(items) => items.iter_mut().for_each(make_numbers_doubles),
        Value::Object(fields) => fields.values_mut().for_each(make_numbers_doubles),
        _ => {}
    }
}

fn check_extra_key(key: &str) -> Result<(), &'static str> {
    let (domain, path) = key.split_once('/').unwrap_or_default();
    let plain = |each: char| matches!(each, 'a'..='z' | '0'..='9') || "/-._~%!$&'()*+,;=:".contains(each);
    if dns_subdomain(domain).is_err() || path.is_empty() || !path.chars().all(plain) {
        Err("must be a domain and a path in lower case, such as example.com/team")
    } else if [".k8s.io", ".kubernetes.io"].iter().any(|reserved| format!(".{domain}").ends_with(reserved)) {
        Err("k8s.io and kubernetes.io are reserved")
    } else {
        Ok(())
    }
}

impl Mapping {
    fn new(field: &str, given: &config::Mapping, has_prefix: bool) -> Result<Option<Self>, String> {
        match (given.claim.as_str(), given.expression.as_str(), &given.prefix) {
            ("", "", _) => Ok(None),
            ("", source, None) => {
                Ok(Some(Self::Expression(Expression::new(format!("{field}.expression"), "claims", source)?)))
            }
            (_, "", None) if has_prefix => Err(format!("{field}.prefix: is required with claim, but may be \"\"")),
            (name, "", prefix) if has_prefix || prefix.is_none() => {
                Ok(Some(Self::Claim { name: name.to_owned(), prefix: prefix.clone().unwrap_or_default() }))
            }
            ("", _, _) | (_, "", _) => Err(format!("{field}.prefix: is not allowed here")),
            _ => Err(format!("{field}: has both a claim and an expression")),
        }
    }

    fn text(&self, claims: &Value) -> Result<String, String> {
        match self {
            Self::Claim { name, prefix } => match claims[name].as_str() {
                // Every user without a name would otherwise be the one called by the prefix.
                Some("") => Ok(String::new()),
                Some(text) => Ok(format!("{prefix}{text}")),
                None => Err(format!("its claim {name:?} is missing, or not a string")),
            },
            Self::Expression(expression) => match expression.evaluate(claims)? {
                Value::String(text) => Ok(text),
                _ => Err(format!("{} did not give a string", expression.field)),
            },
        }
    }

    fn list(&self, claims: &Value) -> Result<Vec<String>, String> {
        match self {
            Self::Claim { name, .. } if claims[name].is_null() && !claims["_claim_names"][name].is_null() => {
                Err(format!("its claim {name:?} is distributed, which is not supported"))
            }
            Self::Claim { name, prefix } => match strings(&claims[name]) {
                Some(items) => Ok(items.iter().map(|item| format!("{prefix}{item}")).collect()),
                None => Err(format!("its claim {name:?} is not a string or a list of strings")),
            },
            Self::Expression(expression) => expression.list(claims),
        }
    }
}

impl Expression {
    fn new(field: String, variable: &'static str, source: &str) -> Result<Self, String> {
        let text = Type::string;
        let list = || Type::list(Type::string());
        let declared = match variable {
            "user" => Type::object(
                "kubernetes.UserInfo",
                [("username", text()), ("uid", text()), ("groups", list()), ("extra", Type::map(list()))],
            ),
            _ => Type::map(Type::dynamic()),
        };
        let program = Environment::new().for_stored_expressions().with_variable(variable, declared).compile(source);
        Ok(Self { program: program.map_err(|error| format!("{field}: {error}"))?, field, variable })
    }

    fn rule(field: String, variable: &'static str, source: &str) -> Result<Self, String> {
        let rule = Self::new(format!("{field}.expression"), variable, source)?;
        match rule.program.result_type() {
            "bool" | "dyn" => Ok(rule),
            other => Err(format!("{}: must give a bool, not {other}", rule.field)),
        }
    }

    fn evaluate(&self, input: &Value) -> Result<Value, String> {
        let mut budget = EXPRESSION_LIMIT;
        let outcome = self.program.evaluate(&Bindings::new().bind(self.variable, input), &mut budget);
        outcome.map_err(|error| format!("{}: {:.300}", self.field, error.to_string()))
    }

    fn list(&self, claims: &Value) -> Result<Vec<String>, String> {
        let items = strings(&self.evaluate(claims)?);
        let items = items.ok_or_else(|| format!("{} did not give a string or a list of strings", self.field))?;
        Ok(items.into_iter().filter(|item| !item.is_empty()).collect())
    }
}
