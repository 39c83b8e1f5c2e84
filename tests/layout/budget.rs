//! The budget, and what its refusals say.

use std::assert_matches;

use wgpu_heap::*;

use crate::fixture::*;

/// A heap whose budget is exactly the pages drawn.
fn full(pages: &[&str]) -> Fixture {
    let size = pages[0].len() as u64 * KIB;
    Fixture::with_budget(pages.len() as u64 * size, pages_of(size)).draw(pages)
}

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
    assert_eq!(heap.page_sizes(), [256 * KIB, 256 * KIB, 88 * KIB]);
    assert_eq!(
        heap.refusal(|heap| heap.try_add(1)),
        Error::OutOfBudget {
            requested: 1,
            budget: 600 * KIB + 3,
            reserved: 600 * KIB,
            pending: 0,
            reclaimable: 0
        }
    );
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
    let mut heap = full(&["aa", ".."]);
    assert_eq!(recoverable(&mut heap, 3 * KIB), (0, 2));
}

#[test]
fn what_is_said_to_be_pending_can_be_had_after_the_frame() {
    let mut heap = full(&["aaab", "cccc"]);
    let freed = heap.named('a');
    heap.free(freed).unwrap();
    assert_eq!(recoverable(&mut heap, 3 * KIB), (3, 3));
    heap.end_frame();
    heap.add(3 * KIB);
}

#[test]
fn what_is_said_to_be_reclaimable_is_what_defragmentation_releases() {
    let mut heap = full(&["a.b.", "c.d.", "e.f.", "g.h."]);
    assert_eq!(recoverable(&mut heap, 8 * KIB), (0, 8));
    assert_eq!(heap.run(Default::default()).report.bytes_released, 8 * KIB);
    heap.add(8 * KIB);
}

#[test]
fn the_reclaimable_figure_follows_every_change() {
    let mut heap = full(&["A...", "B...", "C..."]);
    assert_eq!(recoverable(&mut heap, 4 * KIB), (0, 0));
    let [b, c] = ['B', 'C'].map(|name| heap.named(name));
    heap.set_pinned(b, false).unwrap();
    assert_eq!(recoverable(&mut heap, 4 * KIB), (0, 4));
    heap.free(c).unwrap();
    assert_eq!(recoverable(&mut heap, 4 * KIB), (1, 8));
    heap.add(3 * KIB);
    heap.add(3 * KIB);
    assert_eq!(recoverable(&mut heap, 4 * KIB), (1, 4));
}

#[test]
fn the_reclaimable_figure_counts_a_page_whose_moves_are_already_planned() {
    let mut heap = full(&["abcd....", "efgh...."]);
    heap.open_pass(moves_a_pass(1));
    heap.switch_to(pages_of(4 * KIB));
    assert_eq!(recoverable(&mut heap, KIB), (0, 8));
}

#[test]
fn a_heap_at_its_budget_can_still_be_compacted() {
    let mut heap = full(&[".aaa.b.c.e..", "..dddd..ff.."]);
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
    let mut heap = Fixture::with_budget(8 * MIB, PoolDescriptor::default());
    let [large, _] = [2 * MIB, KIB].map(|size| heap.add(size));
    heap.release(&[large]);
    heap.switch_to(PoolDescriptor::default());
    let buffer = heap.add_with(AllocationDescriptor { dedicated: true, ..sized(4 * MIB - spare) });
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
fn room_to_grow_leaves_half_of_the_budget_to_other_pools() {
    let mut heap = Fixture::with_budget(64 * MIB, PoolDescriptor::default());
    heap.add(17 * MIB);
    assert_eq!(heap.reserved(), 32 * MIB);
    heap.switch_to(PoolDescriptor::default());
    heap.add(32 * MIB);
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
    let mut heap = full(&["abcd....", "e.f.g.h."]);
    heap.open_pass(moves_a_pass(1));
    heap.add(3 * KIB);
    heap.fill(5, KIB);
    heap.finish();
    assert_eq!(heap.statistics().free_bytes, 0);
}

#[test]
fn the_reclaimable_figure_follows_a_refusal_that_makes_defragmentation_try_harder() {
    // Only a pool that has refused a request for want of one hole is compacted for its last page.
    let host = format!(".{}.", "h".repeat(62));
    let victim = format!("{:.<64}", "aabb".repeat(8));
    let mut heap = full(&[vec![host.as_str(); 16], vec![victim.as_str()]].concat());
    assert_eq!(recoverable(&mut heap, 65 * KIB), (0, 0));
    assert_eq!(recoverable(&mut heap, 64 * KIB), (0, 64));
}

#[test]
fn later_refusals_in_a_large_heap_understate_a_little_and_never_overstate() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut heap = Fixture::with_budget(16 * MIB, pages_of(256 * KIB));
    let all: Vec<_> = std::iter::from_fn(|| heap.try_add(random.u64(1..3000)).ok()).collect();
    let mut live = heap.thin(&all, 2);
    assert!(live.len() > 4096);
    for round in 0..40 {
        let (pending, stated) = recoverable(&mut heap, 256 * KIB);
        let estimate = heap.estimate_defragmentation(&Default::default()).unwrap();
        let released = estimate.bytes_released / KIB;
        assert!(stated <= released.max(pending), "{stated} KiB of {released}");
        assert!(stated + 2 * 256 >= released && (round % 20 > 0 || stated == released));
        for _ in 0..100 {
            live.push(heap.add(random.u64(1..1500)));
        }
        heap.free(live.swap_remove(random.usize(..live.len()))).unwrap();
        if round == 19 {
            heap.end_frame();
        }
    }
}
