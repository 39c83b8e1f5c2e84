//! Failing buffers, rejected submits and a lost device harm nothing else, and hang nothing.
//!
//! A buffer fails at once on the test driver, and late on WebGPU.

use test_driver::BufferKind;
use wgpu_heap::DefragmentationStrategy::Full;
use wgpu_heap::{Error, Heap, LeftoverReason, Pool, PoolDescriptor};

use crate::fixture::*;
use crate::rig::{Rig, Route, Usages, apply, device_test, monitored_test};

#[apply(monitored_test)]
async fn a_failed_page_takes_only_its_own_allocations(rig: &Rig) {
    let late = rig.is_webgpu();
    let (mut heap, pool, mut live) = rig.fragmented_heap().await;
    let before = heap.snapshot();
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    live[0].rewrite(&mut heap);
    let attempt = try_block(&mut heap, pool, 32 * KIB);
    live[1].rewrite(&mut heap);
    if late {
        let mut doomed = [attempt.unwrap(), zeros(&mut heap, pool, 8 * KIB)];
        doomed[1].rewrite(&mut heap);
        let readback = heap.read(doomed[0].handle, ..).unwrap();
        heap.flush().await;
        // This write is still waiting when the heap learns of the failure.
        heap.write(doomed[0].handle, 0, &[1u32]).unwrap();
        let handles = doomed.map(|block| block.handle);
        assert_eq!(heap.end_frame().failed_allocations, handles);
        assert_refused!(readback.await, Error::ReadbackFailed { .. });
        for handle in handles {
            assert_refused!(heap.write(handle, 0, &[1u32]), Error::PageFailed);
            assert_refused!(heap.slice(handle), Error::PageFailed);
            heap.free(handle).unwrap();
            assert_refused!(heap.locate(handle), Error::StaleHandle);
        }
    } else {
        assert_refused!(attempt, Error::OutOfMemory { .. });
    }
    assert_eq!(heap.snapshot(), before);
    live.push(block(&mut heap, pool, 32 * KIB));
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(monitored_test)]
async fn clearing_a_page_that_will_fail_does_not_discard_other_clears(rig: &Rig) {
    let late = rig.is_webgpu();
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let mut old = zeros(&mut heap, pool, KIB);
    old.rewrite(&mut heap);
    settle(&mut heap).await;
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    let doomed = heap.allocate(pool, KIB);
    assert_eq!(doomed.is_ok(), late);
    doomed.into_iter().chain([old.handle]).for_each(|handle| heap.free(handle).unwrap());
    heap.end_frame();

    settle(&mut heap).await;
    let reused = zeros(&mut heap, pool, KIB);
    assert_eq!(heap.statistics().page_count, 1);
    rig.assert_intact(&mut heap, &[reused]).await;
}

