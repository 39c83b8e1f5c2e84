//! A `VirtualHeap` beside a record of all that its calls have promised.
//!
//! [`Model::apply`] checks each call's own result, in time that follows what the call changed.
//! [`Model::audit`] compares the whole heap with the record. A failed call leaves the record alone,
//! so the audit also proves that it changed nothing. The property tests, the fuzz target and the
//! soak all use this module.

mod allocating;
mod audit;
mod budget;
mod defragmenting;
mod operation;
mod pools;
mod program;
mod ranges;
mod resizing;
mod state;

pub use operation::{Operation, Setup};
pub use state::{Model, Tally};
