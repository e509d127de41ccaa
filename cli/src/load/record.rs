//! Finding the key in an ordinary record.

use std::borrow::Cow;
use std::fmt::{self, Formatter};
use std::str::FromStr;

use serde::de::{self, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json::{Text, abridged, describe, reason_of};

/// Where a record has its key: in a top-level field, or at a JSON Pointer (RFC 6901).
#[derive(Clone)]
pub struct KeyField {
    /// As it was typed.
    name: String,
    /// The name of a field, or the position in an array, at each depth.
    steps: Vec<String>,
}

impl FromStr for KeyField {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let steps = match name.strip_prefix('/') {
            None => vec![name.to_owned()],
            Some(path) if path.split('~').skip(1).all(|rest| rest.starts_with(['0', '1'])) => {
                path.split('/').map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
            }
            Some(_) => return Err("a JSON Pointer writes ~ as ~0, and / within a name as ~1"),
        };
        Ok(Self { name: name.to_owned(), steps })
    }
}

impl KeyField {
    /// A string's text, or a number as it is written. The rest of the record is checked and skipped.
    pub fn key_of<'a>(&self, record: &'a str) -> Result<Cow<'a, str>, String> {
        const NESTED: &str = "; a JSON Pointer, such as --key '/_id/$oid', reaches a nested field";
        let (name, mut json) = (&self.name, record);
        for step in &self.steps {
            let found = child(json, step).map_err(|error| describe(json, &error, ""))?;
            let Some(found) = found else {
                let looks_nested = name.contains(['.', '/']) && !name.starts_with('/');
                let advice = if looks_nested { NESTED } else { "" };
                return Err(format!("it has no field {name:?}{advice}"));
            };
            json = found.get();
        }
        match json.as_bytes().first() {
            Some(b'-' | b'0'..=b'9') => Ok(json.into()),
            Some(b'"') => match serde_json::from_str(json) {
                Ok(Text(text)) => Ok(text),
                Err(error) => Err(format!("field {name:?} is not text: {}", reason_of(&error))),
            },
            first => {
                let advice = if matches!(first, Some(b'{' | b'[')) { NESTED } else { "" };
                let json = abridged(json);
                Err(format!("field {name:?} must be a string or a number, not {json}{advice}"))
            }
        }
    }
}

/// The member of an object, or the element of an array, that `step` names.
fn child<'a>(json: &'a str, step: &str) -> serde_json::Result<Option<&'a RawValue>> {
    match json.as_bytes().first() {
        Some(b'{') => {
            let mut parser = serde_json::Deserializer::from_str(json);
            let found = parser.deserialize_map(FindField(step))?;
            parser.end().map(|()| found)
        }
        Some(b'[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(json)?;
            // A pointer's position has no sign and no leading zero.
            let position = step.parse::<usize>().ok().filter(|number| number.to_string() == step);
            Ok(position.and_then(|position| elements.get(position).copied()))
        }
        _ => Ok(None),
    }
}

struct FindField<'a>(&'a str);

impl<'de> Visitor<'de> for FindField<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = members.next_key()? {
            if name != self.0 {
                members.next_value::<IgnoredAny>()?;
            } else if found.replace(members.next_value()?).is_some() {
                return Err(de::Error::custom(format!("it has field {name:?} twice")));
            }
        }
        Ok(found)
    }
}
