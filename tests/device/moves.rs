//! Contents survive every move, and nothing is forbidden during a pass.

use std::collections::BTreeSet;

use wgpu_heap::DefragmentationStrategy::{Balanced, Fast, Full};
use wgpu_heap::{
    AllocationDescriptor, DefragmentationDescriptor, Heap, LeftoverReason, PoolDescriptor,
};

use crate::fixture::*;
use crate::rig::{Region, Rig, Route, Usages, apply, device_test};

#[apply(device_test)]
async fn contents_survive_whoever_wrote_them(rig: &mut Rig) {
    for (route, chosen) in rig
        .routes()
        .into_iter()
        .flat_map(|route| [Fast, Balanced, Full].map(|chosen| (route, chosen)))
    {
        rig.take_route(route).await;
        let (mut heap, usage) = (rig.heap(), rig.shader_usage());
        let pool = heap.create_pool(&paged(usage, 64 * KIB)).unwrap();
        let mut survivors = fragment(&mut heap, pool, 1536, 256).await;
        prepare_shader(&mut heap, &mut survivors).await;
        rig.reset_counts();
        let mut encoder = rig.encoder();
        for trio in survivors.chunks_mut(3).step_by(5) {
            trio[0].rewrite(&mut heap);
            trio[1].rewrite_directly(rig, &heap);
            trio[2].bytes = unique_bytes(256);
            rig.record_write(&mut encoder, (&heap, usage), trio[2].handle, 0, &trio[2].bytes);
        }
        rig.submit(encoder);

        defragment(&mut heap, &strategy(chosen)).await;
        assert_eq!(heap.statistics().page_count, 3);
        rig.assert_took(route);
        rig.assert_intact(&mut heap, &survivors).await;
    }
}

