//! The suites that openraft publishes, on a real directory.

use std::io;

use chastka::Database;
use openraft::StorageError;
use openraft::alias::EntryOf;
use openraft::testing::log::{ApplicationStoreBuilder, ApplicationSuite, StoreBuilder, Suite};
use openraft::type_config::TypeConfigExt;
use tempfile::TempDir;

use crate::fixture::{self, Log, Machine, Tally};

struct InTempDir;

impl StoreBuilder<Tally, Log, Machine, TempDir> for InTempDir {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Tally>> {
        let stores = tempfile::tempdir().and_then(|dir| {
            let (log, machine) = fixture::open(Database::builder(&dir))?;
            Ok((dir, log, machine))
        });
        stores.map_err(|error| StorageError::write(Tally::err_from_error(&error)))
    }
}

impl ApplicationStoreBuilder<Tally, Log, Machine, TempDir> for InTempDir {
    type State = String;

    fn entries(&self) -> Vec<EntryOf<Tally>> {
        fixture::entries(1, "bee ant bee bee cow ant bee")
    }

    fn expected_responses(&self) -> Vec<usize> {
        vec![1, 1, 2, 3, 1, 2, 4]
    }

    fn expected_state(&self) -> String {
        "ant|| bee|||| cow| @7".to_owned()
    }

    async fn read_state(&self, machine: &mut Machine) -> io::Result<String> {
        fixture::show(machine)
    }
}

#[tokio::test(start_paused = true)]
async fn storage_suite() -> Result<(), StorageError<Tally>> {
    Suite::test_all(InTempDir).await
}

#[tokio::test]
async fn application_suite() -> io::Result<()> {
    ApplicationSuite::test_all(&InTempDir).await
}
