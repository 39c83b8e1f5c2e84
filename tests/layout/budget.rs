//! The budget, what changes it, and what pools may keep of it.

use std::assert_matches;

use wgpu_heap::*;

use crate::fixture::*;

/// The pending and the reclaimable KiB in the refusal of a request.
#[track_caller]
fn recoverable(heap: &mut Fixture, size: u64) -> (u64, u64) {
    match heap.refusal(|heap| heap.try_add(size)) {
        Error::OutOfBudget { pending, reclaimable, .. } => (pending / KIB, reclaimable / KIB),
        error => panic!("{error}"),
    }
}

#[test]
fn the_last_pages_shrink_so_that_the_whole_budget_is_usable() {
    let mut heap = Fixture::with_budget(600 * KIB + 3, PoolDescriptor::default());
    heap.fill(600, KIB);
    assert_matches!(
        heap.refusal(|heap| heap.try_add(1)),
        Error::OutOfBudget { requested: 1, budget: 614_403, pending: 0, reclaimable: 0, .. }
    );
}

#[test]
fn a_shared_page_is_at_most_a_32nd_of_the_budget() {
    for (budget, largest) in [(64 * KIB, 4 * KIB), (32 * MIB, MIB), (63 * MIB, MIB)] {
        let mut heap = Fixture::with_budget(budget, PoolDescriptor::default());
        heap.fill(512, budget / 1024);
        assert_eq!(heap.page_sizes().into_iter().max(), Some(largest));
    }
}

#[test]
fn a_request_above_the_whole_budget_can_never_fit() {
    let mut heap = Fixture::with_budget(MIB, PoolDescriptor::default());
    let error = heap.refusal(|heap| heap.try_add(MIB + 1));
    assert_eq!(error, Error::TooLarge { requested: MIB + 1, limit: MIB });
    heap.add(MIB);
}

#[test]
fn kept_pages_of_any_pool_go_when_the_budget_needs_their_room() {
    for (budget, pages) in [(6, &["aa", "..", "++"][..]), (5, &["aa", "++"]), (4, &["aa", "++"])] {
        let mut heap = Fixture::with_budget(budget * KIB, pages_of(2 * KIB)).draw(&["aa", ".."]);
        heap.switch_to(pages_of(2 * KIB));
        heap.add(2 * KIB);
        assert_eq!(heap.picture(), pages);
    }
}

#[test]
fn a_refusal_spares_the_kept_pages() {
    let mut heap = Fixture::full(&["aa", ".."]);
    assert_eq!(recoverable(&mut heap, 3 * KIB), (0, 2));
}

#[test]
fn what_is_said_to_be_pending_can_be_had_after_the_frame() {
    let mut heap = Fixture::full(&["aaab", "cccc"]);
    let freed = heap.named('a');
    heap.free(freed).unwrap();
    assert_eq!(recoverable(&mut heap, 3 * KIB), (3, 3));
    heap.end_frame();
    heap.add(3 * KIB);
}

#[test]
fn a_heap_at_its_budget_can_still_be_compacted() {
    let mut heap = Fixture::full(&[".aaa.b.c.e..", "..dddd..ff.."]);
    heap.run(Default::default());
    assert_eq!(heap.reserved(), 12 * KIB);
}

#[test]
fn a_page_is_swapped_only_if_the_budget_has_room_for_both() {
    for (spare, reserved) in [(256 * KIB, 256 * KIB), (256 * KIB - 4, 4 * MIB)] {
        let (mut heap, _) = crowded_by_a_buffer(spare);
        let left = heap.run(Default::default()).reasons();
        assert_eq!(heap.reserved(), reserved + 4 * MIB - spare);
        assert_eq!(left.contains(&LeftoverReason::NoRoom), reserved == 4 * MIB);
    }
}

/// A nearly empty page of 4 MiB, and another pool's buffer that leaves `spare` bytes of the budget.
fn crowded_by_a_buffer(spare: u64) -> (Fixture, Allocation) {
    let mut heap = Fixture::growing();
    let [large, _] = [2 * MIB, KIB].map(|size| heap.add(size));
    heap.release(&[large]);
    heap.switch_to(PoolDescriptor::default());
    let buffer = heap.add_with(AllocationDescriptor { dedicated: true, ..sized(4 * MIB - spare) });
    heap.set_budget(Some(8 * MIB)).unwrap();
    (heap, buffer)
}

#[test]
fn a_swap_that_lacked_room_is_made_once_another_pool_gives_some_back() {
    let (mut heap, buffer) = crowded_by_a_buffer(0);
    assert_eq!(heap.run(Default::default()).report.allocations_moved, 0);
    heap.release(&[buffer]);
    heap.run(Default::default());
    assert_eq!(heap.reserved(), 256 * KIB);
}

#[test]
fn under_a_budget_a_large_page_fits_its_allocation_and_takes_no_other() {
    let mut heap = Fixture::with_budget(64 * MIB, PoolDescriptor::default());
    let [large, small] = [17 * MIB - KIB, 4].map(|size| heap.add(size));
    assert_eq!(heap.page_sizes()[0], 17 * MIB);
    assert_ne!(heap.page(large), heap.page(small));
}

#[test]
fn an_idle_large_page_waits_for_a_request_of_about_its_size() {
    for (size, is_reused) in [(15 * MIB, true), (15 * MIB - 4, false), (KIB, false)] {
        let mut heap = Fixture::with_budget(64 * MIB, PoolDescriptor::default());
        let first = heap.add(16 * MIB);
        let page = heap.page(first);
        heap.release(&[first]);
        let second = heap.add(size);
        assert_eq!(heap.page(second) == page, is_reused, "{size}");
    }
}

