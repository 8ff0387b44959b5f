//! Checks arguments, and says what is wrong with them in words that a model can act on.

use std::sync::OnceLock;

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{effort, schema};
use crate::{Error, Json, Object, excerpt};

const FAULTS_SHOWN: usize = 8;

/// The keywords that deserialising does not enforce.
const CONSTRAINTS: [&str; 16] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "uniqueItems",
    "contains",
    "minProperties",
    "maxProperties",
    "not",
    "if",
];

pub(super) struct Signature {
    pub schema: Value,
    /// Compiled on first need, which most typed handlers never have.
    validator: OnceLock<Result<Validator, String>>,
    /// Whether arguments that deserialise are valid for that reason alone.
    types_suffice: bool,
    has_references: bool,
}

fn has_constraint(schema: &Value) -> bool {
    match schema {
        Value::Object(all) => {
            all.iter().any(|(key, value)| CONSTRAINTS.contains(&key.as_str()) || has_constraint(value))
        }
        Value::Array(all) => all.iter().any(has_constraint),
        _ => false,
    }
}

impl Signature {
    pub fn of<A: JsonSchema>() -> Self {
        let schema = schema::for_input::<A>();
        Signature { types_suffice: !has_constraint(&schema), ..Signature::unchecked(schema) }
    }

    pub fn from_schema(schema: Value) -> Result<Self, Error> {
        if schema["type"] != "object" {
            return Err(Error::invalid_params(r#"An input schema must have "type": "object""#));
        }
        let signature = Signature::unchecked(schema);
        signature.validator().map_err(Error::invalid_params)?;
        Ok(signature)
    }

    /// A fault in `schema` itself shows at the first call.
    pub fn unchecked(schema: Value) -> Self {
        Signature {
            has_references: effort::has_references(&schema),
            schema,
            validator: OnceLock::new(),
            types_suffice: false,
        }
    }

    fn validator(&self) -> Result<&Validator, String> {
        let compile = || jsonschema::validator_for(&self.schema).map_err(|why| format!("Invalid input schema: {why}"));
        self.validator.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    /// Arguments that came as text, as those of prompts and URIs do, given the types of the schema.
    pub fn typed<'a>(&self, texts: impl IntoIterator<Item = (String, &'a str)>) -> Json {
        let typed = |(name, text): (String, &str)| (schema::typed(&self.schema, &name, text), name);
        texts.into_iter().map(typed).map(|(value, name)| (name, value)).collect::<Object>().to_json()
    }

    pub fn read<A: DeserializeOwned>(&self, arguments: &Json) -> Result<A, String> {
        if self.types_suffice
            && let Ok(read) = arguments.decode()
        {
            return Ok(read);
        }
        let arguments = self.validate(arguments)?;
        arguments.decode().or_else(|_| {
            let whole = with_whole_numbers(&arguments);
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(whole.text())).map_err(|why| {
                let cause = why.inner().to_string();
                let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
                self.refusal(&[format!("`{}`: {}", why.path(), excerpt(cause))])
            })
        })
    }

    fn validate(&self, arguments: &Json) -> Result<Json, String> {
        let validator = self.validator()?;
        let unreadable = |why: String| self.refusal(&[why]);
        arguments.canonical().map_err(|why| unreadable(why.to_string()))?;
        let mut value: Value = arguments.decode().map_err(|why| unreadable(why.to_string()))?;
        if self.has_references && !effort::is_bearable(&self.schema, &value, arguments.text().len()) {
            return Err(unreadable(
                "checking them against the schema would take too long; nest them less deeply".into(),
            ));
        }
        if validator.is_valid(&value) {
            return Ok(arguments.clone());
        }
        // Models often write `null` for an argument that they mean to leave out.
        let is_given = |name: &str, is_null: bool| !is_null || schema::is_required(&self.schema, name);
        value.as_object_mut().into_iter().for_each(|all| all.retain(|name, value| is_given(name, value.is_null())));
        let faults: Vec<_> = validator.iter_errors(&value).take(FAULTS_SHOWN).map(|fault| describe(&fault)).collect();
        if !faults.is_empty() {
            return Err(self.refusal(&faults));
        }
        let members = arguments.members().unwrap_or_default().into_iter();
        Ok(members.filter(|(name, value)| is_given(name, value.is_null())).collect::<Object>().to_json())
    }

    fn refusal(&self, faults: &[String]) -> String {
        let expected = schema::properties(&self.schema).map(|(name, _)| {
            let optional = if schema::is_required(&self.schema, name) { "" } else { ", optional" };
            format!("{name} ({}{optional})", schema::summary(&self.schema, name))
        });
        let expected = expected.collect::<Vec<_>>().join(", ");
        let expected = if expected.is_empty() { "no arguments" } else { &expected };
        format!("Invalid arguments: {}. Expected: {expected}.", faults.join("; "))
    }
}

fn describe(fault: &ValidationError) -> String {
    let path = fault.instance_path().as_str().trim_start_matches('/').replace('/', ".");
    let within =
        |name: &str| format!("`{}{}{}`", excerpt(&path), if path.is_empty() { "" } else { "." }, excerpt(name));
    match fault.kind() {
        ValidationErrorKind::Required { property } => {
            format!("{} is missing", within(property.as_str().unwrap_or_default()))
        }
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            let names: Vec<_> = unexpected.iter().take(FAULTS_SHOWN).map(|name| within(name)).collect();
            format!("unknown argument {}", names.join(", "))
        }
        kind => {
            let value = excerpt(&fault.instance().to_string()).into_owned();
            let cause = match kind {
                ValidationErrorKind::AnyOf { .. } | ValidationErrorKind::OneOfNotValid { .. } => {
                    format!("{value} is none of the allowed forms")
                }
                _ => fault.masked_with(value).to_string(),
            };
            if path.is_empty() { cause } else { format!("`{}`: {cause}", excerpt(&path)) }
        }
    }
}

/// Writes `2.0` as `2`. JSON Schema calls both an integer, and serde only the second.
fn with_whole_numbers(json: &Json) -> Json {
    if let Some(members) = json.members() {
        members.into_iter().map(|(key, value)| (key, with_whole_numbers(&value))).collect::<Object>().to_json()
    } else if let Some(items) = json.items() {
        Json::array(&items.iter().map(with_whole_numbers).collect::<Vec<_>>())
    } else {
        let whole = json.text().split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
        whole.and_then(|(whole, _)| Json::from_text(whole.to_owned()).ok()).unwrap_or_else(|| json.clone())
    }
}
