//! The process's allocator, which can count what a stretch of code allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// What the calling thread asked of the allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The calls that allocated or grew a block.
    pub allocations: u64,
    /// The bytes allocated, less those freed.
    pub net_bytes: i64,
}

thread_local! {
    /// `None` outside [`count`], where an allocation pays only for one predictable branch.
    static COUNTS: Cell<Option<Counts>> = const { Cell::new(None) };
}

pub fn count<T>(work: impl FnOnce() -> T) -> (Counts, T) {
    COUNTS.set(Some(Counts::default()));
    let result = work();
    (COUNTS.take().unwrap_or_default(), result)
}

#[inline]
fn note(old_size: usize, new_size: usize) {
    if let Some(mut counts) = COUNTS.get() {
        counts.allocations += u64::from(new_size > old_size);
        counts.net_bytes += new_size as i64 - old_size as i64;
        COUNTS.set(Some(counts));
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` unchanged, and `note` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(0, layout.size());
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(0, layout.size());
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        note(layout.size(), new_size);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(layout.size(), 0);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn freed_bytes_are_taken_off_but_their_allocation_still_counts() {
        let (counts, _kept) = count(|| {
            drop(black_box(vec![1_u8; 1000]));
            black_box(vec![0_u8; 24])
        });
        assert_eq!(counts, Counts { allocations: 2, net_bytes: 24 });
    }
}
