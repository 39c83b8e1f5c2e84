//! Handles that free their allocation when they are dropped.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use crossbeam_queue::SegQueue;

use crate::{Allocation, Heap, Result};

/// An [`Allocation`] that is freed when this is dropped, on any thread. Made by [`Heap::own`].
///
/// Pass `*owned` to the heap's calls. The heap notices the drop when it next allocates or ends a
/// frame, and until then counts the allocation as live. The handle may outlive the heap.
#[derive(Debug)]
pub struct OwnedAllocation {
    allocation: Allocation,
    dropped: Weak<SegQueue<Allocation>>,
}

impl Deref for OwnedAllocation {
    type Target = Allocation;

    fn deref(&self) -> &Allocation {
        &self.allocation
    }
}

impl Drop for OwnedAllocation {
    fn drop(&mut self) {
        if let Some(dropped) = self.dropped.upgrade() {
            dropped.push(self.allocation);
        }
    }
}

impl Heap {
    /// Wraps a live allocation in a handle that frees it on drop.
    pub fn own(&self, allocation: Allocation) -> Result<OwnedAllocation> {
        self.span(allocation)?;
        Ok(OwnedAllocation { allocation, dropped: Arc::downgrade(&self.dropped) })
    }

    /// Frees what dropped handles owned. Allocating calls do this first, so that they can reuse its
    /// room, or count it as reclaimable.
    #[inline(always)]
    pub(super) fn free_dropped(&mut self) {
        if !self.dropped.is_empty() {
            self.free_waiting();
        }
    }

    #[cold]
    fn free_waiting(&mut self) {
        while let Some(allocation) = self.dropped.pop() {
            // It is stale if it was also freed by hand, and then there is nothing left to do.
            _ = self.core.free(allocation);
        }
    }
}
