//! Every table, with its key range and its filter.

use std::fmt::{self, Display, Formatter};

use chastka::{KeyInfo, TableInfo};
use indicatif::{HumanBytes, HumanCount};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::file_name;
use crate::text::{Columns, Escaped, Field};

/// Keys are cut here for people. JSON has them whole.
const SHOWN_KEY_BYTES: usize = 32;

#[derive(Serialize)]
pub struct Tree {
    tables: Vec<Table>,
}

#[derive(Serialize)]
struct Table {
    file: String,
    level: usize,
    first: Key,
    last: Key,
    keys: u64,
    range_deletes: u64,
    size_bytes: u64,
    data_bytes: u64,
    filter_bytes: u64,
    raw_key_bytes: u64,
    raw_value_bytes: u64,
    format: u32,
    filter: Filter,
}

#[derive(Serialize)]
struct Filter {
    slots: u64,
    load: f64,
    bits_per_key: f64,
    locator_bits_per_key: f64,
    longest_cluster: u64,
    false_positive_rate: f64,
}

struct Key(KeyInfo);

impl Tree {
    pub fn new(tables: Vec<TableInfo>) -> Self {
        Self { tables: tables.into_iter().map(Table::new).collect() }
    }
}

impl Table {
    fn new(table: TableInfo) -> Self {
        let TableInfo { level, keys, range_deletes, size_bytes, data_bytes, filter, .. } = table;
        let TableInfo { raw_key_bytes, raw_value_bytes, format, .. } = table;
        let filter_bytes = filter.gate_bytes + filter.locator_bytes;
        let bits_per_key =
            |bytes: u64| if keys == 0 { 0.0 } else { 8.0 * bytes as f64 / keys as f64 };
        let filter = Filter {
            slots: filter.slots,
            load: filter.load,
            bits_per_key: bits_per_key(filter.gate_bytes),
            locator_bits_per_key: bits_per_key(filter.locator_bytes),
            longest_cluster: filter.longest_cluster,
            false_positive_rate: filter.false_positive_rate,
        };
        let (file, first, last) = (file_name(&table.file), Key(table.first), Key(table.last));
        Self {
            file,
            level,
            first,
            last,
            keys,
            range_deletes,
            size_bytes,
            data_bytes,
            filter_bytes,
            raw_key_bytes,
            raw_value_bytes,
            format,
            filter,
        }
    }
}

impl Display for Tree {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.tables.is_empty() {
            return writeln!(out, "no tables yet");
        }
        let mut ranges = Columns::new(["level", "table", "size", "key range"]).ending_in_text();
        let mut filters = Columns::new([
            "filter of",
            "keys",
            "load",
            "bits/key",
            "longest cluster",
            "false positives",
        ]);
        let mut bytes = Columns::new([
            "bytes of",
            "format",
            "raw keys",
            "raw values",
            "as stored",
            "filter",
            "the rest",
        ]);
        for table @ Table { file, level, first, last, keys, size_bytes, filter, .. } in &self.tables
        {
            // Format 1 does not record its rows' sizes.
            let raw = |bytes| {
                if table.format == 1 { "-".to_owned() } else { HumanBytes(bytes).to_string() }
            };
            bytes.add([
                file,
                &table.format,
                &raw(table.raw_key_bytes),
                &raw(table.raw_value_bytes),
                &HumanBytes(table.data_bytes),
                &HumanBytes(table.filter_bytes),
                &HumanBytes(size_bytes.saturating_sub(table.data_bytes + table.filter_bytes)),
            ]);
            ranges.add([level, file, &HumanBytes(*size_bytes), &format!("{first} .. {last}")]);
            let false_positives = match 1.0 / filter.false_positive_rate {
                odds if odds.is_finite() => format!("1 in {}", HumanCount(odds.round() as u64)),
                _ => "none".to_owned(),
            };
            filters.add([
                file,
                &HumanCount(*keys),
                &format!("{:.1}%", 100.0 * filter.load),
                &format!("{:.1}", filter.bits_per_key),
                &filter.longest_cluster,
                &false_positives,
            ]);
        }
        write!(out, "{ranges}\n{bytes}\n{filters}")
    }
}

impl Display for Key {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let KeyInfo { keyspace: Some(keyspace), key, .. } = &self.0 else {
            return out.write_str("(internal)");
        };
        let shown = &key[..key.len().min(SHOWN_KEY_BYTES)];
        let cut = if shown.len() < key.len() { "…" } else { "" };
        write!(out, "{}/{}{cut}", Escaped(keyspace), Escaped(shown))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("keyspace", &self.0.keyspace)?;
        Field::of(&self.0.key).add_to(&mut map, "key")?;
        map.end()
    }
}
