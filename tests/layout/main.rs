//! The tests of all that needs no device: `VirtualHeap`, the planner and `MemoryArena`.

// The modules that depend on the width of an address also run in the browser.
#[cfg(target_family = "wasm")]
wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);

mod fixture;

mod arena;
mod bookkeeping;
mod budget;
mod edges;
mod generated;
mod handles;
mod host_memory;
mod inspection;
mod interference;
mod logging;
mod pages;
mod placed;
mod placement;
mod planning;
mod process;
#[cfg(not(target_family = "wasm"))]
mod random_programs;
mod remedies;
mod resizing;
mod retention;
mod scenarios;
mod stalls;
mod stepping;
mod strategies;

use support::counting::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;
