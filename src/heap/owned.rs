//! Handles that free their allocation when they are dropped.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::{Allocation, Heap, Result};

/// An [`Allocation`] that is freed when this is dropped, on any thread. Made by [`Heap::own`].
///
/// Pass `*owned` to the heap's calls. The heap notices the drop when it next allocates or ends a
/// frame, and until then counts the allocation as live. The handle may outlive the heap.
#[derive(Debug)]
pub struct OwnedAllocation {
    allocation: Allocation,
    dropped: Weak<Dropped>,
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
            let mut allocations = dropped.lock();
            allocations.push(self.allocation);
            dropped.waiting.store(true, Ordering::Relaxed);
        }
    }
}

/// The allocations whose owners are gone, on their way to the heap.
#[derive(Debug, Default)]
pub(super) struct Dropped {
    allocations: Mutex<Vec<Allocation>>,
    /// Whether there are any. Changed only under the lock, and read without it.
    waiting: AtomicBool,
}

impl Dropped {
    pub fn lock(&self) -> MutexGuard<'_, Vec<Allocation>> {
        self.allocations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Heap {
    /// Wraps a live allocation in a handle that frees it on drop.
    pub fn own(&self, allocation: Allocation) -> Result<OwnedAllocation> {
        self.layout.locate(allocation)?;
        Ok(OwnedAllocation { allocation, dropped: Arc::downgrade(&self.dropped) })
    }

    /// Frees what dropped handles owned. Allocating calls do this first, so that they can reuse its
    /// room, or count it as reclaimable.
    #[inline(always)]
    pub(super) fn free_dropped(&mut self) {
        if self.dropped.waiting.load(Ordering::Relaxed) {
            self.free_waiting();
        }
    }

    #[cold]
    fn free_waiting(&mut self) {
        let mut allocations = self.dropped.lock();
        self.dropped.waiting.store(false, Ordering::Relaxed);
        for allocation in allocations.drain(..) {
            // It is stale if it was also freed by hand, and then there is nothing left to do.
            _ = self.layout.free(allocation);
        }
    }
}
