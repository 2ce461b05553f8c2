//! Binds the arguments on a command line to a recipe's parameters.
//!
//! An argument is NAME=VALUE if the recipe declares that name. Any other is the value of the next
//! parameter that was not given by name, so a value such as a URL may hold a `=` of its own.

use std::collections::BTreeMap;
use std::path::Path;

use super::recipe::{ParameterType, Recipe, RecipeParameter};
use crate::display::printable;
use crate::policy::{Document, suggest};
use crate::query::{Parameter, Parameters};

/// The arguments don't fit the recipe. The message ends with how to give them.
#[derive(Debug, thiserror::Error)]
#[error("{problem}\nusage: {usage}")]
pub struct RecipeUsageError {
    problem: String,
    usage: String,
}

/// A command line's arguments, sorted by how they say which parameter they are for.
#[derive(Default)]
struct SortedArguments<'a> {
    by_name: BTreeMap<&'a str, &'a str>,
    by_position: Vec<&'a str>,
}

impl Recipe {
    /// Gives each of the recipe's parameters its value, which is null for an absent optional one.
    pub fn bind(&self, arguments: &[String]) -> Result<Parameters, RecipeUsageError> {
        let sorted = self.sort_arguments(arguments)?;
        let mut by_position = sorted.by_position.into_iter();

        let mut parameters = Parameters::new();
        for (name, declared) in &self.file.parameters {
            let argument = match sorted.by_name.get(name.as_str()) {
                Some(argument) => argument,
                None => by_position.next().unwrap_or_default(),
            };
            let parameter = Parameter {
                value: self.value_of(name, declared, argument)?,
                arrow_type: Some(declared.kind.arrow_type()),
            };
            parameters.insert(name.clone(), parameter);
        }

        if let Some(extra) = by_position.next() {
            let problem = format!("there is no parameter for {}", printable(extra));
            return Err(self.usage_error(problem));
        }
        Ok(parameters)
    }

    fn sort_arguments<'a>(
        &self,
        arguments: &'a [String],
    ) -> Result<SortedArguments<'a>, RecipeUsageError> {
        let declared = &self.file.parameters;
        let mut sorted = SortedArguments::default();
        for argument in arguments {
            match argument.split_once('=') {
                Some((name, value)) if declared.contains_key(name) => {
                    sorted.by_name.insert(name, value);
                }
                // Taken as a value, a misspelt name would give an answer to the wrong question.
                Some((name, _)) if looks_like_a_name(name) => {
                    let suggestion = suggest(name, declared.keys().map(String::as_str));
                    return Err(self.usage_error(format!(
                        "there is no parameter {name}{suggestion}; \
                         if it is all a value, give it as NAME=VALUE"
                    )));
                }
                _ => sorted.by_position.push(argument),
            }
        }
        Ok(sorted)
    }

    /// An empty argument counts as none, since that is what a shell makes of an unquoted `$id`.
    fn value_of(
        &self,
        name: &str,
        declared: &RecipeParameter,
        argument: &str,
    ) -> Result<Option<String>, RecipeUsageError> {
        if argument.is_empty() {
            if declared.optional {
                return Ok(None);
            }
            return Err(self.usage_error(format!(
                "{name} is missing; an ID that starts with $ needs single quotes in a shell"
            )));
        }

        match declared.kind.parse(argument) {
            Ok(value) => Ok(Some(value)),
            Err(fix) => Err(self.usage_error(format!("{name}: {fix}"))),
        }
    }

    fn usage_error(&self, problem: String) -> RecipeUsageError {
        let mut usage = self.usage();
        for (name, declared) in &self.file.parameters {
            usage += &format!("\n  {name}: {}", declared.why.trim());
        }
        RecipeUsageError { problem, usage }
    }
}

fn looks_like_a_name(text: &str) -> bool {
    let is_of_a_name = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
    !text.is_empty() && text.bytes().all(is_of_a_name)
}

impl ParameterType {
    /// The value as text that casts to [`Self::arrow_type`], or else what to give in its place.
    fn parse(self, argument: &str) -> Result<String, String> {
        match self {
            Self::Text => Ok(argument.to_owned()),
            Self::Timestamp => Ok(crate::clock::parse(argument)?.to_string()),
            Self::Int => match argument.parse::<i64>() {
                Ok(number) => Ok(number.to_string()),
                Err(_) => Err("give a whole number".into()),
            },
            Self::File => match Document::read(Path::new(argument)) {
                Ok(file) => Ok(file.text().to_owned()),
                Err(problem) => Err(problem.to_string()),
            },
        }
    }

    fn arrow_type(self) -> &'static str {
        match self {
            Self::Text | Self::File => "Utf8",
            Self::Timestamp => r#"Timestamp(Microsecond, Some("UTC"))"#,
            Self::Int => "Int64",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECIPE: &str = "
purpose: Refunds.
parameters:
  clerk: {type: text, why: Who decided.}
  cents: {type: int, optional: true, why: The amount.}
steps: {}
checks:
  any: {says: It ran., sql: select true}
limits: []
";

    /// The values of `clerk` and `cents`.
    fn bind(arguments: &[&str]) -> Result<[Option<String>; 2], RecipeUsageError> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("refunds.yaml");
        std::fs::write(&path, RECIPE).unwrap();

        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let parameters = Recipe::read(&path).unwrap().bind(&arguments)?;
        Ok(["clerk", "cents"].map(|name| parameters[name].value.clone()))
    }

    #[test]
    fn arguments_by_position_fill_the_parameters_that_were_not_named() {
        let expected = [Some("u-1".to_owned()), Some("5".to_owned())];
        assert_eq!(bind(&["u-1", "+5"]).unwrap(), expected);
        assert_eq!(bind(&["5", "clerk=u-1"]).unwrap(), expected);
    }

    #[test]
    fn a_value_may_hold_an_equals_sign() {
        let url = "https://social.example/?author=1";
        assert_eq!(bind(&[url]).unwrap(), [Some(url.to_owned()), None]);
    }

    #[test]
    fn a_mistake_is_named_and_followed_by_the_usage() {
        for (arguments, problem) in [
            (&[""][..], "clerk is missing"),
            (&["clerc=u-1"], "did you mean `clerk`"),
            (&["u-1", "many"], "cents: give a whole number"),
            (&["u-1", "5", "more"], "there is no parameter for more"),
        ] {
            let message = bind(arguments).unwrap_err().to_string();
            assert!(message.contains(problem), "{message}");
            assert!(message.contains("\nusage: refunds clerk [cents]\n  clerk: Who decided."));
        }
    }
}
