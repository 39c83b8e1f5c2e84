//! The shortcuts and limits of the allocator never show as wrong answers.

use wgpu_heap::*;

use crate::fixture::*;

#[test]
fn small_freed_blocks_join_once_they_weigh_over_an_eighth_of_the_pool() {
    // Each weighs its size and another 256 bytes.
    for (freed, offset) in [(16, 32 * KIB), (17, 0)] {
        let mut heap = Fixture::new(pages_of(64 * KIB));
        let blocks = heap.fill(128, 256);
        heap.release(&blocks[..freed]);
        let large = heap.add(4 * KIB);
        assert_eq!(heap.offset(large), offset);
    }
}

#[test]
fn a_frame_can_replace_tens_of_thousands_of_allocations_while_the_pool_grows() {
    let mut heap = Fixture::growing();
    for allocation in heap.fill(20_000, 64) {
        heap.replace(allocation, 64).unwrap();
    }
    let total = heap.statistics();
    assert_eq!([total.live_bytes, total.pending_bytes], [20_000 * 64; 2]);
}

#[test]
fn a_refused_page_size_is_told_what_it_must_be_a_multiple_of() {
    for (alignment, unit) in [(4, "multiple of 4"), (256, "multiple of the pool's alignment")] {
        let mut heap = Fixture::new(PoolDescriptor { alignment, ..one_page_of(KIB) });
        let pool = heap.pool;
        let error = heap.refusal(|heap| heap.resize_pool(pool, KIB + 2));
        assert!(error.to_string().contains(unit), "{error}");
    }
}
