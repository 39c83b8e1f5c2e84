//! The planner.
//!
//! A heap runs one [`Process`], or steps by itself when [`trigger`] says so. Either way each pool
//! has a [`job::Job`], which works in rounds that [`strategy`] chooses: it closes pages and
//! [`evacuate`]s them to where [`placement`] finds room, or it [`compact`]s pages in place. A
//! [`pass::Pass`] meters the moves.

mod compact;
mod evacuate;
mod job;
mod pass;
mod placement;
mod process;
mod strategy;
mod trigger;

pub(super) use job::{Defragmenter, Marks};
pub(super) use process::Process;
