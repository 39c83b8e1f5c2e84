//! Every decision about memory: how large a page is, how long an empty one is kept, and when
//! `defragment` works on a pool. These are rules about totals, and they see no blocks.

mod page_size;
mod trigger;

pub(crate) use page_size::{MIN_PAGE_BYTES, PageSizes};
pub(crate) use trigger::Trigger;

use crate::layout::{Page, Role};

/// An empty page outlives this many whole frames, so that a pool that hovers at a page boundary
/// does not create and destroy a buffer in each.
const KEEP_FRAMES: u64 = 4;

/// A job of `defragment` that gets no pass for this many frames gives back what it has reserved.
pub(crate) const PATIENCE_FRAMES: u64 = 16;

/// Whether a page that has been idle for `frames` should be destroyed.
pub(crate) fn has_expired(page: &Page, frames: u64) -> bool {
    matches!(page.role, Role::Closed | Role::Dedicated | Role::Replaced) || frames >= KEEP_FRAMES
}

/// The decisions for one pool.
#[derive(Clone)]
pub(crate) struct Policy {
    pub sizes: PageSizes,
    pub trigger: Trigger,
}
