//! Readbacks and fences.

use std::ops::Bound::{Excluded, Included};

use wgpu_heap::{Error, Heap};

use crate::fixture::*;
use crate::rig::{IN_BROWSER, Rig, Usages, apply, device_test};

fn heap_with_block(rig: &Rig, size: u64) -> (Heap, Block) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let [_, target] = [12, size].map(|size| block(&mut heap, pool, size));
    (heap, target)
}

#[apply(device_test)]
async fn any_byte_range_reads_back(rig: &Rig) {
    let (mut heap, Block { handle, bytes }) = heap_with_block(rig, 11);
    let ranges = (0..=11).flat_map(|start| (start..=11).map(move |end| start..end));
    let mut reads: Vec<_> = ranges.map(|range| (heap.read(handle, range.clone()), range)).collect();
    reads.push((heap.read(handle, ..), 0..11));
    reads.push((heap.read(handle, 11..), 11..11));
    reads.push((heap.read(handle, ..=10), 0..11));
    reads.push((heap.read(handle, (Excluded(2), Included(6))), 3..7));
    for (readback, range) in reads {
        assert_eq!(
            readback.unwrap().await.unwrap(),
            bytes[range.start as usize..range.end as usize]
        );
    }
    assert_eq!(heap.statistics().readback_bytes, 0);
}

#[apply(device_test)]
async fn a_readback_is_deaf_to_what_follows_it(rig: &Rig) {
    let (mut heap, mut target) = heap_with_block(rig, KIB);
    target.rewrite(&mut heap);
    let (readback, expected) = (heap.read(target.handle, ..).unwrap(), target.bytes.clone());
    target.rewrite_directly(rig, &heap);
    target.rewrite(&mut heap);
    heap.free(target.handle).unwrap();
    heap.end_frame();
    drop(heap);
    assert_eq!(readback.await.unwrap(), expected);
}

#[apply(device_test)]
async fn a_readback_can_be_polled_and_gives_its_result_once(rig: &Rig) {
    let (mut heap, target) = heap_with_block(rig, KIB);
    let mut readback = heap.read(target.handle, ..).unwrap();
    assert_eq!(rig.spin(|| readback.try_take()).await, Ok(target.bytes));
    assert_refused!(readback.try_take().unwrap(), Error::ReadbackFailed { .. });
}

#[apply(device_test)]
async fn waiting_blocks_natively_and_names_the_alternative_in_a_browser(rig: &Rig) {
    let (mut heap, _, survivors) = rig.fragmented_heap().await;
    heap.begin_defragmentation(&Default::default()).unwrap();
    let fence = heap.begin_defragmentation_pass().unwrap().fence();
    let read = heap.read(survivors[0].handle, ..).unwrap().wait();
    if IN_BROWSER {
        for result in [read.map(drop), fence.wait(), heap.end_defragmentation_pass().map(drop)] {
            assert_refused!(result, Error::WouldBlock { alternative } if alternative.contains("await"));
        }
        fence.clone().await;
    } else {
        assert_eq!(read.unwrap(), survivors[0].bytes);
    }
    assert_eq!(heap.end_defragmentation_pass(), Ok(false));
    assert_eq!(fence.wait(), Ok(()));
    assert_eq!(heap.statistics().page_count, 2);
}

#[apply(device_test)]
async fn a_fence_polls_the_device_itself_and_outlives_its_heap(rig: &Rig) {
    let (mut heap, _) = heap_with_block(rig, KIB);
    let (polled, awaited) = (heap.flush(), heap.flush());
    drop(heap);
    rig.spin(|| polled.is_complete().then_some(())).await;
    awaited.clone().await;
    assert!(awaited.is_complete());
}

#[apply(device_test)]
async fn a_fence_covers_what_the_caller_submitted_before_it(rig: &Rig) {
    let (mut heap, target) = heap_with_block(rig, KIB);
    settle(&mut heap).await;
    let mut encoder = rig.encoder();
    rig.record_probe(&mut encoder, &regions(&heap, &[target]));
    rig.submit(encoder);
    let (sender, receiver) = std::sync::mpsc::channel();
    rig.queue.on_submitted_work_done(move || _ = sender.send(()));
    heap.flush().await;
    assert_eq!(receiver.try_recv(), Ok(()));
}

