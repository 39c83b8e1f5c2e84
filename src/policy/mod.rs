//! Every decision about memory. These are rules about totals, and they see no blocks.
//!
//! - [`page_size`] says how large a new page is.
//! - [`retention`] says how much a pool may keep beyond what it uses.
//! - [`rest`] keeps `defragment` from repeating what has just failed.
//! - [`release_pace`] spreads the work of a huge unload over frames.
//! - [`outlook`] says what moving could recover, and from that what a refusal should answer.
//! - [`demands`] remembers the refused requests that the heap is making room for.

mod demands;
mod outlook;
mod page_size;
mod release_pace;
mod rest;
mod retention;

pub(crate) use demands::{Demand, Demands, Route};
pub(crate) use outlook::{HeapOutlook, PoolOutlook, Room};
pub(crate) use page_size::{MIN_PAGE_BYTES, PageSizes};
pub(crate) use release_pace::ReleasePace;
pub(crate) use rest::Rest;
pub(crate) use retention::Retention;

/// A job of `defragment` that gets no pass for this many frames gives back what it has reserved.
pub(crate) const PATIENCE_FRAMES: u64 = 16;

/// What `defragment` wants of a pool. Sizes are in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Bring the pool down to `capacity` where that is cheap, and leave `spare` of it free.
    Shrink { capacity: u64, spare: u64 },
    /// Bring it down to `capacity` at any cost, since the budget needs the room.
    Yield { capacity: u64 },
    /// Make a hole for a request that may not have a new page.
    Hole(crate::layout::Shape),
}

/// The decisions for one pool.
#[derive(Clone)]
pub(crate) struct Policy {
    pub sizes: PageSizes,
    pub retention: Retention,
    pub rest: Rest,
}
