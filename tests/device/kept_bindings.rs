//! What `binding` and `locate` return stays right, unless the caller has taken rebinding on.

use support::logging::logged;
use wgpu_heap::{Error, Heap, LeftoverReason, Pool, PoolDescriptor, Rebinding, wgpu};

use crate::fixture::*;
use crate::rig::{Rig, apply, device_test, peek};

fn bind(rig: &Rig, heap: &Heap, blocks: &[Block]) -> Vec<wgpu::BindGroup> {
    blocks.iter().map(|block| rig.probe_group(heap.binding(block.handle)).unwrap()).collect()
}

/// Binds `count` blocks, frees nine in ten, and returns the others with their bind groups.
async fn load_and_unload(
    rig: &Rig,
    (heap, pool): (&mut Heap, Pool),
    count: usize,
    size: u64,
) -> (Vec<Block>, Vec<wgpu::BindGroup>) {
    let all = blocks(heap, pool, count, size);
    let groups = bind(rig, heap, &all).into_iter().step_by(10).collect();
    settle(heap).await;
    heap.end_frame();
    (free_where(heap, all, |position| position % 10 > 0), groups)
}

#[apply(device_test)]
async fn bind_groups_from_load_time_read_their_own_data_after_an_unload(rig: &Rig) {
    for size in [64, 12_000] {
        let mut heap = rig.heap();
        let pool = PoolDescriptor { usage: rig.shader_usage(), ..Default::default() };
        let pool = heap.create_pool(&pool).unwrap();
        let (live, groups) = load_and_unload(rig, (&mut heap, pool), 1000, size).await;
        assert_eq!(run_frames(&mut heap).await.moves, []);
        blocks(&mut heap, pool, 200, size);
        heap.flush();
        assert_eq!(rig.first_words(&groups).await, first_words(&live));
    }
}

#[apply(device_test)]
async fn memory_that_bindings_hold_is_reported_and_logged_once(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(64 * KIB);
    let (mut left, mut warnings) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        load_and_unload(rig, (&mut heap, pool), 640, KIB).await;
        left.clear();
        // A pool is left alone for a while after a job that gained nothing.
        for _ in 0..60 {
            let lines = logged(|| left.extend(heap.defragment(&Default::default()).unwrap().left));
            warnings.extend(lines.into_iter().filter(|line| line.starts_with("WARN")));
        }
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert!(
            left.len() >= 10 && left.iter().all(|one| one.reason == LeftoverReason::Bound),
            "{left:?}"
        );
    }
    assert!(warnings[0].contains("Cached") && warnings[0].contains("Rebinding::Manual"));
}