#[apply(monitored_test)]
async fn nothing_moves_into_a_page_that_then_fails(rig: &Rig) {
    let late = rig.is_webgpu();
    let mut heap = rig.heap();
    let one_page = PoolDescriptor { max_pages: Some(1), ..paged(Usages::VERTEX, 4 * KIB) };
    let pools = [one_page, paged(Usages::VERTEX, MIB)].map(|pool| heap.create_pool(&pool).unwrap());
    let live = [(0, KIB), (1, MIB)].map(|(pool, size)| block(&mut heap, pools[pool], size));
    settle(&mut heap).await;
    let before = regions(&heap, &live);
    let calls: [&dyn Fn(&mut Heap) -> _; 2] =
        [&|heap| heap.resize_pool(pools[0], 8 * KIB), &|heap| heap.resize(live[1].handle, 4 * MIB)];
    for call in calls {
        rig.monitor().fail_buffer(BufferKind::Page, 0);
        match call(&mut heap) {
            result if late => assert_refused!(result, Error::WouldBlock { .. }),
            result => assert_refused!(result, Error::OutOfMemory { .. }),
        }
        settle(&mut heap).await;
        assert_eq!(regions(&heap, &live), before);
        rig.assert_intact(&mut heap, &live).await;
    }
    for call in calls {
        assert_eq!(once_confirmed(&mut heap, call).await.unwrap().moves.len(), 1);
    }
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(monitored_test)]
async fn compaction_without_scratch_leaves_the_page_and_says_why(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let live = fragment(&mut heap, pool, 64, KIB).await;
    rig.monitor().fail_buffer(BufferKind::Scratch, 0);
    assert_eq!(defragment(&mut heap, &strategy(Full)).await.concat(), []);
    assert_eq!(heap.defragmentation_report().unwrap().left[0].reason, LeftoverReason::OutOfMemory);
    rig.assert_intact(&mut heap, &live).await;

    let retry = defragment(&mut heap, &strategy(Full)).await.concat();
    assert!(!retry.is_empty(), "memory is back, so the next process should succeed");
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(monitored_test)]
async fn a_failed_readback_buffer_fails_only_its_read(rig: &Rig) {
    let late = rig.is_webgpu();
    let (mut heap, _, mut live) = rig.fragmented_heap().await;
    rig.monitor().fail_buffer(BufferKind::Readback, 0);
    live[1].rewrite(&mut heap);
    match heap.read(live[0].handle, ..) {
        Ok(readback) if late => assert_refused!(readback.await, Error::ReadbackFailed { .. }),
        result => assert_refused!(result, Error::OutOfMemory { .. }),
    }
    assert_eq!(heap.statistics().readback_bytes, 0);
    assert_eq!(heap.read(live[1].handle, ..).unwrap().await.unwrap(), live[1].bytes);
}

#[apply(monitored_test)]
async fn a_readback_buffer_that_fails_late_rejects_the_encoder_that_it_is_in(rig: &Rig) {
    let late = rig.is_webgpu();
    let (mut heap, _, live) = rig.fragmented_heap().await;
    rig.monitor().fail_buffer(BufferKind::Readback, 0);
    let mut encoder = rig.encoder();
    let attempt = heap.read_in(&mut encoder, live[0].handle, ..);
    assert_eq!(rig.rejects(|| rig.submit(encoder)).await, late);
    match attempt {
        Ok(readback) => assert_refused!(readback.await, Error::ReadbackFailed { .. }),
        result => assert_refused!(result, Error::OutOfMemory { .. }),
    }
    rig.assert_intact(&mut heap, &live).await;
}

/// Needs buffers of every kind. Returns the allocations that have not failed.
async fn work(heap: &mut Heap, pool: Pool) -> Vec<Block> {
    let mut live = Vec::new();
    for (count, size) in [(200, 256), (3, 200 * KIB), (100, 2 * KIB)] {
        for _ in 0..count {
            match try_block(heap, pool, size) {
                Ok(block) => live.push(block),
                result => assert_refused!(result, Error::OutOfMemory { .. }),
            }
        }
        settle(heap).await;
        let failed = heap.end_frame().failed_allocations;
        live.retain(|block| !failed.contains(&block.handle));
        live = free_where(heap, live, |position| position % 3 == 0);
        for block in &mut live {
            let bytes = unique_bytes(block.bytes.len() as u64);
            match heap.write(block.handle, 0, &bytes) {
                Ok(()) => block.bytes = bytes,
                result => assert_refused!(result, Error::OutOfMemory { .. }),
            }
        }
        defragment(heap, &strategy(Full)).await;
    }
    live
}

#[apply(monitored_test)]
async fn each_buffer_of_a_workload_can_fail_in_turn(rig: &mut Rig) {
    use BufferKind::{Page, Scratch, Staging, Table};

    rig.take_route(Route::Gpu).await;
    let run = async || {
        let mut heap = rig.heap();
        let pool = PoolDescriptor { usage: Usages::VERTEX, ..Default::default() };
        let pool = heap.create_pool(&pool).unwrap();
        let live = work(&mut heap, pool).await;
        assert_eq!(rig.monitor().planned_failure(), None, "that buffer was never created");
        rig.assert_intact(&mut heap, &live).await;
    };
    run().await;
    let unharmed = rig.monitor().counts();
    for kind in [Page, Scratch, Table, Staging] {
        let count = unharmed.buffers(kind) as u32;
        assert_eq!(count == 0, kind == Staging && rig.is_webgpu(), "{kind:?}");
        // How many staging buffers it takes depends on the GPU's pace, after the first two.
        for spared in 0..if kind == Staging { count.min(2) } else { count } {
            rig.monitor().fail_buffer(kind, spared);
            run().await;
        }
    }
}

