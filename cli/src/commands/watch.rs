//! `watch`.

use std::ops::{Bound, ControlFlow, RangeBounds};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use chastka::{Change, Commit, Database, Error, Feed, Slice};
use clap::Args;
use serde::Serialize;

use crate::arguments::{Bounds, Location, Selection, existing_keyspace};
use crate::output::Output;
use crate::text::{JsonLine, push_json};

/// An eighth of it may hold commits that are yet to be printed, and a writer's logs can have that
/// many at once. Only what is needed is taken.
const MEMORY_BUDGET_BYTES: usize = 1 << 30;
/// The pause between two looks is this fraction of the time since the last commit, within the limits.
const PAUSES_PER_SILENCE: u32 = 64;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Args)]
#[command(after_help = "\
Examples:
  chastka watch data
  chastka watch data --keyspace jobs --prefix failed/ --limit 1
  chastka watch data | jq -r 'select(.change == \"remove\") | .key'")]
pub struct Watch {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    selection: Selection,
    /// End after this many changes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Changes nothing: the changes are always JSON Lines.
    #[arg(long, hide = true)]
    json: bool,
}

/// A line that is no change.
#[derive(Serialize)]
#[serde(tag = "watch", rename_all = "lowercase")]
enum Mark {
    Begin,
    Missed {
        /// The commit that has their net changes, if those are known.
        #[serde(skip_serializing_if = "Option::is_none")]
        summary: Option<u64>,
    },
}

impl Watch {
    pub fn run(self) -> Result<()> {
        let range = self.selection.bounds()?;
        let open =
            || self.location.builder().memory_budget(MEMORY_BUDGET_BYTES).read_only(true).open();
        let mut db = open()?;
        self.selection.keyspace.as_ref().map(|name| existing_keyspace(&db, name)).transpose()?;
        let (mut feed, mut last_commit) = (feed_of(&db)?, Instant::now());
        let mut printer = Printer {
            output: Output::new()?,
            keyspace: self.selection.keyspace.as_deref(),
            range,
            commit: 1,
            printed: 0,
            limit: self.limit,
        };
        printer.mark(&Mark::Begin)?;
        loop {
            printer.output.flush()?;
            match db.refresh() {
                Ok(true) => last_commit = Instant::now(),
                Ok(false) => {
                    let pause = last_commit.elapsed() / PAUSES_PER_SILENCE;
                    thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
                }
                // The feed ends with it too.
                Err(Error::Diverged { .. }) => {}
                Err(error) => return Err(error.into()),
            }
            match feed.try_iter().try_for_each(|commit| printer.commit(commit)) {
                ControlFlow::Continue(()) => continue,
                ControlFlow::Break(Ok(())) => return printer.output.flush(),
                ControlFlow::Break(Err(error)) => match error.downcast_ref() {
                    Some(Error::Lagged { .. }) => {}
                    Some(Error::Diverged { .. }) => db = open()?,
                    _ => return printer.output.flush().and(Err(error)),
                },
            }
            feed = feed_of(&db)?;
            printer.mark(&Mark::Missed { summary: None })?;
        }
    }
}

/// That of the whole database goes on when a keyspace is deleted and made again.
fn feed_of(db: &Database) -> Result<Feed> {
    Ok(db.watch()?.1.with_summaries())
}

struct Printer<'a> {
    output: Output,
    keyspace: Option<&'a str>,
    range: Bounds,
    /// The number of the next commit that has something to print.
    commit: u64,
    printed: u64,
    limit: Option<u64>,
}

