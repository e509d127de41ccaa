//! Reads the logs of a live writer, each time from where it stopped before.
//!
//! # Invariants
//! - Nothing past the last whole commit is remembered, since the writer may yet complete or erase it.
//! - A log before that of the last commit is never read again. What a power cut left in it could
//!   otherwise come to pass for the next commit.

use super::LogReader;
use super::replay::{CheckValues, Prefix, check_end, follow};
use crate::entry::{Seq, WriteBatch};
use crate::error::{Error, Result};
use crate::fs::FileId;

/// Takes a commit, with its log and the number of the write before it.
pub type Apply<'a> = &'a mut dyn FnMut(FileId, Seq, &WriteBatch) -> Result<()>;

/// Where a commit lies.
#[derive(Clone, Copy)]
struct Place {
    log: FileId,
    offset: u64,
    end: u64,
    header_crc: u32,
}

/// How a log ended. While that stays the same, it is not searched for damage again.
#[derive(PartialEq, Eq)]
struct Ending {
    log: FileId,
    size_bytes: u64,
    unfinished_at: Option<u64>,
}

#[derive(Default)]
pub struct Tail {
    /// Oldest first.
    logs: Vec<LogReader>,
    last: Seq,
    /// That of the last commit, if it is in one of `logs`.
    place: Option<Place>,
    searched: Vec<Ending>,
}

impl Tail {
    /// The last write so far.
    pub fn last(&self) -> Seq {
        self.last
    }

    /// Passes over writes that are in no log.
    pub fn skip_to(&mut self, last: Seq) {
        self.last = self.last.max(last);
    }

    /// Whether every commit that has been read is either up to `flushed` or in one of `logs`.
    pub fn is_within(&self, flushed: Seq, logs: &[FileId]) -> bool {
        self.last <= flushed || self.place.is_some_and(|place| logs.contains(&place.log))
    }

    /// Goes on in `logs`, which hold the writes after `flushed`.
    pub fn move_to(&mut self, flushed: Seq, logs: Vec<LogReader>) {
        self.skip_to(flushed);
        self.place.take_if(|place| logs.iter().all(|log| log.id() != place.log));
        self.logs = logs;
    }

    /// Fails with [`Error::Diverged`] if the last commit is gone from its log. A power cut may take it,
    /// and the writer erases one that has met a full disk, which can look whole if it ends in zeros.
    pub fn check_not_erased(&self) -> Result<()> {
        let Some(place) = self.place else { return Ok(()) };
        let Some(log) = self.logs.iter().find(|log| log.id() == place.log) else {
            return Ok(());
        };
        match log.has_header(place.offset, place.header_crc)? {
            true => Ok(()),
            false => Err(Error::Diverged { path: log.path().to_owned() }),
        }
    }

    /// Reads the commits that have come since the last call, and fails if one that was synced is
    /// missing. After any error, the next call goes on from the last commit that was applied.
    pub fn read(&mut self, check: CheckValues, apply: Apply) -> Result<()> {
        self.check_not_erased()?;
        let first = self.first_live_log();
        let prefix = self.read_prefix(first, check, apply)?;
        let logs = &mut self.logs[first..];
        let endings = Vec::from_iter(prefix.stops.iter().map(|stop| Ending {
            log: logs[stop.log].id(),
            size_bytes: logs[stop.log].size_bytes(),
            unfinished_at: stop.is_unfinished().then_some(stop.offset),
        }));
        if endings != self.searched {
            let outcome = check_end(logs, &prefix);
            logs.iter_mut().for_each(|log| log.go_back_to(0));
            outcome?;
            self.searched = endings;
        }
        Ok(())
    }

    /// As [`Self::read`], in logs that tables have replaced. Whatever they lack is no damage.
    pub fn drain(&mut self, check: CheckValues, apply: Apply) -> Result<()> {
        self.read_prefix(self.first_live_log(), check, apply).map(drop)
    }

    /// Whether some log begins with a commit that has not been read.
    pub fn has_later_log(&mut self) -> bool {
        self.logs.iter_mut().any(|log| {
            let first = log.restart_at(0).and_then(|()| log.next_adjacent());
            matches!(first, Ok(Some(record)) if record.position.first > self.last)
        })
    }

    fn first_live_log(&self) -> usize {
        let is_last = |log: &LogReader| self.place.is_some_and(|place| place.log == log.id());
        self.logs.iter().position(is_last).unwrap_or(0)
    }

    fn read_prefix(&mut self, first: usize, check: CheckValues, apply: Apply) -> Result<Prefix> {
        let Self { logs, last, place, .. } = self;
        for log in &mut logs[first..] {
            log.restart_at(place.filter(|it| it.log == log.id()).map_or(0, |it| it.end))?;
        }
        follow(&mut logs[first..], *last, check, |previous, log, record| {
            apply(log.id(), previous, &record.batch)?;
            let (offset, header_crc) = (record.offset, record.header_crc);
            *place = Some(Place { log: log.id(), offset, end: log.offset(), header_crc });
            *last = previous.plus(record.batch.len());
            Ok(())
        })
    }
}