#[apply(device_test)]
async fn only_what_was_located_stays_in_place(rig: &Rig) {
    let (mut heap, _, live) = rig.fragmented_heap().await;
    live.iter().for_each(|block| _ = heap.slice(block.handle).unwrap());
    // The first step may already have planned the move of what is located after it.
    let one_move =
        wgpu_heap::DefragmentationDescriptor { max_allocations_to_move: 1, ..Default::default() };
    let first = heap.defragment(&one_move).unwrap().moves[0];
    let is_next = |block: &&Block| peek(&heap, block.handle).unwrap().page == first.old_page;
    let located = live.iter().rfind(is_next).unwrap().handle;
    heap.locate(located).unwrap();
    let moves = run_frames(&mut heap).await.moves;
    assert!(!moves.is_empty() && moves.iter().all(|moved| moved.allocation != located));
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_manual_pool_and_a_process_move_what_is_bound(rig: &Rig) {
    for rebinding in [Rebinding::Manual, Rebinding::Automatic] {
        let mut heap = rig.heap();
        let pool = PoolDescriptor { rebinding, ..paged(rig.shader_usage(), 64 * KIB) };
        let pool = heap.create_pool(&pool).unwrap();
        let (live, mut groups) = load_and_unload(rig, (&mut heap, pool), 640, KIB).await;
        let moves = match rebinding {
            Rebinding::Manual => run_frames(&mut heap).await.moves,
            Rebinding::Automatic => defragment(&mut heap, &Default::default()).await.concat(),
        };
        for moved in moves {
            let position = live.iter().position(|block| block.handle == moved.allocation).unwrap();
            groups[position] = rig.probe_group(heap.binding(moved.allocation)).unwrap();
        }
        assert!(heap.statistics().page_count <= 2);
        assert_eq!(rig.first_words(&groups).await, first_words(&live));
    }
}

#[apply(device_test)]
async fn a_new_allocation_is_not_held_for_the_freed_one_whose_place_it_took(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(64 * KIB);
    let bound = blocks(&mut heap, pool, 256, KIB);
    bind(rig, &heap, &bound);
    free_all(&mut heap, bound);
    heap.end_frame();
    let live = fragment(&mut heap, pool, 256, KIB).await;
    run_frames(&mut heap).await;
    assert_eq!(heap.statistics().page_count, 2);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn growth_in_place_and_replacements_are_reported(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(64 * KIB);
    let [replaced, freed, grown] = [256; 3].map(|size| block(&mut heap, pool, size).handle);
    let change = heap.resize(grown, 512).unwrap().moves[0];
    assert_eq!((change.allocation, change.size, change.new_size), (grown, 256, 512));
    assert_eq!((change.old_page, change.old_offset), (change.new_page, change.new_offset));

    [replaced, freed, replaced].iter().for_each(|&one| heap.replace(one, &[7u32; 8]).unwrap());
    heap.free(freed).unwrap();
    let [change] = heap.defragment(&Default::default()).unwrap().moves[..] else { panic!() };
    let offset = peek(&heap, replaced).unwrap().offset;
    assert_eq!((change.allocation, change.new_offset, change.new_size), (replaced, offset, 32));
    assert_eq!(heap.defragment(&Default::default()).unwrap().moves, []);
}

#[apply(device_test)]
async fn a_pinned_allocation_is_not_replaced(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(KIB);
    let live = [block(&mut heap, pool, 64)];
    let groups = bind(rig, &heap, &live);
    heap.set_pinned(live[0].handle, true).unwrap();
    assert_refused!(heap.replace(live[0].handle, &[7u32; 16]), Error::Pinned);
    heap.end_frame();
    assert_eq!(rig.first_words(&groups).await, first_words(&live));
}

#[apply(device_test)]
async fn changed_since_lists_the_live_changes_until_it_has_forgotten_some(rig: &Rig) {
    let (mut heap, pool, live) = rig.fragmented_heap().await;
    let since = |heap: &Heap, epoch| heap.changed_since(pool, epoch).unwrap().map(Vec::from_iter);
    let start = heap.epoch(pool).unwrap();
    assert_eq!(since(&heap, start), Some(vec![]));
    let moves = run_frames(&mut heap).await.moves;
    assert!(!moves.is_empty());
    assert_eq!(since(&heap, start), Some(moves.iter().map(|moved| moved.allocation).collect()));

    let middle = heap.epoch(pool).unwrap();
    let [shrunk, freed, replaced] = [0, 1, 2].map(|position| live[position].handle);
    [shrunk, freed].iter().for_each(|&one| _ = heap.resize(one, 8).unwrap());
    heap.replace(replaced, &[1u32]).unwrap();
    heap.free(freed).unwrap();
    assert_eq!(since(&heap, middle), Some(vec![shrunk, replaced]));

    (0..5000).for_each(|_| heap.replace(replaced, &[1u32]).unwrap());
    assert_eq!(since(&heap, middle), None);
    assert_eq!(since(&heap, heap.epoch(pool).unwrap() - 1), Some(vec![replaced]));
    assert_refused!(rig.heap().changed_since(pool, 0), Error::ForeignHandle);
}
