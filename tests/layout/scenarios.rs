//! Faults that other allocators have had in the field, as far as they need no device.

use std::assert_matches;
use std::collections::HashSet;

use wgpu_heap::DefragmentationStrategy::{Fast, Full};
use wgpu_heap::*;

use crate::fixture::*;

#[test]
fn growth_moves_nothing() {
    let mut heap = Fixture::new(pages_of(MIB));
    let first = heap.fill(256, 4 * KIB);
    let before = heap.locations(&first);
    heap.fill(256, 4 * KIB);
    heap.end_frame();
    assert_eq!((heap.locations(&first), heap.reserved()), (before, 2 * MIB));
}

#[test]
fn a_pass_lists_exactly_what_changed_place() {
    let mut heap = Fixture::new(pages_of(MIB));
    let live = heap.scatter(1000, 4 * KIB, 2);
    let before = heap.locations(&live);
    let mut listed: Vec<_> =
        heap.open_pass(moves_a_pass(50)).iter().map(|moved| moved.allocation).collect();
    let mut changed: Vec<_> = (live.iter().zip(before))
        .filter_map(|(&allocation, was)| (heap.locate(allocation) != Ok(was)).then_some(allocation))
        .collect();
    listed.sort();
    changed.sort();
    assert_eq!((listed.len(), listed), (50, changed));
}

#[test]
fn mass_spawning_and_despawning_revives_no_handle_and_no_page() {
    let mut heap = Fixture::new(pages_of(4 * KIB));
    let first = heap.fill(12, KIB);
    let (mut live, mut pages) = (first.clone(), HashSet::new());
    for _ in 0..1000 {
        pages.extend(heap.page_ids());
        heap.release(&live);
        assert_eq!(heap.trim(), 12 * KIB);
        live = heap.fill(12, KIB);
        assert!(first.iter().all(|&old| heap.free(old) == Err(Error::StaleHandle)));
    }
    assert_eq!((pages.len(), heap.statistics().allocation_count), (3000, 12));
}

#[test]
fn an_empty_allocation_can_be_moved_moved_past_and_freed() {
    let mut heap = Fixture::new(pages_of(KIB));
    let [hole, empty, other] = [100, 0, 100].map(|size| heap.add(size));
    heap.release(&[hole]);
    assert_eq!(heap.run(with(Full)).report.bytes_moved, 100);
    assert_eq!((heap.offset(empty), heap.offset(other)), (0, 4));
    assert_eq!(heap.locate(empty).unwrap().size, 0);
    heap.release(&[empty, other]);
    assert_eq!(heap.trim(), KIB);
}

#[test]
fn mixed_alignments_and_strides_hold_after_moves() {
    let kinds = [(20, 4, 0), (100, 256, 0), (360, 0, 12)];
    for strategy in STRATEGIES {
        let mut heap = Fixture::new(pages_of(16 * KIB));
        let all = (kinds.iter().cycle().take(1200)).map(|&(size, alignment, stride)| {
            heap.add_with(AllocationDescriptor { alignment, stride, ..sized(size) })
        });
        let all: Vec<_> = all.collect();
        let live = heap.thin(&all, 2);
        assert!(heap.run(with(strategy)).report.allocations_moved > 100);
        for location in heap.locations(&live) {
            let (_, alignment, stride) = kinds.iter().find(|kind| kind.0 == location.size).unwrap();
            assert_eq!(location.offset % alignment.max(stride), 0);
        }
    }
}

#[test]
fn thousands_of_small_allocations_take_a_handful_of_pages() {
    let mut heap = Fixture::growing();
    heap.fill(4000, KIB);
    assert_eq!(heap.statistics().page_count, 5);
}

#[test]
fn separate_pools_never_come_to_share_a_page() {
    let mut heap = Fixture::growing();
    let input = heap.add(4 * KIB);
    let inputs = heap.switch_to(PoolDescriptor::default());
    let output = heap.add(4 * KIB);
    assert_eq!(heap.run(with(Full)).report.allocations_moved, 2);
    assert_eq!([heap.page(input).pool(), heap.page(output).pool()], [inputs, heap.pool]);
}

#[test]
fn a_large_block_slides_over_itself_into_a_small_hole() {
    let mut heap = Fixture::new(one_page_of(MIB));
    let [hole, large, small] = [4 * KIB, 512 * KIB, 4 * KIB].map(|size| heap.add(size));
    heap.release(&[hole]);
    let moves = heap.run(with(Full)).passes.concat();
    let order: Vec<_> = moves.iter().map(|moved| (moved.allocation, moved.new_offset)).collect();
    assert_eq!(order, [(large, 0), (small, 512 * KIB)]);
}

