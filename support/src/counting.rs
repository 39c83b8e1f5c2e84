//! Counting what a stretch of code allocates on the host.
//!
//! A program that counts makes [`CountingAllocator`] its `#[global_allocator]`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::marker::PhantomData;

/// What the calling thread asked of the allocator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The calls that allocated or grew a block.
    pub allocations: u64,
    /// The bytes allocated, less those freed.
    pub net_bytes: i64,
}

thread_local! {
    /// `None` while no [`Counter`] runs, so that an allocation pays only for one branch.
    static COUNTS: Cell<Option<Counts>> = const { Cell::new(None) };
}

/// Counts what its thread allocates, until it is dropped.
pub struct Counter {
    /// The counts belong to one thread, so a counter is not `Send`.
    thread: PhantomData<*const ()>,
}

impl Counter {
    /// # Panics
    ///
    /// If this thread already has a counter, or if [`CountingAllocator`] is not the global
    /// allocator, where every count would be zero.
    pub fn start() -> Self {
        let running = COUNTS.replace(Some(Counts::default()));
        assert!(running.is_none(), "this thread already has a counter");
        drop(black_box(Box::new(0_u8)));
        let trial = COUNTS.replace(Some(Counts::default())).unwrap_or_default();
        assert!(trial.allocations > 0, "`CountingAllocator` is not the global allocator");
        Self { thread: PhantomData }
    }

    pub fn counts(&self) -> Counts {
        COUNTS.get().expect("the counts last as long as the counter")
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        COUNTS.set(None);
    }
}

/// Runs `work`, and returns what it allocated beside its result.
pub fn count<T>(work: impl FnOnce() -> T) -> (Counts, T) {
    let counter = Counter::start();
    let result = work();
    (counter.counts(), result)
}

#[inline]
fn note(old_size: usize, new_size: usize) {
    if let Some(mut counts) = COUNTS.get() {
        counts.allocations += u64::from(new_size > old_size);
        counts.net_bytes += new_size as i64 - old_size as i64;
        COUNTS.set(Some(counts));
    }
}

/// The system's allocator, which also tells the calling thread's [`Counter`] of each call.
pub struct CountingAllocator;

// SAFETY: every call goes to `System` unchanged, and `note` neither allocates nor unwinds.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(0, layout.size());
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(0, layout.size());
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        note(layout.size(), new_size);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.realloc(block, layout, new_size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(layout.size(), 0);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: CountingAllocator = CountingAllocator;

    #[test]
    fn freed_bytes_are_taken_off_but_their_allocation_still_counts() {
        let (counts, _kept) = count(|| {
            drop(black_box(vec![1_u8; 1000]));
            black_box(vec![0_u8; 24])
        });
        assert_eq!(counts, Counts { allocations: 2, net_bytes: 24 });
    }
}
