//! YCSB's core workload, over any ordered key-value [`Store`].
//!
//! A [`Workload`] says which operations to make on which record numbers, [`Records`] turns a
//! number into a key and a value and judges what is read back, and [`load`] and [`run`] do the work.

mod choose;
mod fields;
mod measure;
mod properties;
mod records;
mod runner;
mod store;
mod workload;
mod zipf;

pub use choose::{Lengths, Requests};
pub use fields::FieldRecords;
pub use measure::{Latency, Measurements, Operation, OperationSummary, TimelinePoint};
pub use properties::Properties;
pub use records::{Records, fill_printable, scramble, stamp};
pub use runner::{Progress, load, run};
pub use store::Store;
pub use workload::{CoreWorkload, Mix, Workload};
