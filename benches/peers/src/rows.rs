//! What a row of a table is.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Operations or rows a second. Only here is more better.
    Rate,
    Milliseconds,
    Microseconds,
    Bytes,
    /// Disk used, as a share of the keys and values.
    Percent,
    /// A count or a ratio, which the row's title explains.
    Number,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// Names the row in saved results and in `--rows`.
    pub id: String,
    pub title: String,
    pub unit: Unit,
}

impl Row {
    pub fn new(id: impl Into<String>, title: impl Into<String>, unit: Unit) -> Self {
        Self { id: id.into(), title: title.into(), unit }
    }

    pub fn rate(id: impl Into<String>, title: impl Into<String>) -> Self {
        Self::new(id, title, Unit::Rate)
    }
}

/// A titled group of rows.
pub struct Table {
    pub title: String,
    pub rows: Vec<Row>,
}

/// A count as people say it: 5M, 200k, 1,000.
pub fn spoken(count: u64) -> String {
    match count {
        1000 => "1,000".to_owned(),
        _ if count.is_multiple_of(1_000_000) => format!("{}M", count / 1_000_000),
        _ if count.is_multiple_of(1000) => format!("{}k", count / 1000),
        _ => count.to_string(),
    }
}

/// Whether `id` starts with one of `choices`. No choices means every row.
pub fn is_chosen(choices: &[String], id: &str) -> bool {
    choices.is_empty() || choices.iter().any(|start| id.starts_with(start))
}