#[test]
fn a_request_that_the_budget_refused_succeeds_after_a_free_and_a_frame() {
    let mut heap = Fixture::with_budget(64 * MIB, PoolDescriptor::default());
    let blocks = heap.fill(64, MIB);
    assert_matches!(heap.try_add(MIB), Err(Error::OutOfBudget { reclaimable: 0, .. }));
    heap.release(&blocks[20..21]);
    heap.add(MIB);
}

#[test]
fn freeing_during_a_pass_reclaims_both_source_and_destination() {
    let mut heap = Fixture::drawn(&["XXXX....", "aabb...."]);
    assert_eq!(heap.open_pass(with(Fast)).len(), 2);
    let freed = heap.named('a');
    heap.free(freed).unwrap();
    let added = heap.add(2 * KIB);
    assert_eq!(heap.picture(), ["XXXX--bb", "++......"]);
    heap.finish();
    assert_eq!(heap.picture(), ["XXXX++bb"]);
    assert_eq!(heap.offset(added), 4 * KIB);
}

#[test]
fn seven_hundred_pages_of_mixed_alignment_reach_a_fixed_point_at_ten_moves_a_pass() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut heap = Fixture::new(pages_of(64 * KIB));
    let all = (0..18_000).map(|index| {
        let alignment = [4, 256][index % 2];
        heap.add_with(AllocationDescriptor { alignment, ..sized(random.u64(64..5000)) })
    });
    let mut all: Vec<_> = all.collect();
    assert!(heap.page_sizes().len() >= 700);
    random.shuffle(&mut all);
    heap.release(&all[..5400]);

    let report = heap.run(moves_a_pass(10)).report;
    let statistics = heap.statistics();
    assert!(report.allocations_moved < 2 * 12_600, "{report:?}");
    assert!(statistics.free_bytes < statistics.reserved_bytes / 16, "{statistics:?}");
    let again = heap.run(moves_a_pass(10)).report;
    assert_eq!((again.passes, again.allocations_moved), (1, 0));
}

#[test]
fn the_memory_of_a_periodic_burst_comes_back() {
    let mut heap = Fixture::growing();
    heap.fill(16, MIB);
    for _ in 0..5 {
        (0..100).for_each(|_| drop(heap.end_frame()));
        let burst = heap.fill(200, MIB);
        heap.release(&burst);
        heap.trim();
        assert_eq!(heap.reserved(), 16 * MIB);
    }
}

#[test]
fn runs_of_neighbours_move_as_runs() {
    let mut heap = Fixture::new(pages_of(4 * MIB));
    heap.add_with(AllocationDescriptor { pinned: true, ..sized(MIB) });
    let mut holes = vec![heap.add(3 * MIB)];
    for _ in 0..10 {
        heap.fill(100, KIB);
        holes.push(heap.add(8 * KIB));
    }
    heap.release(&holes);
    let moves = heap.run(Default::default()).passes.concat();
    let runs = moves.chunk_by(|low, high| {
        (low.old_offset + KIB, low.new_offset + KIB) == (high.old_offset, high.new_offset)
    });
    assert_eq!((moves.len(), runs.count()), (1000, 10));
}

#[test]
fn a_second_training_step_reuses_the_pages_of_the_first() {
    let mut heap = Fixture::new(PoolDescriptor { reuse: Reuse::Immediate, ..Default::default() });
    let mut train = || {
        // Activations pile up on the way forward, and are freed in reverse on the way back.
        let sizes = (0..200).map(|layer| (12 * MIB) >> (layer / 50) >> (layer % 3));
        let activations: Vec<_> = sizes.map(|size| (heap.add(size), size)).collect();
        let peak_live = heap.statistics().live_bytes;
        for (activation, size) in activations.into_iter().rev() {
            let gradient = heap.add(size);
            heap.free(activation).unwrap();
            heap.free(gradient).unwrap();
        }
        heap.end_frame();
        assert!(heap.reserved() <= peak_live + peak_live / 8, "{:?}", heap.page_sizes());
        heap.page_ids()
    };
    assert_eq!(train(), train());
}

#[test]
fn varying_tensor_sizes_level_off() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut heap = Fixture::growing();
    for _ in 0..5000 {
        let tensors = heap.fill(3, random.u64(1..=4 * MIB));
        assert!(heap.reserved() <= 2 * 12 * MIB, "{:?}", heap.page_sizes());
        heap.release(&tensors);
    }
}

#[test]
fn a_hundred_thousand_holes_are_all_reused() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut heap = Fixture::growing();
    let all: Vec<_> = (0..200_000).map(|_| heap.add(random.u64(64..=4 * KIB))).collect();
    let reserved = heap.reserved();
    heap.thin(&all, 2);
    (0..100_000).for_each(|_| _ = heap.add(random.u64(64..=4 * KIB)));
    assert_eq!(heap.reserved(), reserved);
}
