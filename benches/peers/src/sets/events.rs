//! JSON records.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::{Rows, output_of};
use crate::inputs::read_features;

/// A package's record is dealt out over these kinds of event, each of which also names the package.
const EVENTS: [(&str, &[&str]); 3] = [
    ("built", &["Version", "Source", "Depends", "Recommends", "Provides", "Installed-Size"]),
    ("described", &["Maintainer", "Description", "Homepage", "Section", "Priority"]),
    ("published", &["Architecture", "Filename", "Size", "MD5sum"]),
];

/// Events about the packages that `apt` knows of, under a sequence number.
pub fn of_packages(limit: usize) -> Result<Rows> {
    let listing = String::from_utf8(output_of(Command::new("apt-cache").arg("dumpavail"))?)?;
    ensure!(!listing.is_empty(), "apt knows of no package: run `apt-get update`");
    let records = listing.split_terminator("\n\n");
    let events = records.flat_map(|record| EVENTS.map(|(kind, names)| event(record, kind, names)));
    let mut rows = Rows::default();
    for (number, event) in events.take(limit).enumerate() {
        rows.push(format!("event/{number:010}").as_bytes(), event.to_string().as_bytes());
    }
    Ok(rows)
}

fn event(record: &str, kind: &str, names: &[&str]) -> Value {
    let fields = record.lines().filter_map(|line| line.split_once(": "));
    let wanted = fields.filter(|(name, _)| *name == "Package" || names.contains(name));
    let to_json = |(name, text): (&str, &str)| {
        let number = text.parse::<u64>().ok().filter(|_| name.ends_with("Size"));
        (name.to_lowercase(), number.map_or_else(|| text.into(), Value::from))
    };
    let mut event: Map<_, _> = wanted.map(to_json).collect();
    event.insert("event".to_owned(), kind.into());
    event.into()
}

/// The reports of a USGS feed, under their ids.
pub fn of_earthquakes(path: &Path) -> Result<Rows> {
    let mut rows = Rows::default();
    for feature in read_features(path)? {
        let id = feature["id"].as_str().context("a feature has no id")?;
        rows.push(id.as_bytes(), feature.to_string().as_bytes());
    }
    Ok(rows)
}
