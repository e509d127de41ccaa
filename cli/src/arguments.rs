//! Arguments that several commands share: where the data is, and how bytes are typed.

use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::path::PathBuf;

use anyhow::Result;
use chastka::{Builder, Compression, Database, Keyspace, KeyspaceOptions, Prefix, PrefixRange};
use chastka::{MAX_KEY_BYTES, MAX_KEYSPACE_NAME_BYTES, MAX_VALUE_BYTES};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum, ValueHint};

use crate::exit::Status;

/// The keyspace that is meant when none is named.
pub const DEFAULT_KEYSPACE: &str = "default";

#[derive(Args)]
pub struct Location {
    /// The database's directory
    #[arg(value_hint = ValueHint::DirPath)]
    pub dir: PathBuf,
}

impl Location {
    /// Writes nothing and takes no lock, so it works beside a running application.
    pub fn read(&self) -> Result<Database> {
        Ok(self.reader().open()?)
    }

    /// Opens for writing a database that must exist.
    pub fn change(&self) -> Result<Database> {
        Ok(self.changer().open()?)
    }

    /// What [`Self::read`] opens.
    pub fn reader(&self) -> Builder {
        self.builder().read_only(true)
    }

    /// What [`Self::change`] opens.
    pub fn changer(&self) -> Builder {
        self.builder().create_if_missing(false)
    }

    pub fn builder(&self) -> Builder {
        Database::builder(&self.dir)
    }
}

#[derive(Args)]
pub struct KeyspaceName {
    /// The keyspace
    #[arg(id = "keyspace", short, long, value_name = "NAME", default_value = DEFAULT_KEYSPACE, value_parser = keyspace_name)]
    pub name: String,
}

impl KeyspaceName {
    pub fn find_in(&self, db: &Database) -> Result<Keyspace> {
        existing_keyspace(db, &self.name)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Codec {
    /// Quickest to read
    Lz4,
    /// About a third smaller; a program needs the library's feature `zstd` to read it
    Zstd,
    /// For values that are compressed already
    None,
}

#[derive(Args)]
pub struct CompressionSetting {
    /// Compress the keyspaces concerned this way from now on [default: as they are set]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Codec>,
}

impl CompressionSetting {
    pub fn options(&self) -> KeyspaceOptions {
        let options = KeyspaceOptions::new();
        match self.compression {
            Some(Codec::Lz4) => options.compression(Compression::Lz4),
            Some(Codec::Zstd) => options.compression(Compression::Zstd),
            Some(Codec::None) => options.compression(Compression::None),
            None => options,
        }
    }
}

#[derive(Args)]
pub struct KeyspaceSettings {
    #[command(flatten)]
    compression: CompressionSetting,
    /// Give new keyspaces filters of their keys' first N bytes
    #[arg(long, value_name = "N", conflicts_with = "prefix_until")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_KEY_BYTES as u64))]
    prefix_bytes: Option<usize>,
    /// Give new keyspaces filters of their keys up to this character
    #[arg(long, value_name = "CHAR", value_parser = one_byte)]
    prefix_until: Option<u8>,
}

fn one_byte(text: &str) -> Result<u8, &'static str> {
    match *text.as_bytes() {
        [byte] => Ok(byte),
        _ => Err("it must be one ASCII character"),
    }
}

impl KeyspaceSettings {
    /// Opens or creates a keyspace, and stores the settings that were given.
    pub fn apply_to(&self, db: &Database, name: &str) -> chastka::Result<Keyspace> {
        let mut options = self.compression.options();
        if let Some(rule) =
            self.prefix_bytes.map(Prefix::Bytes).or(self.prefix_until.map(Prefix::Until))
        {
            options = options.prefix(rule);
        }
        db.create_keyspace(name, options)
    }
}

/// Opens a keyspace without creating it.
pub fn existing_keyspace(db: &Database, name: &str) -> Result<Keyspace> {
    const SHOWN: usize = 8;
    if db.contains_keyspace(name) {
        return Ok(db.keyspace(name)?);
    }
    let names = db.keyspace_names();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    let others = match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    };
    Err(Status::Missing
        .because(format!("there is no keyspace named {name:?}; the database has {others}")))
}

pub fn keyspace_name(name: &str) -> Result<String, String> {
    Limit::KEYSPACE_NAME.check(name.as_bytes()).map(|()| name.to_owned())
}

/// One of the library's limits. Checking it first keeps a refused write from creating anything.
pub struct Limit {
    what: &'static str,
    pub most_bytes: usize,
}

impl Limit {
    pub const KEY: Self = Self { what: "key", most_bytes: MAX_KEY_BYTES };
    pub const VALUE: Self = Self { what: "value", most_bytes: MAX_VALUE_BYTES };
    pub const KEYSPACE_NAME: Self =
        Self { what: "keyspace name", most_bytes: MAX_KEYSPACE_NAME_BYTES };

    #[inline]
    pub fn check(&self, bytes: &[u8]) -> Result<(), String> {
        if bytes.len() > self.most_bytes {
            return Err(format!(
                "the {} is past the limit of {} bytes",
                self.what, self.most_bytes
            ));
        }
        Ok(())
    }
}

#[derive(Args, Clone, Copy)]
pub struct Encoding {
    /// Keys and values on the command line are in hex, such as 00ff
    #[arg(long)]
    hex: bool,
}

impl Encoding {
    pub fn key(self, argument: &OsStr) -> Result<Vec<u8>> {
        let key = self.bytes(argument)?;
        Limit::KEY.check(&key).map_err(|reason| Status::BadInput.because(reason))?;
        Ok(key)
    }

    pub fn bytes(self, argument: &OsStr) -> Result<Vec<u8>> {
        if !self.hex {
            return Ok(argument.as_encoded_bytes().to_vec());
        }
        const_hex::decode(argument.as_encoded_bytes())
            .map_err(|error| Status::BadInput.because(format!("{argument:?} is not hex: {error}")))
    }
}

/// The keys that meet all the conditions given.
#[derive(Args)]
pub struct KeyRange {
    /// Only keys that begin with this
    #[arg(long, allow_negative_numbers = true)]
    prefix: Option<OsString>,
    /// Only this key and those above it
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    from: Option<OsString>,
    /// Only keys below this one
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    to: Option<OsString>,
}

pub type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);

impl KeyRange {
    /// A start that rules no key out is `Unbounded`.
    pub fn bounds(&self, encoding: Encoding) -> Result<Bounds> {
        let decode = |key: &Option<OsString>| key.as_ref().map(|key| encoding.key(key)).transpose();
        let prefix = decode(&self.prefix)?.unwrap_or_default();
        let past_prefix = PrefixRange::new(&prefix).end().map(<[u8]>::to_vec);
        let end = [decode(&self.to)?, past_prefix].into_iter().flatten().min();
        let start = decode(&self.from)?.unwrap_or_default().max(prefix);
        Ok((
            if start.is_empty() { Bound::Unbounded } else { Bound::Included(start) },
            end.map_or(Bound::Unbounded, Bound::Excluded),
        ))
    }
}

/// Some keys of one keyspace, or of each.
#[derive(Args)]
pub struct Selection {
    /// Only this keyspace [default: all of them]
    #[arg(short, long, value_name = "NAME")]
    pub keyspace: Option<String>,
    #[command(flatten)]
    keys: KeyRange,
    #[command(flatten)]
    encoding: Encoding,
}

impl Selection {
    pub fn bounds(&self) -> Result<Bounds> {
        self.keys.bounds(self.encoding)
    }
}
