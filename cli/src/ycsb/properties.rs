//! Workload files: Java properties, read by name and type.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use java_properties::{Line, LineContent, PropertiesIter};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Named settings. A later value replaces an earlier one, and names ignore letter case.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    values: BTreeMap<String, String>,
    asked_for: BTreeSet<&'static str>,
}

impl Properties {
    /// Sets one property.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.values.insert(name.trim().to_lowercase(), value.to_string().trim().to_owned());
    }

    /// Sets the properties in the file at `path`.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path:?}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{path:?} is over 1 MiB: not a workload");
        let (text, ..) = UTF_8.decode(&bytes);
        ensure!(!text.contains('\0'), "{path:?} is not text: save it as UTF-8");
        self.add_text(&text).with_context(|| format!("cannot read {path:?}"))
    }

    /// Sets the properties in `text`, which has the syntax and the escapes of Java's.
    pub fn add_text(&mut self, text: &str) -> Result<()> {
        // The parser would drop a last line that ends in a backslash.
        let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
        let lines: Vec<_> = text.lines().collect();
        for parsed in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            match parsed.map(Line::consume_content) {
                Ok(LineContent::KVPair(name, value)) => self.set(&name, value),
                Ok(LineContent::Comment(_)) => {}
                Err(error) => {
                    // Unlike Java, the parser also minds the escapes in a comment.
                    let number = error.line_number().unwrap_or(1);
                    ensure!(
                        lines[number - 1].trim_start().starts_with(['#', '!']),
                        r"line {number} has a \u that is no character's code; write a backslash as \\"
                    );
                }
            }
        }
        Ok(())
    }

    /// The names that are set but that nothing has asked for.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str).filter(|name| !self.asked_for.contains(name))
    }

    /// The property as it was set.
    pub fn text(&mut self, name: &'static str) -> Option<&str> {
        self.asked_for.insert(name);
        self.values.get(name).map(String::as_str)
    }

    pub(super) fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        name: &'static str,
        default: T,
        allowed: RangeInclusive<T>,
    ) -> Result<T> {
        let (least, most) = (allowed.start(), allowed.end());
        match self.text(name) {
            None if allowed.contains(&default) => Ok(default),
            None => bail!("property {name} must be set, to a number from {least} to {most}"),
            Some(text) => {
                text.parse().ok().filter(|number| allowed.contains(number)).with_context(|| {
                    format!(
                        "property {name} is {text:?}, but must be a number from {least} to {most}"
                    )
                })
            }
        }
    }

    /// What the property's word stands for. The first of `words` is the default.
    pub fn choice<T: Copy>(&mut self, name: &'static str, words: &[(&str, T)]) -> Result<T> {
        let text = self.text(name).unwrap_or(words[0].0);
        let chosen = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        chosen.map(|&(_, meaning)| meaning).with_context(|| {
            let words: Vec<_> = words.iter().map(|&(word, _)| word).collect();
            format!("property {name} is {text:?}, but must be one of: {}", words.join(", "))
        })
    }

    /// A property that is false unless set.
    pub(super) fn flag(&mut self, name: &'static str) -> Result<bool> {
        self.choice(name, &[("false", false), ("true", true)])
    }
}
