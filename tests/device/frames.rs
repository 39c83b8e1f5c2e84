//! Only the calls whose names say so end a frame.

use wgpu_heap::{Heap, Pool, PoolDescriptor};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

/// Records a use of a block and frees it, makes `call` with a block of another pool, and fills the
/// first pool again. The recorded command has to read both blocks as they were.
async fn assert_frame_goes_on(rig: &Rig, call: impl AsyncFnOnce(&mut Heap, Pool, &Block)) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let other = PoolDescriptor { max_pages: Some(1), ..paged(Usages::VERTEX, 4 * KIB) };
    let other = heap.create_pool(&other).unwrap();
    let used = [pool, other, other].map(|pool| block(&mut heap, pool, KIB));
    settle(&mut heap).await;
    let mut encoder = rig.encoder();
    let probe = rig.record_probe(&mut encoder, &regions(&heap, &used));
    heap.free(used[0].handle).unwrap();
    heap.free(used[2].handle).unwrap();
    call(&mut heap, other, &used[1]).await;
    heap.trim();
    blocks(&mut heap, pool, 4, KIB);
    _ = try_block(&mut heap, other, KIB);
    heap.submit([encoder.finish()]);
    assert!(rig.map(&probe).await == used.map(|block| block.bytes).concat());
}

#[apply(device_test)]
async fn resize_does_not_end_the_frame(rig: &Rig) {
    for size in [4, 2 * KIB] {
        assert_frame_goes_on(rig, async |heap, _, block| {
            once_confirmed(heap, |heap| heap.resize(block.handle, size)).await.unwrap();
        })
        .await;
    }
}

#[apply(device_test)]
async fn growing_back_does_not_clear_what_recorded_commands_read(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(4 * KIB);
    let mut live = [block(&mut heap, pool, 32)];
    settle(&mut heap).await;
    let mut encoder = rig.encoder();
    let probe = rig.record_probe(&mut encoder, &regions(&heap, &live));
    for size in [8, 32] {
        once_confirmed(&mut heap, |heap| heap.resize(live[0].handle, size)).await.unwrap();
    }
    heap.submit([encoder.finish()]);
    assert_eq!(rig.map(&probe).await, live[0].bytes);
    live[0].bytes[8..].fill(0);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn resize_pool_does_not_end_the_frame(rig: &Rig) {
    assert_frame_goes_on(rig, async |heap, pool, _| {
        once_confirmed(heap, |heap| heap.resize_pool(pool, 8 * KIB)).await.unwrap();
    })
    .await;
}

#[apply(device_test)]
async fn destroy_pool_does_not_end_the_frame(rig: &Rig) {
    assert_frame_goes_on(rig, async |heap, pool, block| {
        heap.free(block.handle).unwrap();
        heap.destroy_pool(pool).unwrap();
    })
    .await;
}

#[apply(device_test)]
async fn an_allocation_that_is_no_longer_owned_outlives_the_frame(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let live = [block(&mut heap, pool, 64)];
    assert_eq!(heap.own(live[0].handle).unwrap().into_inner(), live[0].handle);
    heap.end_frame();
    rig.assert_intact(&mut heap, &live).await;
}