#[apply(device_test)]
async fn a_volatile_allocation_moves_for_free_and_is_then_zeros(rig: &Rig) {
    let (mut heap, _, mut survivors) = rig.fragmented_heap().await;
    survivors.iter().for_each(|block| heap.set_volatile(block.handle, true).unwrap());
    let one_byte = DefragmentationDescriptor { max_bytes_to_move: 1, ..Default::default() };
    let moves = defragment(&mut heap, &one_byte).await.concat();

    assert_eq!(heap.statistics().page_count, 2);
    assert_eq!(heap.defragmentation_report().unwrap().bytes_moved, 0);
    for moved in moves {
        assert!(moved.volatile);
        let block = survivors.iter_mut().find(|block| block.handle == moved.allocation);
        block.unwrap().bytes.fill(0);
    }
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn what_just_moved_can_be_freed_written_and_read(rig: &Rig) {
    let (mut heap, pool, mut survivors) = rig.fragmented_heap().await;
    heap.begin_defragmentation(&Default::default()).unwrap();
    let pass = heap.begin_defragmentation_pass().unwrap();
    let [freed, written, direct, read] = [0, 1, 2, 3].map(|number| {
        let moved = pass.moves()[number].allocation;
        survivors.iter().position(|block| block.handle == moved).unwrap()
    });

    survivors[written].rewrite(&mut heap);
    survivors[direct].rewrite_directly(rig, &heap);
    let readback = heap.read(survivors[read].handle, ..).unwrap();
    assert_eq!(readback.await.unwrap(), survivors[read].bytes);
    heap.free(survivors.remove(freed).handle).unwrap();
    heap.end_frame();
    survivors.push(block(&mut heap, pool, KIB));
    rig.assert_intact(&mut heap, &survivors).await;

    pass.fence().await;
    assert!(!heap.end_defragmentation_pass().unwrap());
    finish_process(&mut heap).await;
    // The new block can only have fitted into two pages if both places of the freed one came back.
    assert_eq!(heap.statistics().reserved_bytes, heap.statistics().live_bytes);
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn a_pass_reports_exactly_what_changed_its_buffer_or_offset(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(256 * KIB);
    let survivors = fragment(&mut heap, pool, 1000, 4 * KIB).await;
    let before = regions(&heap, &survivors);
    let limited = DefragmentationDescriptor { max_allocations_to_move: 50, ..Default::default() };
    heap.begin_defragmentation(&limited).unwrap();
    let pass = heap.begin_defragmentation_pass().unwrap();

    let has_moved = |(block, old): &(&Block, Region)| Region::of(&heap, block.handle) != *old;
    let changed: BTreeSet<_> =
        survivors.iter().zip(before).filter(has_moved).map(|(block, _)| block.handle).collect();
    assert_eq!(changed, pass.moves().iter().map(|moved| moved.allocation).collect());
    assert_eq!(changed.len(), pass.moves().len());
    assert!((1..=50).contains(&changed.len()));
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn no_pass_exceeds_its_byte_limit(rig: &Rig) {
    let (mut heap, _, survivors) = rig.fragmented_heap().await;
    let limited = DefragmentationDescriptor { max_bytes_to_move: 5000, ..strategy(Full) };
    let passes = defragment(&mut heap, &limited).await;
    assert_eq!(passes.iter().map(Vec::len).max(), Some(4));
    assert_eq!(heap.statistics().page_count, 2);
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn a_block_slides_over_its_own_old_range_through_bounded_scratch(rig: &Rig) {
    for large in [512 * KIB, 2 * MIB + 4, MIB, 3 * MIB - 4 * KIB] {
        let (mut heap, pool) = rig.heap_with_pages(large + 512 * KIB);
        let all = [4 * KIB, large, 4 * KIB].map(|size| block(&mut heap, pool, size)).to_vec();
        let survivors = free_where(&mut heap, all, |position| position == 0);
        heap.begin_defragmentation(&strategy(Full)).unwrap();
        while heap.begin_defragmentation_pass().unwrap().moves().is_empty() {
            heap.flush().await;
            assert!(!heap.end_defragmentation_pass().unwrap());
        }
        assert!((1..=MIB).contains(&heap.statistics().scratch_bytes));
        assert_eq!(heap.locate(survivors[0].handle).unwrap().offset, 0);
        rig.assert_intact(&mut heap, &survivors).await;

        heap.end_defragmentation_pass().unwrap();
        finish_process(&mut heap).await;
        assert_eq!(heap.statistics().scratch_bytes, 0);
    }
}

#[apply(device_test)]
async fn adjacent_blocks_move_in_one_copy(rig: &mut Rig) {
    rig.take_route(Route::Commands).await;
    let (mut heap, pool) = rig.heap_with_pages(4 * MIB);
    let [anchor, filler] = [2 * MIB; 2].map(|size| zeros(&mut heap, pool, size));
    let runs = blocks(&mut heap, pool, 1010, KIB);
    let mut survivors = free_where(&mut heap, runs, |position| position % 101 == 100);
    heap.free(filler.handle).unwrap();
    settle(&mut heap).await;
    heap.end_frame();

    rig.reset_counts();
    assert_eq!(defragment(&mut heap, &strategy(Fast)).await.concat().len(), 1000);
    rig.check_counts(|counts| assert_eq!(counts.commands(), 10, "{counts:?}"));
    survivors.push(anchor);
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn many_small_moves_take_few_commands_where_there_is_compute(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(128 * KIB);
        let all = blocks(&mut heap, pool, 4096, 64);
        settle(&mut heap).await;
        let mut survivors = free_where(&mut heap, all, |position| position % 2 == 0);
        prepare_shader(&mut heap, &mut survivors).await;

        rig.reset_counts();
        assert_eq!(defragment(&mut heap, &strategy(Fast)).await.concat().len(), 1024);
        rig.check_counts(|counts| match route {
            Route::Commands => assert_eq!(counts.commands(), 1024),
            _ => assert!(counts.dispatches > 0 && counts.commands() <= 4, "{counts:?}"),
        });
        rig.assert_intact(&mut heap, &survivors).await;
    }
}

#[apply(device_test)]
async fn defragmentation_pays_and_a_second_run_moves_nothing(rig: &Rig) {
    for chosen in [Fast, Balanced, Full] {
        let (mut heap, pool, survivors) = rig.fragmented_heap().await;
        let pages: Vec<_> = heap.pages(pool).unwrap().map(|(_, buffer)| buffer.clone()).collect();
        let estimate = heap.estimate_defragmentation(&strategy(chosen)).unwrap();
        defragment(&mut heap, &strategy(chosen)).await;
        assert_eq!(heap.defragmentation_report(), Some(&estimate));
        assert_eq!(estimate.bytes_released, 128 * KIB);
        for page in pages {
            let in_use = heap.pages(pool).unwrap().any(|(_, buffer)| *buffer == page);
            assert_eq!(rig.is_destroyed(&page).await, !in_use);
        }
        assert_eq!(defragment(&mut heap, &strategy(chosen)).await.concat(), []);
        rig.assert_intact(&mut heap, &survivors).await;
    }
}

#[apply(device_test)]
async fn defragmentation_ends_under_churn(rig: &Rig) {
    let (mut heap, pool, mut live) = rig.fragmented_heap().await;
    let random = &mut fastrand::Rng::with_seed(1);
    let slow = DefragmentationDescriptor { max_allocations_to_move: 8, ..strategy(Full) };
    heap.begin_defragmentation(&slow).unwrap();
    for passes in 0.. {
        let pass = heap.begin_defragmentation_pass().unwrap();
        for _ in 0..4 {
            heap.free(live.swap_remove(random.usize(..live.len())).handle).unwrap();
            live.push(block(&mut heap, pool, random.u64(1..2000)));
        }
        pass.fence().await;
        if heap.end_defragmentation_pass().unwrap() {
            break;
        }
        assert!(passes < 500);
    }
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_pinned_allocation_stays_and_the_report_says_why(rig: &Rig) {
    let (mut heap, _, survivors) = rig.fragmented_heap().await;
    let pinned: Vec<_> = survivors.iter().step_by(32).cloned().collect();
    pinned.iter().for_each(|block| heap.set_pinned(block.handle, true).unwrap());
    let before = regions(&heap, &pinned);
    defragment(&mut heap, &strategy(Full)).await;

    assert_eq!(regions(&heap, &pinned), before);
    let left = &heap.defragmentation_report().unwrap().left;
    assert!(left.iter().any(|leftover| leftover.reason == LeftoverReason::Pinned));
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn a_step_each_frame_returns_memory_without_waiting(rig: &Rig) {
    let (mut heap, _, survivors) = rig.fragmented_heap().await;
    let paced = DefragmentationDescriptor { max_allocations_to_move: 10, ..Default::default() };
    let mut destroyed = 0;
    for _ in 0..20 {
        destroyed += heap.defragment(&paced).unwrap().frame.destroyed_pages.len();
    }
    assert_eq!((destroyed, heap.statistics().page_count), (2, 2));
    assert!(!heap.is_defragmenting());
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn cancelling_in_a_pass_keeps_what_moved(rig: &Rig) {
    let (mut heap, pool, mut survivors) = rig.fragmented_heap().await;
    let limited = DefragmentationDescriptor { max_allocations_to_move: 10, ..Default::default() };
    heap.begin_defragmentation(&limited).unwrap();
    heap.begin_defragmentation_pass().unwrap();
    assert_eq!(heap.cancel_defragmentation().unwrap().allocations_moved, 10);

    survivors.extend((0..128).map(|_| zeros(&mut heap, pool, KIB)));
    assert_eq!(heap.statistics().page_count, 4);
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn the_same_calls_give_the_same_layout(rig: &mut Rig) {
    let run = async |mut heap: Heap| {
        let random = &mut fastrand::Rng::with_seed(2);
        let pool = PoolDescriptor { usage: Usages::VERTEX, ..Default::default() };
        let pool = heap.create_pool(&pool).unwrap();
        for _ in 0..3 {
            for _ in 0..300 {
                let (size, tag) = (random.u64(..8000), random.u64(..));
                let descriptor = AllocationDescriptor { size, tag, ..Default::default() };
                let allocation = heap.allocate_with(pool, &descriptor).unwrap();
                if random.bool() {
                    heap.free(allocation).unwrap();
                }
            }
            settle(&mut heap).await;
            defragment(&mut heap, &strategy(Full)).await;
        }
        heap.snapshot()
    };
    let first = run(rig.heap()).await;
    for route in rig.routes() {
        rig.take_route(route).await;
        assert_eq!(run(rig.heap()).await, first, "{route:?}");
    }
}