#[test]
fn a_pool_with_a_page_limit_is_sized_for_half_of_the_unclaimed_budget() {
    let limited = PoolDescriptor { max_pages: Some(1), ..Default::default() };
    let mut heap = Fixture::with_budget(16 * MIB, limited);
    for size in [8 * MIB, 4 * MIB, 2 * MIB] {
        heap.add(4);
        assert_eq!(heap.page_sizes(), [size]);
        heap.switch_to(limited);
    }
}

#[test]
fn the_frees_of_another_pool_that_empty_no_page_are_not_reclaimable() {
    let mut heap = Fixture::with_budget(4 * MIB, pages_of(4 * MIB));
    let [large, _] = [2 * MIB, KIB].map(|size| heap.add(size));
    heap.free(large).unwrap();
    heap.switch_to(PoolDescriptor::default());
    let error = heap.refusal(|heap| heap.try_add(KIB));
    assert_matches!(error, Error::OutOfBudget { pending: 0, reclaimable: 0, .. });
}

#[test]
fn planned_moves_give_way_before_a_request_is_refused() {
    let mut heap = Fixture::full(&["abcd....", "e.f.g.h."]);
    heap.open_pass(moves_a_pass(1));
    heap.add(3 * KIB);
    heap.fill(5, KIB);
    heap.finish();
    assert_eq!(heap.statistics().free_bytes, 0);
}

#[test]
fn defragment_works_towards_a_lowered_budget_where_it_would_not_have_moved_anything() {
    for pool in [PoolDescriptor::default(), pages_of(256 * KIB)] {
        let mut heap = Fixture::new(pool);
        let sixths: Vec<_> = heap.fill(3968, 4 * KIB).into_iter().step_by(6).collect();
        heap.release(&sixths);
        assert_eq!(heap.idle(100), 0);
        heap.set_budget(Some(14 * MIB)).unwrap();
        assert!(heap.reserved() > 15 * MIB);
        heap.steps(Default::default());
        assert!(heap.reserved() <= 14 * MIB, "{:?}", heap.page_sizes());
    }
}

#[test]
fn above_a_lowered_budget_holes_are_used_but_no_page_is_added() {
    let mut heap = Fixture::drawn(&["aaa.", "bbbb"]);
    heap.set_budget(Some(4 * KIB)).unwrap();
    heap.add(KIB);
    assert_matches!(heap.remedy(KIB), Remedy::Free { .. });
    heap.steps(Default::default());
    assert_eq!(heap.picture(), ["aaa+", "bbbb"]);
}

#[test]
fn a_raised_or_removed_budget_admits_what_was_too_large() {
    let mut heap = Fixture::with_budget(MIB, PoolDescriptor::default());
    for (budget, size) in [(Some(2 * MIB), 2 * MIB), (None, 100 * MIB)] {
        assert_eq!(heap.remedy(size), Remedy::Never);
        heap.set_budget(budget).unwrap();
        heap.add(size);
    }
}

/// A heap of 16 KiB, a pool of it that may keep 8 KiB, and the other pool, which is worked on.
fn with_a_minimum() -> (Fixture, Pool) {
    let pool = PoolDescriptor { min_bytes: 5 * KIB, ..pages_of(4 * KIB) };
    let mut heap = Fixture::with_budget(16 * KIB, pool);
    let favoured = heap.switch_to(pages_of(4 * KIB));
    (heap, favoured)
}

#[test]
fn a_minimum_is_kept_from_other_pools_in_whole_pages_and_takes_no_memory() {
    let (mut heap, favoured) = with_a_minimum();
    assert_eq!(std::iter::from_fn(|| heap.try_add(KIB).ok()).count(), 8);
    assert_eq!(heap.reserved(), 8 * KIB);
    heap.pool = favoured;
    heap.fill(8, KIB);
}

#[test]
fn a_minimum_is_no_limit_and_goes_with_its_pool() {
    let (mut heap, favoured) = with_a_minimum();
    let other = std::mem::replace(&mut heap.pool, favoured);
    let all = heap.fill(16, KIB);
    heap.release(&all);
    heap.destroy_pool(favoured).unwrap();
    heap.pool = other;
    heap.fill(16, KIB);
}

#[test]
fn the_idle_pages_within_a_minimum_make_no_room_for_another_pool() {
    let (mut heap, favoured) = with_a_minimum();
    heap.fill(8, KIB);
    let temporary = heap.allocate(favoured, 4 * KIB).unwrap();
    heap.release(&[temporary]);
    assert_matches!(heap.remedy(KIB), Remedy::Free { .. });
}

#[test]
fn the_minimums_cannot_come_to_exceed_the_budget() {
    let (mut heap, _) = with_a_minimum();
    let error = heap.refusal(|heap| heap.set_budget(Some(8 * KIB - 1)));
    assert_eq!(error, Error::TooLarge { requested: 8 * KIB, limit: 8 * KIB - 1 });
    let pool = |min_bytes| PoolDescriptor { min_bytes, ..Default::default() };
    let error = heap.refusal(|heap| heap.create_pool(&pool(8 * KIB + 1)));
    assert_eq!(error, Error::TooLarge { requested: 16 * KIB + 1, limit: 16 * KIB });
    heap.create_pool(&pool(8 * KIB)).unwrap();
}

#[test]
fn the_room_for_a_dynamic_binding_counts_against_the_budget() {
    let pool = PoolDescriptor { dynamic_binding_size: 256, ..pages_of(KIB) };
    for (budget, pages) in [(2 * 1280, 2), (2 * 1280 - 1, 1)] {
        let mut heap = Fixture::with_budget(budget, pool);
        assert_eq!(std::iter::from_fn(|| heap.try_add(KIB).ok()).count() as u64, pages);
        assert_eq!(heap.reserved(), pages * 1280);
    }
}
