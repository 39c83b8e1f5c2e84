//! Where allocations go, and when their ranges come back.

use std::assert_matches;

use wgpu_heap::*;

use crate::fixture::*;

fn immediate() -> PoolDescriptor<'static> {
    PoolDescriptor { reuse: Reuse::Immediate, ..Default::default() }
}

#[test]
fn sizes_are_reported_as_requested_and_padded_to_words() {
    let mut heap = Fixture::growing();
    let allocations = [6, 0, 1, 8].map(|size| heap.add(size));
    let places: Vec<_> =
        heap.locations(&allocations).iter().map(|at| (at.offset, at.size)).collect();
    assert_eq!(places, [(0, 6), (8, 0), (12, 1), (16, 8)]);
}

#[test]
fn an_offset_is_the_first_multiple_of_both_alignment_and_stride() {
    let cases =
        [(0, 3, 12), (0, 36, 36), (0, 44, 44), (16, 12, 48), (256, 36, 2304), (64, 128, 128)];
    for (alignment, stride, offset) in cases {
        let mut heap = Fixture::growing();
        heap.add(4);
        let allocation = heap.add_with(AllocationDescriptor { alignment, stride, ..sized(100) });
        assert_eq!(heap.offset(allocation), offset, "alignment {alignment}, stride {stride}");
    }
}

#[test]
fn a_request_overrides_the_pools_stride_but_cannot_lower_its_alignment() {
    let mut heap = Fixture::new(PoolDescriptor { alignment: 16, stride: 36, ..Default::default() });
    heap.add(4);
    let own = heap.add_with(AllocationDescriptor { alignment: 4, stride: 12, ..sized(4) });
    let inherited = heap.add(4);
    let places = heap.locations(&[own, inherited]);
    assert_eq!([0, 1].map(|at| (places[at].offset, places[at].stride)), [(48, 12), (144, 36)]);
}

#[test]
fn the_gap_before_an_aligned_allocation_stays_usable() {
    let mut heap = Fixture::drawn(&["a......."]);
    heap.add_with(AllocationDescriptor { alignment: 4 * KIB, tag: b'b'.into(), ..sized(4 * KIB) });
    heap.add(3 * KIB);
    assert_eq!(heap.picture(), ["a+++bbbb"]);
}

#[test]
fn contents_give_the_size_and_must_fit_it() {
    let mut heap = Fixture::growing();
    let filled = |size| AllocationDescriptor { contents: Some(&[7; 10]), ..sized(size) };
    for (size, expected) in [(0, 10), (10, 10), (64, 64)] {
        let allocation = heap.add_with(filled(size));
        assert_eq!(heap.locate(allocation).unwrap().size, expected);
    }
    let error = heap.refusal(|heap| heap.try_add_with(filled(9)));
    assert_matches!(error, Error::InvalidValue { name: "size", value: 9, .. });
}

#[test]
fn a_request_takes_the_smallest_hole_that_fits() {
    let mut heap = Fixture::drawn(&["a.........b.....c.......d......e"]);
    heap.add(6 * KIB);
    heap.add(6 * KIB + 4);
    assert_eq!(heap.picture(), ["a.........b.....c++++++.d++++++e"]);
}

#[test]
fn freed_neighbours_join_in_any_order() {
    for order in ["abc", "acb", "bac", "bca", "cab", "cba"] {
        let mut heap = Fixture::drawn(&["xaabbccy"]);
        for letter in order.chars() {
            heap.release(&[heap.named(letter)]);
        }
        heap.add(6 * KIB);
        assert_eq!(heap.picture(), ["x++++++y"]);
    }
}

#[test]
fn a_freed_range_is_not_reused_before_the_frame_ends() {
    let mut heap = Fixture::drawn(&["aabb"]);
    let freed = heap.named('a');
    heap.free(freed).unwrap();
    heap.add(2 * KIB);
    heap.add(2 * KIB);
    assert_eq!(heap.picture(), ["--bb", "++++"]);
    heap.end_frame();
    heap.add(2 * KIB);
    assert_eq!(heap.picture(), ["++bb", "++++"]);
}

#[test]
fn an_immediate_pool_reuses_a_range_at_once() {
    let pool = PoolDescriptor { page_size: Some(4 * KIB), ..immediate() };
    let mut heap = Fixture::new(pool).draw(&["aabb"]);
    let freed = heap.named('a');
    heap.free(freed).unwrap();
    assert_eq!(heap.picture(), ["..bb"]);
    heap.add(2 * KIB);
    assert_eq!(heap.picture(), ["++bb"]);
}

#[test]
fn two_thousand_chained_intermediates_need_the_memory_of_three() {
    let mut heap = Fixture::new(immediate());
    let mut input = heap.add(4 * MIB);
    for _ in 0..2000 {
        let output = heap.add(4 * MIB);
        heap.free(std::mem::replace(&mut input, output)).unwrap();
    }
    assert!(heap.reserved() <= 3 * 4 * MIB, "{:?}", heap.page_sizes());
}

#[test]
fn a_request_that_fits_exactly_never_gets_a_new_page() {
    // Holes that differ by a word share a bin, so the fitting one hides among misfits.
    for position in 0..12 {
        let size_at = |index| if index == position { 64 * KIB + 8 } else { 64 * KIB + 4 };
        let mut heap = Fixture::new(pages_of((0..12).map(|index| size_at(index) + 4).sum()));
        let holes: Vec<_> =
            (0..12).map(|index| [heap.add(size_at(index)), heap.add(4)][0]).collect();
        let fitting = heap.locate(holes[position]).unwrap();
        heap.release(&holes);
        let allocation = heap.add(64 * KIB + 8);
        assert_eq!(heap.locate(allocation), Ok(fitting));
    }
}

#[test]
fn a_request_finds_the_one_hole_that_is_aligned_for_it() {
    let mut heap = Fixture::drawn(&["a..b..cc..d..eee"]);
    heap.add_with(AllocationDescriptor { alignment: 8 * KIB, ..sized(2 * KIB) });
    assert_eq!(heap.picture(), ["a..b..cc++d..eee"]);
}

#[test]
fn small_freed_blocks_join_before_the_pool_grows() {
    let mut heap = Fixture::new(pages_of(MIB));
    let small = heap.fill(1024, KIB);
    heap.release(&small[10..20]);
    let large = heap.add(10 * KIB);
    assert_eq!((heap.offset(large), heap.reserved()), (10 * KIB, MIB));
}

#[test]
fn a_small_block_is_reused_for_the_next_request_of_its_size() {
    for size in [4, 256, 4 * KIB] {
        let mut heap = Fixture::new(pages_of(MIB));
        let blocks = heap.fill(4, size);
        heap.release(&blocks[1..3]);
        let again = heap.fill(2, size);
        assert_eq!([heap.offset(again[0]), heap.offset(again[1])], [2 * size, size]);
    }
}

#[test]
fn a_freed_small_block_is_not_reused_against_a_stricter_alignment() {
    let mut heap = Fixture::new(pages_of(MIB));
    let blocks = heap.fill(3, 100);
    heap.release(&blocks[1..2]);
    let aligned = heap.add_with(AllocationDescriptor { alignment: 256, ..sized(100) });
    assert_eq!(heap.offset(aligned), 512);
}
