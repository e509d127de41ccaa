//! What one line means.

use std::borrow::Cow;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use serde::Deserialize;

use super::blocks::{MAX_LINE_BYTES, trimmed};
use super::json::{Text, abridged, describe, reason_of};
use super::record::KeyField;
use super::sort::Sorter;
use super::spool::Row;
use crate::arguments::{DEFAULT_KEYSPACE, Limit};
use crate::text::{DumpMark, is_plain};

/// What a line turned out to be.
pub enum Line {
    Blank,
    /// A row, or the name of a keyspace.
    Data,
    Mark(DumpMark),
}

/// How lines become rows.
pub struct Dialect {
    /// The field that is each record's key. Without it, the lines are those of a dump.
    pub key_field: Option<KeyField>,
    /// Overrides the keyspace that a line names.
    pub keyspace: Option<String>,
}

impl Dialect {
    /// Adds what `line` holds to `sorter`, or says what is wrong with it.
    pub fn parse(&self, line: &[u8], sorter: &mut Sorter) -> Result<Line, String> {
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("it is past the limit of {MAX_LINE_BYTES} bytes"));
        }
        let line = trimmed(line);
        if self.key_field.is_none()
            && let Some((keyspace, row)) = plain_dump_line(line)
        {
            return self.add(sorter, Some(keyspace), Some(row));
        }
        let line = match (line.first(), str::from_utf8(line)) {
            (None, _) => return Ok(Line::Blank),
            (Some(b'{'), Ok(line)) => line,
            (Some(b'['), _) => {
                return Err("it starts an array, but each line must be one object; `jq -c '.[]'` converts it".into());
            }
            (_, Ok(_)) => return Err("it is not a JSON object".into()),
            (_, Err(error)) if error.error_len().is_none() && line[0] == b'{' => {
                return Err("it ends within a character: the input is cut short".into());
            }
            (_, Err(_)) => return Err("it is not UTF-8 text; save the file as UTF-8".into()),
        };
        let added = match &self.key_field {
            Some(field) => field.key_of(line).and_then(|key| {
                let row = Row { key: key.as_bytes(), value: line.as_bytes(), expires_at: None };
                self.add(sorter, None, Some(row))
            }),
            None => self.parse_dump_line(line, sorter),
        };
        // Marks are rare, so they are looked for last.
        added.or_else(|reason| match serde_json::from_str(line) {
            Ok(mark) => Ok(Line::Mark(mark)),
            Err(error)
                if error.is_data()
                    && self.key_field.is_none()
                    && line.starts_with(r#"{"dump":"#) =>
            {
                Err(format!("it is not a dump's mark: {}", reason_of(&error)))
            }
            Err(_) => Err(reason),
        })
    }

    fn parse_dump_line(&self, line: &str, sorter: &mut Sorter) -> Result<Line, String> {
        const RECORDS: &str = "; for records that are not a dump, give --key FIELD";
        let line: DumpLine =
            serde_json::from_str(line).map_err(|error| describe(line, &error, RECORDS))?;
        let keyspace = line.keyspace.as_ref().map(|name| &*name.0);
        let key = bytes_of("key", &line.key, &line.key_hex)?;
        let value = bytes_of("value", &line.value, &line.value_hex)?;
        let expires_at = line.expires_at.map(|time| expiry_of(&time.0)).transpose()?;
        match (&key, &value) {
            (Some(key), Some(value)) => {
                self.add(sorter, keyspace, Some(Row { key, value, expires_at }))
            }
            (None, None) if keyspace.is_some() && expires_at.is_none() => {
                self.add(sorter, keyspace, None)
            }
            (None, _) => Err("it has no `key` or `key_hex`".into()),
            (_, None) => Err("it has no `value` or `value_hex`".into()),
        }
    }

    /// Without a row, it only notes that the keyspace exists.
    fn add(
        &self,
        sorter: &mut Sorter,
        keyspace: Option<&str>,
        row: Option<Row<'_>>,
    ) -> Result<Line, String> {
        let keyspace = self.keyspace.as_deref().or(keyspace).unwrap_or(DEFAULT_KEYSPACE);
        Limit::KEYSPACE_NAME.check(keyspace.as_bytes())?;
        if let Some(row) = &row {
            Limit::KEY.check(row.key)?;
            Limit::VALUE.check(row.value)?;
        }
        sorter.add(keyspace, row);
        Ok(Line::Data)
    }
}