#[cfg(not(target_family = "wasm"))]
#[apply(device_test)]
async fn threads_wait_for_their_own_readbacks_and_fences_at_once(rig: &Rig) {
    let (mut heap, mut target) = heap_with_block(rig, 16 * KIB);
    std::thread::scope(|scope| {
        for _ in 0..100 {
            target.rewrite(&mut heap);
            let (readback, expected) =
                (heap.read(target.handle, ..).unwrap(), target.bytes.clone());
            let fence = heap.flush();
            scope.spawn(move || assert!(readback.wait().unwrap() == expected));
            scope.spawn(move || pollster::block_on(fence));
        }
    });
}

#[apply(device_test)]
async fn a_read_in_an_encoder_sees_the_commands_before_it_and_none_after(rig: &Rig) {
    let (mut heap, Block { handle, mut bytes }) = heap_with_block(rig, 64);
    let mut encoder = rig.encoder();
    rig.record_write(&mut encoder, (&heap, Usages::VERTEX), handle, 8, &[1; 8]);
    let mut readback = heap.read_in(&mut encoder, handle, 1..).unwrap();
    rig.record_write(&mut encoder, (&heap, Usages::VERTEX), handle, 0, &[2; 64]);
    heap.free(handle).unwrap();
    rig.idle().await;
    assert_eq!(readback.try_take(), None);

    rig.submit(encoder);
    heap.end_frame();
    bytes[8..16].fill(1);
    assert_eq!(readback.await.unwrap(), bytes[1..]);
}

#[apply(device_test)]
async fn a_read_in_an_encoder_that_never_runs_is_an_error(rig: &Rig) {
    let (mut heap, target) = heap_with_block(rig, 64);
    let mut encoders = [(); 4].map(|()| rig.encoder());
    let readbacks = encoders.each_mut().map(|encoder| heap.read_in(encoder, target.handle, ..));
    let [dropped, finished, rejected, mut invalid] = encoders;
    drop(dropped);
    drop(finished.finish());
    rig.submit_rejected(rejected).await;
    invalid.clear_buffer(heap.locate(target.handle).unwrap().buffer, 1, None);
    assert!(rig.rejects(|| rig.submit(invalid)).await);

    for readback in readbacks {
        let mut readback = readback.unwrap();
        assert_refused!(rig.spin(|| readback.try_take()).await, Error::ReadbackFailed { .. });
    }
    assert_eq!(heap.statistics().readback_bytes, 0);
}

#[apply(device_test)]
async fn a_read_that_is_given_up_before_its_submit_frees_its_buffer(rig: &Rig) {
    let (mut heap, target) = heap_with_block(rig, 64);
    let mut encoder = rig.encoder();
    let mut readback = heap.read_in(&mut encoder, target.handle, ..).unwrap();
    assert_eq!(readback.try_take(), None);
    match IN_BROWSER {
        true => assert_refused!(readback.wait(), Error::WouldBlock { .. }),
        false => drop(readback),
    }
    rig.submit(encoder);
    rig.until(|| (heap.statistics().readback_bytes == 0).then_some(())).await;
}

#[apply(device_test)]
async fn unfinished_readbacks_take_bounded_memory(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(60 * MIB);
    let large = heap.allocate(pool, 60 * MIB).unwrap();
    let mut encoder = rig.encoder();
    let unfinished = [(); 4].map(|()| heap.read_in(&mut encoder, large, ..).unwrap());
    assert!((240 * MIB..=256 * MIB).contains(&heap.statistics().readback_bytes));
    assert_refused!(heap.read(large, ..), Error::LimitReached { .. });

    drop((encoder, unfinished));
    assert_eq!(heap.statistics().readback_bytes, 0);
    assert_eq!(heap.read(large, ..4).unwrap().await, Ok(vec![0; 4]));
}

#[apply(device_test)]
async fn an_index_pool_reads_back_except_in_webgl2(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = heap.create_pool(&paged(Usages::INDEX, KIB)).unwrap();
    let indices = block(&mut heap, pool, 6);
    match heap.read(indices.handle, ..) {
        result if rig.is_webgl2() => assert_refused!(result, Error::UnsupportedUsage { .. }),
        result => assert_eq!(result.unwrap().await, Ok(indices.bytes)),
    }
}
