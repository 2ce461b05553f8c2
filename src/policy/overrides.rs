//! Values for some of the settings, from a pipeline's `agent:` section or from flags.
//!
//! Settings are made in layers: the defaults, then each pipeline from the base up, then the flags.
//! Each layer after the defaults is one [`Overrides`]. Its YAML form and its JSON Schema are both
//! taken from the table of settings.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;

use schemars::{JsonSchema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::settings::{SETTINGS, Setting, SettingKind, Settings};

/// The name of the `agent:` section in the JSON Schema for editors.
const SECTION_NAME: &str = "AgentEntry";

/// The keys of the `agent:` section, in the form that serde's errors need.
static KEYS: LazyLock<Vec<&str>> =
    LazyLock::new(|| SETTINGS.iter().map(|setting| setting.key).collect());

/// Values for some of the settings, as they were written.
///
/// They are not checked until they are applied. So an agent can still find its state directory, and
/// its last good policy there, in a pipeline that has another setting out of range.
#[derive(Clone, Default)]
pub struct Overrides {
    /// Each key is that of a row in [`SETTINGS`].
    values: BTreeMap<&'static str, OsString>,
}

/// A value that a setting does not take.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {fix}")]
pub struct InvalidSetting {
    /// The setting's key under `agent:`.
    pub key: &'static str,
    fix: String,
}

impl Overrides {
    /// Gives a setting a value, in place of any that it had here.
    pub fn insert(&mut self, setting: &Setting, value: impl Into<OsString>) {
        self.values.insert(setting.key, value.into());
    }

    /// The state directory as it was written, if it is among these values.
    pub fn state(&self) -> Option<&Path> {
        self.values.get("state").map(Path::new)
    }

    /// Puts each value into `settings`. Relative paths are taken to start in `folder`.
    pub fn apply(&self, settings: &mut Settings, folder: &Path) -> Result<(), InvalidSetting> {
        for setting in &SETTINGS {
            let key = setting.key;
            if let Some(value) = self.values.get(key) {
                setting
                    .set(settings, value, folder)
                    .map_err(|fix| InvalidSetting { key, fix })?;
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Overrides {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_struct(SECTION_NAME, &KEYS, AgentSectionVisitor)
    }
}

/// Reads the `agent:` section. A key whose value is null counts as not given.
struct AgentSectionVisitor;

impl<'de> Visitor<'de> for AgentSectionVisitor {
    type Value = Overrides;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the agent's settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Overrides, A::Error> {
        let mut overrides = Overrides::default();
        while let Some(setting) = map.next_key_seed(SettingKeyVisitor)? {
            let value = if let SettingKind::Count(..) = setting.kind {
                let count: Option<usize> = map.next_value()?;
                count.map(|count| count.to_string())
            } else {
                map.next_value()?
            };
            if let Some(value) = value {
                overrides.insert(setting, value);
            }
        }
        Ok(overrides)
    }
}

/// Finds a key's setting while the parser is still at the key, so that an error has its line.
struct SettingKeyVisitor;

impl<'de> DeserializeSeed<'de> for SettingKeyVisitor {
    type Value = &'static Setting;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for SettingKeyVisitor {
    type Value = &'static Setting;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("field identifier")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        SETTINGS
            .iter()
            .find(|setting| setting.key == key)
            .ok_or_else(|| E::unknown_field(key, &KEYS))
    }
}

impl JsonSchema for Overrides {
    fn schema_name() -> Cow<'static, str> {
        SECTION_NAME.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> schemars::Schema {
        let mut properties = serde_json::Map::new();
        for setting in &SETTINGS {
            let mut property = match setting.kind {
                SettingKind::Count(..) => generator.subschema_for::<Option<usize>>(),
                _ => generator.subschema_for::<Option<String>>(),
            };
            let description = match setting.default {
                Some(default) => format!("{}: {default}.", setting.editor_help),
                None => format!("{}.", setting.editor_help),
            };
            property.insert("description".to_owned(), description.into());
            properties.insert(setting.key.to_owned(), property.into());
        }

        json_schema!({
            "description":
                "How the agent runs. These are not part of the policy, and flags override them.",
            "type": "object",
            "properties": properties,
            "additionalProperties": false,
        })
    }
}
