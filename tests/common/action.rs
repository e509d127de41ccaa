//! The steps that histories are made of, and seeded mixes of them.

use chastka::{Database, Error, Result};
use fastrand::Rng;

use super::driver::Driver;
use super::ledger::Loss;
use super::model::NAMES;
use super::seeds::OnFailure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Write,
    Batch,
    BatchWithUpdates,
    Submit,
    CompareAndSwap,
    Update,
    SetExpiry,
    Queue,
    Transact,
    BulkLoad,
    CreateKeyspace,
    DeleteKeyspace,
    Read,
    Estimate,
    OpenView,
    UseView,
    AdvanceClock,
    Sync,
    Flush,
    Compact,
    CompactRange,
    WaitIdle,
    Verify,
    Checkpoint,
    OpenReadOnly,
    Follow,
    Reopen,
}

/// Every action, with how often it comes in an average history.
pub const USUAL_WEIGHTS: [(Action, u32); 27] = [
    (Action::Write, 120),
    (Action::Batch, 40),
    (Action::BatchWithUpdates, 8),
    (Action::Submit, 6),
    (Action::CompareAndSwap, 8),
    (Action::Update, 8),
    (Action::SetExpiry, 6),
    (Action::Queue, 3),
    (Action::Transact, 12),
    (Action::BulkLoad, 4),
    (Action::CreateKeyspace, 6),
    (Action::DeleteKeyspace, 2),
    (Action::Read, 80),
    (Action::Estimate, 4),
    (Action::OpenView, 16),
    (Action::UseView, 50),
    (Action::AdvanceClock, 8),
    (Action::Sync, 6),
    (Action::Flush, 5),
    (Action::Compact, 2),
    (Action::CompactRange, 2),
    (Action::WaitIdle, 2),
    (Action::Verify, 2),
    (Action::Checkpoint, 2),
    (Action::OpenReadOnly, 2),
    (Action::Follow, 4),
    (Action::Reopen, 2),
];

/// One history's own odds. Leaving some actions out lets states build up that they would clear.
pub struct Mix(Vec<Action>);

impl Mix {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut actions = vec![Action::Write, Action::Batch, Action::Read];
        for (action, weight) in USUAL_WEIGHTS {
            let weight = weight * rng.choice([0, 1, 1, 4]).unwrap();
            actions.extend((0..weight).map(|_| action));
        }
        Self(actions)
    }

    pub fn pick(&self, rng: &mut Rng) -> Action {
        *rng.choice(&self.0).unwrap()
    }
}

impl Driver {
    pub fn perform(&mut self, action: Action) -> Result<()> {
        let (commits, settings) = (self.commits, self.settings);
        let _context = OnFailure(|| format!("in {action:?} after {commits} commits, {settings:?}"));
        match action {
            Action::Write => self.write_something(),
            Action::Batch => self.write_some_batch(),
            Action::BatchWithUpdates => self.commit_updates(),
            Action::Submit => self.submit_some(),
            Action::CompareAndSwap => self.compare_and_swap(),
            Action::Update => self.update(),
            Action::SetExpiry => self.set_expiry(),
            Action::Queue => self.work_queue(self.inputs.distinct_keys.min(300)),
            Action::Transact => self.transact(),
            Action::BulkLoad => self.bulk_load(),
            Action::CreateKeyspace => {
                let name = self.inputs.rng.choice(NAMES).unwrap();
                self.create_keyspace(name)
            }
            Action::DeleteKeyspace => {
                let name = self.some_keyspace()?;
                self.delete_keyspace(name)?;
                if self.inputs.one_in(2) { self.create_keyspace(name) } else { Ok(()) }
            }
            Action::Read => self.read(),
            Action::Estimate => self.estimate(),
            Action::OpenView => self.open_view(),
            Action::UseView => self.use_view(),
            Action::AdvanceClock => {
                self.clock.advance(self.inputs.duration());
                Ok(())
            }
            Action::Sync => self.make_durable(Database::sync),
            Action::Flush => self.make_durable(Database::flush),
            Action::Compact => self.make_durable(Database::compact),
            Action::CompactRange => {
                let (name, span) = (self.some_keyspace()?, self.inputs.span());
                self.keyspaces[name].compact_range(span.bounds())
            }
            Action::WaitIdle => self.db().wait_idle(),
            Action::Verify => self.db().verify().and_then(|()| self.check_all_of(&self.db())),
            Action::Checkpoint => self.checkpoint(),
            Action::OpenReadOnly => {
                let reader = self.builder().read_only(true).open()?;
                self.check_all_of(&reader)?;
                for name in self.model.names() {
                    assert!(matches!(reader.keyspace(name)?.remove("key"), Err(Error::ReadOnly)));
                }
                Ok(())
            }
            Action::Follow => self.follow(),
            Action::Reopen => {
                self.close()?;
                self.settings = self.settings.vary(&mut self.inputs.rng);
                self.open(Loss::Unacknowledged)
            }
        }
    }
}