impl Printer<'_> {
    fn mark(&mut self, mark: &Mark) -> Result<()> {
        self.output.push(|out| {
            push_json(out, mark);
            out.push(b'\n');
        })
    }

    /// Breaks at an error, or at the limit.
    fn commit(&mut self, commit: chastka::Result<Commit>) -> ControlFlow<Result<()>> {
        match commit.map_err(Into::into).and_then(|commit| self.print_commit(commit)) {
            Ok(()) if !self.is_done() => ControlFlow::Continue(()),
            outcome => ControlFlow::Break(outcome),
        }
    }

    fn is_done(&self) -> bool {
        self.limit == Some(self.printed)
    }

    fn print_commit(&mut self, commit: Commit) -> Result<()> {
        let (is_summary, before) = (commit.is_summary(), self.printed);
        if is_summary {
            self.mark(&Mark::Missed { summary: Some(self.commit) })?;
        }
        self.print_changes(&mut commit.into_iter().map(Ok))?;
        self.commit += u64::from(is_summary || self.printed > before);
        Ok(())
    }

    fn print_changes(
        &mut self,
        changes: &mut dyn Iterator<Item = chastka::Result<Change>>,
    ) -> Result<()> {
        while !self.is_done()
            && let Some(change) = changes.next().transpose()?
        {
            if self.keyspace.is_none_or(|watched| change.keyspace() == watched) {
                self.print_change(&change)?;
            }
        }
        Ok(())
    }

    fn print_change(&mut self, change: &Change) -> Result<()> {
        let (start, end) = &self.range;
        let watched = (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice));
        let is_watched = |key: &[u8]| RangeBounds::<[u8]>::contains(&watched, key);
        match change {
            Change::Insert { key, .. } | Change::Remove { key, .. } if !is_watched(key) => Ok(()),
            Change::Insert { key, value, expires_at, .. } => self.line("insert", change, |line| {
                line.bytes("key", key);
                line.bytes("value", value);
                line.expiry(*expires_at);
            }),
            Change::Remove { key, .. } => {
                self.line("remove", change, |line| line.bytes("key", key))
            }
            Change::RemoveRange { range, .. } => {
                let Some(Span { from, to }) = Span::shared_by(range, &self.range) else {
                    return Ok(());
                };
                self.line("remove_range", change, |line| {
                    line.bytes("from", &from);
                    to.iter().for_each(|to| line.bytes("to", to));
                })
            }
            Change::BulkLoad { rows, .. } => self.print_changes(&mut rows.changes()),
            Change::DeleteKeyspace { .. } => self.line("delete_keyspace", change, |_| ()),
            _ => self.mark(&Mark::Missed { summary: None }),
        }
    }

    fn line(
        &mut self,
        kind: &str,
        change: &Change,
        fill: impl FnOnce(&mut JsonLine),
    ) -> Result<()> {
        self.printed += 1;
        self.output.push(|out| {
            let mut line = JsonLine::new(out);
            line.number("commit", self.commit);
            line.text("change", kind);
            line.text("keyspace", change.keyspace());
            fill(&mut line);
            line.end();
        })
    }
}

/// The keys from one, up to but not including another.
struct Span {
    from: Vec<u8>,
    to: Option<Vec<u8>>,
}

impl Span {
    fn of((start, end): &(Bound<impl AsRef<[u8]>>, Bound<impl AsRef<[u8]>>)) -> Self {
        let after = |key: &[u8]| [key, &[0]].concat();
        Self {
            from: match start {
                Bound::Included(key) => key.as_ref().to_vec(),
                Bound::Excluded(key) => after(key.as_ref()),
                Bound::Unbounded => Vec::new(),
            },
            to: match end {
                Bound::Included(key) => Some(after(key.as_ref())),
                Bound::Excluded(key) => Some(key.as_ref().to_vec()),
                Bound::Unbounded => None,
            },
        }
    }

    /// `None` if they share no key.
    fn shared_by(removed: &(Bound<Slice>, Bound<Slice>), watched: &Bounds) -> Option<Self> {
        let (removed, watched) = (Self::of(removed), Self::of(watched));
        let (from, to) =
            (removed.from.max(watched.from), removed.to.into_iter().chain(watched.to).min());
        to.as_ref().is_none_or(|to| from < *to).then_some(Self { from, to })
    }
}
