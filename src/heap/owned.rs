//! Handles that free their allocation when they are dropped, and how the heap learns of that.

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
    notices: Weak<SegQueue<Notice>>,
}

impl OwnedAllocation {
    /// Gives up the ownership, and returns the plain handle, which you then have to free.
    pub fn into_inner(mut self) -> Allocation {
        self.notices = Weak::new();
        self.allocation
    }
}

impl Deref for OwnedAllocation {
    type Target = Allocation;

    fn deref(&self) -> &Allocation {
        &self.allocation
    }
}

impl Drop for OwnedAllocation {
    fn drop(&mut self) {
        if let Some(notices) = self.notices.upgrade() {
            notices.push(Notice::Dropped(self.allocation));
        }
    }
}

/// What has happened to an allocation without access to `&mut Heap`, on any thread.
#[derive(Clone, Copy)]
pub(super) enum Notice {
    /// Its [`OwnedAllocation`] was dropped.
    Dropped(Allocation),
    /// It went through [`Heap::binding`] or [`Heap::locate`].
    Bound(Allocation),
}

impl Heap {
    /// Wraps a live allocation in a handle that frees it on drop.
    pub fn own(&self, allocation: Allocation) -> Result<OwnedAllocation> {
        self.span(allocation)?;
        Ok(OwnedAllocation { allocation, notices: Arc::downgrade(&self.notices) })
    }

    /// Acts on the notices. Every call that allocates or moves does this first.
    #[inline(always)]
    pub(super) fn take_notices(&mut self) {
        if !self.notices.is_empty() {
            self.take_waiting_notices();
        }
    }

    #[cold]
    fn take_waiting_notices(&mut self) {
        while let Some(notice) = self.notices.pop() {
            match notice {
                // It is stale if it was also freed by hand, and then there is nothing left to do.
                Notice::Dropped(allocation) => _ = self.core.free(allocation),
                Notice::Bound(allocation) => self.core.mark_bound(allocation),
            }
        }
    }
}
