//! The tests of all that needs no device: `VirtualHeap`, the planner and `MemoryArena`.

mod model;
mod random_programs;
