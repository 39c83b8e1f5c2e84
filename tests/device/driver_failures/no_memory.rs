//! With no memory left, an upload lands through the staging that exists, or is refused.

use test_driver::BufferKind;
use wgpu_heap::DefragmentationStrategy::Fast;
use wgpu_heap::Error;

use crate::fixture::*;
use crate::rig::{Rig, Route, apply, driver_test};

#[apply(driver_test)]
async fn a_large_write_lands_through_one_small_staging_buffer(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * MIB);
    let mut live = [block(&mut heap, pool, 4), zeros(&mut heap, pool, 48 * MIB)];
    rig.monitor().set_out_of_memory(true);
    live[1].rewrite(&mut heap);
    rig.assert_intact(&mut heap, &live).await;
    assert_eq!(heap.statistics().staging_bytes, 64 * KIB);
    assert_eq!(rig.monitor().counts().failed_buffers, 1, "one refusal in a frame is enough");
}

#[apply(driver_test)]
async fn without_staging_every_upload_is_refused_and_changes_nothing(rig: &Rig) {
    let (mut heap, pool, mut live) = rig.fragmented_heap().await;
    heap.trim();
    let (before, handle) = (heap.snapshot(), live[0].handle);
    rig.monitor().set_out_of_memory(true);
    assert_refused!(heap.write(handle, 0, &[1u32]), Error::OutOfMemory { .. });
    assert_refused!(heap.write_in_place::<u32>(handle, 0, 1), Error::OutOfMemory { .. });
    assert_refused!(heap.allocate_init(pool, &[1u32]), Error::OutOfMemory { .. });
    assert_refused!(heap.replace(handle, &[1u32]), Error::OutOfMemory { .. });
    assert_eq!(heap.snapshot(), before);
    rig.assert_intact(&mut heap, &live).await;

    rig.monitor().set_out_of_memory(false);
    live[0].rewrite(&mut heap);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(driver_test)]
async fn writes_in_the_arena_land_although_memory_ends_before_their_flush(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        for has_shader in [false, true] {
            let (mut heap, pool) = rig.heap_with_pages(8 * MIB);
            let mut live = [zeros(&mut heap, pool, 8 * MIB)];
            let mut write_scattered = |heap: &mut _, count| {
                (0..count).rev().for_each(|number| write(heap, &mut live[0], number * KIB, 400));
            };
            write_scattered(&mut heap, if has_shader { 100 } else { 1 });
            settle(&mut heap).await;
            write_scattered(&mut heap, 8000);
            if !has_shader {
                heap.trim();
            }
            rig.monitor().set_out_of_memory(true);
            rig.reset_counts();
            rig.assert_intact(&mut heap, &live).await;
            rig.assert_took(if has_shader { route } else { Route::Commands });
            rig.monitor().set_out_of_memory(false);
        }
    }
}

#[apply(driver_test)]
async fn moves_take_commands_if_the_shaders_table_cannot_be_staged(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let live = fragment(&mut heap, pool, 512, 256).await;
    heap.trim();
    rig.reset_counts();
    rig.monitor().fail_buffer(BufferKind::Staging, 0);
    let moves = defragment(&mut heap, &strategy(Fast)).await.concat().len() as u64;
    let counts = rig.monitor().counts();
    assert!(counts.failed_buffers == 1 && counts.copies >= moves, "{moves} moves: {counts:?}");
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(driver_test)]
async fn a_readback_whose_marker_cannot_be_staged_is_refused(rig: &Rig) {
    let (mut heap, _, live) = rig.fragmented_heap().await;
    heap.trim();
    rig.reset_counts();
    rig.monitor().fail_buffer(BufferKind::Staging, 0);
    assert_refused!(heap.read(live[0].handle, ..), Error::OutOfMemory { .. });
    assert_eq!(heap.statistics().readback_bytes, 0);
    assert_eq!(heap.read(live[0].handle, ..).unwrap().wait().unwrap(), live[0].bytes);
    assert_eq!(rig.monitor().counts().queue_writes, 0);
}
