//! Resizing allocations and one-page pools.

use test_driver::BufferKind;
use wgpu_heap::{AllocationDescriptor, Error, Heap, Pool, PoolDescriptor};

use crate::fixture::*;
use crate::rig::{Region, Rig, Usages, apply, device_test};

/// A one-page pool of 16 KiB, in which every other 256 bytes are free.
async fn one_page(heap: &mut Heap, usage: Usages) -> (Pool, Vec<Block>) {
    let descriptor = PoolDescriptor { max_pages: Some(1), ..paged(usage, 16 * KIB) };
    let pool = heap.create_pool(&descriptor).unwrap();
    (pool, fragment(heap, pool, 64, 256).await)
}

/// Returns 1 if the block has moved, and 0 if only its size has changed.
async fn resize(heap: &mut Heap, block: &mut Block, size: u64) -> usize {
    let report = once_confirmed(heap, |heap| heap.resize(block.handle, size)).await.unwrap();
    block.bytes.resize(size as usize, 0);
    let [change] = report.moves[..] else { panic!("{report:?}") };
    assert_eq!((change.allocation, change.new_size), (block.handle, size));
    ((change.old_page, change.old_offset) != (change.new_page, change.new_offset)).into()
}

#[apply(device_test)]
async fn resizing_keeps_the_contents_and_adds_zeros(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(16 * KIB);
    let all = blocks(&mut heap, pool, 16, KIB);
    let mut live = free_where(&mut heap, all, |position| position == 1 || position > 8);
    // Shrinking, growing into a hole, moving within the page, and moving to a new one.
    for (size, moves) in [(512, 0), (2 * KIB, 0), (4 * KIB, 1), (12 * KIB, 1), (0, 0), (8, 0)] {
        assert_eq!(resize(&mut heap, &mut live[0], size).await, moves, "{size} bytes");
        rig.assert_intact(&mut heap, &live).await;
        live[0].rewrite(&mut heap);
        heap.end_frame();
    }
}

#[apply(device_test)]
async fn a_resize_that_needs_a_new_buffer_waits_for_its_confirmation(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let mut live = [block(&mut heap, pool, KIB)];
    settle(&mut heap).await;
    if rig.is_webgpu() {
        assert_refused!(heap.resize(live[0].handle, 2 * KIB), Error::WouldBlock { .. });
        rig.assert_intact(&mut heap, &live).await;
    }
    assert_eq!(resize(&mut heap, &mut live[0], 2 * KIB).await, 1);
    rig.check_counts(|counts| assert_eq!(counts.buffers(BufferKind::Page), 2));
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_one_page_pool_compacts_in_place_after_a_refusal(rig: &Rig) {
    for usage in [Usages::VERTEX, Usages::INDEX] {
        let mut heap = rig.heap();
        let (pool, mut live) = one_page(&mut heap, usage).await;
        let page = Region::of(&heap, live[0].handle).buffer;
        assert_refused!(heap.allocate(pool, 8 * KIB), Error::PoolFull { free: 8192, .. });
        heap.defragment(&Default::default()).unwrap();
        while heap.is_defragmenting() {
            heap.flush().await;
            heap.defragment(&Default::default()).unwrap();
        }
        live.push(zeros(&mut heap, pool, 8 * KIB));
        assert!(regions(&heap, &live).iter().all(|region| region.buffer == page));
        rig.assert_intact(&mut heap, &live).await;
    }
}

#[apply(device_test)]
async fn a_one_page_pool_grows_and_shrinks_with_its_contents(rig: &Rig) {
    for usage in [Usages::VERTEX, Usages::INDEX] {
        let mut heap = rig.heap();
        let (pool, mut live) = one_page(&mut heap, usage).await;
        for size in [32 * KIB, 8 * KIB] {
            let old = heap.locate(live[0].handle).unwrap().page;
            live[0].rewrite(&mut heap);
            let report = once_confirmed(&mut heap, |heap| heap.resize_pool(pool, size)).await;
            assert_eq!(report.unwrap().moves.len(), 32);
            assert_eq!(heap.end_frame().destroyed_pages, [old]);
            assert_eq!(heap.statistics().reserved_bytes, size);
            rig.assert_intact(&mut heap, &live).await;
        }
        assert_refused!(
            heap.resize_pool(pool, 8 * KIB - 4),
            Error::TooLarge { requested: 8192, .. }
        );
    }
}

#[apply(device_test)]
async fn dedicated_buffers_grow_once_their_successors_are_confirmed(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let bytes = unique_bytes(KIB);
    let own =
        AllocationDescriptor { dedicated: true, contents: Some(&bytes), ..Default::default() };
    let handle = heap.allocate_with(pool, &own).unwrap();
    let mut live = [Block { handle, bytes }, block(&mut heap, pool, 8 * KIB)];
    settle(&mut heap).await;
    for (block, size) in live.iter_mut().zip([2 * KIB, 16 * KIB]) {
        assert_eq!(resize(&mut heap, block, size).await, 1);
    }
    rig.check_counts(|counts| assert_eq!(counts.buffers(BufferKind::Page), 4));
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn an_empty_page_that_was_listed_outlives_trim_until_the_frame_ends(rig: &Rig) {
    let mut heap = rig.heap();
    let (pool, live) = one_page(&mut heap, Usages::VERTEX).await;
    free_all(&mut heap, live);
    heap.end_frame();
    let page = heap.pages(pool).unwrap().next().unwrap().1.clone();
    assert_eq!(heap.trim(), 16 * KIB);
    assert!(!rig.is_destroyed(&page).await);
    heap.end_frame();
    assert!(rig.is_destroyed(&page).await);
}
