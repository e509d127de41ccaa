//! Prints statistics in Prometheus's text format, version 0.0.4.

use std::fmt::{self, Display, Formatter, Write};

use super::Stats;
use super::metrics::{Label, METRICS, Metric, Sample, Source};

/// Displays [`Stats`] in Prometheus's text format. Serve it as `text/plain; version=0.0.4`.
///
/// What a database cannot know is left out, so a read-only one prints no stalls, merges or errors.
///
/// ```
/// use chastka::{Database, Prometheus};
/// # let dir = tempfile::tempdir()?;
/// let (hot, cold) = (Database::open(dir.path().join("hot"))?, Database::open(dir.path().join("cold"))?);
/// hot.keyspace("users")?.insert("ada", "1815")?;
/// let (hot, cold) = (hot.stats(), cold.stats());
/// assert!(hot.prometheus().to_string().contains("\nchastka_keyspace_keys{keyspace=\"users\"} 1\n"));
///
/// let both = Prometheus::labelled([("hot", &hot), ("cold", &cold)]);
/// assert!(both.to_string().contains("\nchastka_stalls_total{database=\"cold\"} 0\n"));
/// assert!(!both.files_only().to_string().contains("stalls"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prometheus<'a> {
    databases: Vec<(Option<&'a str>, &'a Stats)>,
    last_source: Source,
}

impl Stats {
    /// The figures in Prometheus's text format. [`Prometheus`] has an example.
    pub fn prometheus(&self) -> Prometheus<'_> {
        Prometheus { databases: vec![(None, self)], last_source: Source::Writer }
    }
}

impl<'a> Prometheus<'a> {
    /// One page for any number of databases. Their names, which must differ, become the label `database`.
    pub fn labelled(databases: impl IntoIterator<Item = (&'a str, &'a Stats)>) -> Self {
        let databases = databases.into_iter().map(|(name, stats)| (Some(name), stats)).collect();
        Self { databases, last_source: Source::Writer }
    }

    /// Keeps only what the database's files tell. It is for a process that opens another's database
    /// to look at it, and whose own cache and counters would mislead.
    #[must_use]
    pub fn files_only(self) -> Self {
        Self { last_source: Source::Files, ..self }
    }

    fn print(&self, metric: &Metric, out: &mut Formatter<'_>) -> fmt::Result {
        let Metric { name, help, source, samples } = metric;
        let mut knowing =
            self.databases.iter().filter(|it| *source < Source::Writer || it.1.is_writer);
        let mut kind = Some(if name.ends_with("_total") { "counter" } else { "gauge" });
        knowing.try_for_each(|&(database, stats)| {
            for Sample { label, value } in samples(stats) {
                if let Some(kind) = kind.take() {
                    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
                }
                let database = database.map(|it| Label { name: "database", value: it.to_owned() });
                match (database, label) {
                    (Some(database), Some(label)) => write!(out, "{name}{{{database},{label}}}"),
                    (Some(label), None) | (None, Some(label)) => write!(out, "{name}{{{label}}}"),
                    (None, None) => out.write_str(name),
                }?;
                writeln!(out, " {value}")?;
            }
            Ok(())
        })
    }
}

impl Display for Prometheus<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut wanted = METRICS.iter().filter(|metric| metric.source <= self.last_source);
        wanted.try_for_each(|metric| self.print(metric, out))
    }
}

/// The format has escapes only for `\`, `"` and a line feed. Other characters that a terminal would act
/// on become the text `\u{..}`. So does a backslash before `u{`, so that no two names become one.
impl Display for Label {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}=\"", self.name)?;
        for (at, character) in self.value.char_indices() {
            let reorders_text =
                matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            let looks_escaped = self.value[at..].starts_with("\\u{");
            match character {
                '\n' => out.write_str("\\n"),
                _ if character.is_control() || reorders_text || looks_escaped => {
                    write!(out, "\\{}", character.escape_unicode())
                }
                '\\' | '"' => write!(out, "\\{character}"),
                _ => out.write_char(character),
            }?;
        }
        out.write_char('"')
    }
}