/// The keyspace and row of a line just as `dump` writes it when nothing needs an escape. Parsing
/// such lines as any JSON would take as long as the engine takes to store them.
fn plain_dump_line(line: &[u8]) -> Option<(&str, Row<'_>)> {
    fn member<'a>(rest: &mut &'a [u8], opening: &[u8]) -> Option<&'a [u8]> {
        *rest = rest.strip_prefix(opening)?;
        rest.split_off(..memchr::memchr(b'"', rest)?)
    }
    let mut rest = line;
    let keyspace = member(&mut rest, br#"{"keyspace":""#)?;
    let key = member(&mut rest, br#"","key":""#)?;
    let value = member(&mut rest, br#"","value":""#)?;
    let is_whole = rest == br#""}"# && is_plain(line, *b"\\");
    is_whole.then_some((str::from_utf8(keyspace).ok()?, Row { key, value, expires_at: None }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "'de: 'a"))]
struct DumpLine<'a> {
    keyspace: Option<Text<'a>>,
    key: Option<Text<'a>>,
    key_hex: Option<Text<'a>>,
    value: Option<Text<'a>>,
    value_hex: Option<Text<'a>>,
    expires_at: Option<Text<'a>>,
}

fn bytes_of<'a>(
    name: &str,
    text: &'a Option<Text<'_>>,
    hex: &Option<Text<'_>>,
) -> Result<Option<Cow<'a, [u8]>>, String> {
    match (text, hex) {
        (None, None) => Ok(None),
        (Some(text), None) => Ok(Some(text.0.as_bytes().into())),
        (None, Some(hex)) => match const_hex::decode(&*hex.0) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(error) => Err(format!("`{name}_hex` is not hex: {error}")),
        },
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_hex`")),
    }
}

/// This goes by way of the date and time, because a `Timestamp` ends a day before the year 9999 does.
fn expiry_of(text: &str) -> Result<SystemTime, String> {
    let not_a_time = |reason: &str| {
        format!(
            "`expires_at` is not a time with its offset, such as 2030-01-31T12:00:00Z: {reason}"
        )
    };
    let pieces = Pieces::parse(text).map_err(|error| not_a_time(&abridged(&error.to_string())))?;
    let (Some(time), Some(offset)) = (pieces.time(), pieces.to_numeric_offset()) else {
        return Err(not_a_time("it has no offset"));
    };
    let epoch = offset.to_datetime(Timestamp::UNIX_EPOCH);
    let since_epoch = pieces.date().to_datetime(time).duration_since(epoch);
    // A row that expired before 1970 is just as gone.
    Ok(UNIX_EPOCH + since_epoch.try_into().unwrap_or(Duration::ZERO))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_dump_line_means_what_it_means_as_json() {
        let (mut random, mut plain_lines) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut line = br#"{"keyspace":"users","key":"ada","value":"1815"}"#.to_vec();
            for _ in 0..random.usize(1..3) {
                let byte = random.choice(b"a\"\\,:{} \t\x7f\xff".iter().copied());
                let at = random.usize(..line.len());
                line.splice(at..at + random.usize(..2), byte.filter(|_| random.bool()));
            }
            if let Some((keyspace, row)) = plain_dump_line(&line) {
                plain_lines += 1;
                let text = |bytes| str::from_utf8(bytes).unwrap();
                let meant = serde_json::json!({ "keyspace": keyspace, "key": text(row.key), "value": text(row.value) });
                assert_eq!(serde_json::from_slice::<serde_json::Value>(&line).unwrap(), meant);
            }
        }
        assert!((2000..18_000).contains(&plain_lines), "{plain_lines}");
    }
}