#[apply(device_test)]
async fn a_rejected_submit_of_the_callers_loses_no_upload_and_no_move(rig: &Rig) {
    let (mut heap, _, mut live) = rig.fragmented_heap().await;
    heap.begin_defragmentation(&Default::default()).unwrap();
    live.iter_mut().for_each(|block| block.rewrite(&mut heap));
    let pass = heap.begin_defragmentation_pass().unwrap();
    live.iter_mut().step_by(2).for_each(|block| block.rewrite(&mut heap));
    let fence = heap.flush();
    live.iter_mut().step_by(3).for_each(|block| block.rewrite(&mut heap));
    let mut encoder = rig.encoder();
    rig.record_write(&mut encoder, (&heap, Usages::VERTEX), live[1].handle, 0, &[0; 16]);
    rig.submit_rejected(encoder).await;

    fence.await;
    pass.fence().await;
    heap.end_defragmentation_pass().unwrap();
    finish_process(&mut heap).await;
    assert_eq!(heap.statistics().page_count, 2);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn every_call_returns_after_the_device_is_destroyed_in_a_pass(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
        let mut live = fragment(&mut heap, pool, 1024, 256).await;
        prepare_shader(&mut heap, &mut live).await;
        rig.reset_counts();
        heap.begin_defragmentation(&strategy(Full)).unwrap();
        let pass = heap.begin_defragmentation_pass().unwrap();
        let mut early = heap.read(live[0].handle, ..).unwrap();
        let early_bytes = live[0].bytes.clone();
        live.iter_mut().for_each(|block| block.rewrite(&mut heap));
        rig.assert_took(route);
        rig.device.destroy();

        rig.spin(|| pass.fence().is_complete().then_some(())).await;
        match rig.spin(|| early.try_take()).await {
            Ok(bytes) => assert_eq!(bytes, early_bytes),
            result => assert_refused!(result, Error::ReadbackFailed { .. }),
        }
        let fence = heap.flush();
        rig.spin(|| fence.is_complete().then_some(())).await;
        heap.end_defragmentation_pass().unwrap();
        finish_process(&mut heap).await;
        use_after_loss(rig, &mut heap, pool, live).await;
        heap.check();
        heap.destroy();
    }
}

async fn use_after_loss(rig: &Rig, heap: &mut Heap, pool: Pool, mut live: Vec<Block>) {
    let large = vec![1u8; 20 * MIB as usize];
    for _ in 0..3 {
        let allocation = heap.allocate_init(pool, &large).unwrap();
        heap.write_in_place::<u32>(allocation, 0, 4).unwrap();
        heap.free(allocation).unwrap();
    }
    live.push(zeros(heap, pool, KIB));
    heap.replace(live[0].handle, &[1u32]).unwrap();
    once_confirmed(heap, |heap| heap.resize(live[1].handle, 4 * KIB)).await.unwrap();
    live = free_where(heap, live, |position| position % 2 == 1);
    heap.defragment(&strategy(Full)).unwrap();
    defragment(heap, &strategy(Full)).await;
    heap.trim();

    let mut encoder = rig.encoder();
    let readbacks = [heap.read(live[0].handle, ..), heap.read_in(&mut encoder, live[0].handle, ..)];
    // wgpu 30 objects to mapping a buffer of a lost device, and the submit is the caller's.
    rig.rejects(|| rig.submit(encoder)).await;
    for readback in readbacks {
        let mut readback = readback.unwrap();
        assert_refused!(rig.spin(|| readback.try_take()).await, Error::ReadbackFailed { .. });
    }
}
