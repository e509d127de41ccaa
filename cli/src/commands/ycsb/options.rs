//! The command line.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

use chastka::Durability;
use clap::{Args, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  chastka ycsb                                    load, then workloads A to F
  chastka ycsb --threads 4 --report ycsb.html     the same, with a page of charts
  chastka ycsb -P workloada -p recordcount=1000000
  chastka ycsb load -P workloadb --dir /tmp/db    the phases apart
  chastka ycsb run  -P workloadb --dir /tmp/db --format ycsb";

/// The arguments of `chastka ycsb`.
#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Only this phase [default: both]
    #[arg(value_enum, requires_if("run", "dir"))]
    pub(super) phase: Option<Phase>,

    /// A YCSB workload file; later files override earlier ones [default: workloads A to F]
    #[arg(short = 'P', long = "workload", value_name = "FILE")]
    pub(super) files: Vec<PathBuf>,

    /// Sets a property, overriding the files
    #[arg(short = 'p', long = "property", value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub(super) settings: Vec<Setting>,

    /// Client threads; the same as -p threadcount=N
    #[arg(long, value_name = "N")]
    pub(super) threads: Option<usize>,

    /// Keeps the database here: a new or empty directory, or one that this command made
    /// [default: a temporary one]
    #[arg(long)]
    pub(super) dir: Option<PathBuf>,

    /// buffered, sync, or an interval between syncs such as 100ms
    #[arg(long, value_name = "MODE", default_value = "buffered", value_parser = parse_durability)]
    pub(super) durability: Mode,

    /// How to print the results
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// Also writes a self-contained page of charts
    #[arg(long, value_name = "FILE.html")]
    pub(super) report: Option<PathBuf>,
}

impl Options {
    pub(super) fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }

    pub(super) fn loads(&self) -> bool {
        self.phase != Some(Phase::Run)
    }

    pub(super) fn runs(&self) -> bool {
        self.phase != Some(Phase::Load)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Phase {
    /// Insert the records
    Load,
    /// Run the operations on records already loaded into --dir
    Run,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Format {
    /// A table for people
    Table,
    /// YCSB's own lines
    Ycsb,
    /// Everything measured
    Json,
}

#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub(super) name: String,
    pub(super) value: String,
}

fn parse_setting(text: &str) -> Result<Setting, &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok(Setting { name: name.to_owned(), value: value.to_owned() })
}

/// A durability that prints as it is typed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mode(pub(super) Durability);

fn parse_durability(text: &str) -> Result<Mode, &'static str> {
    match text.to_lowercase().as_str() {
        "buffered" => Ok(Mode(Durability::Buffered)),
        "sync" => Ok(Mode(Durability::Sync)),
        interval => {
            let milliseconds =
                interval.strip_suffix("ms").and_then(|number| number.parse::<u32>().ok());
            let milliseconds = milliseconds
                .filter(|&milliseconds| milliseconds > 0)
                .ok_or("expected buffered, sync, or an interval such as 100ms")?;
            Ok(Mode(Durability::Interval(Duration::from_millis(milliseconds.into()))))
        }
    }
}

impl Display for Mode {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Durability::Buffered => write!(out, "buffered"),
            Durability::Sync => write!(out, "sync"),
            Durability::Interval(interval) => write!(out, "{}ms", interval.as_millis()),
        }
    }
}
