//! A global allocator that counts, for each thread, what Rust code takes from the system.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// The calls that allocated, and the bytes allocated less those freed.
#[derive(Clone, Copy)]
pub struct Usage {
    pub allocations: u64,
    pub bytes: i64,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) };
}

pub fn usage() -> Usage {
    USAGE.get()
}

fn count(pointer: *mut u8, layout: Layout) -> *mut u8 {
    let Usage { allocations, bytes } = usage();
    if !pointer.is_null() {
        USAGE.set(Usage { allocations: allocations + 1, bytes: bytes + layout.size() as i64 });
    }
    pointer
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        count(unsafe { System.alloc(layout) }, layout)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        count(unsafe { System.alloc_zeroed(layout) }, layout)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USAGE.set(Usage { bytes: usage().bytes - layout.size() as i64, ..usage() });
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}
