//! Commands see the heap's writes, whether the program calls `submit`, `flush` or neither.

use wgpu_heap::Cached;

use crate::fixture::*;
use crate::rig::{Rig, apply, device_test};

#[apply(device_test)]
async fn submit_sends_the_writes_first_and_a_rejected_one_loses_none(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(4 * KIB);
    let mut live = blocks(&mut heap, pool, 1, 64);
    let groups = [rig.probe_group(heap.binding(live[0].handle)).unwrap()];
    settle(&mut heap).await;

    let mut encoder = rig.encoder();
    let probe = rig.record_first_words(&mut encoder, &groups);
    live[0].rewrite(&mut heap);
    heap.submit([encoder.finish()]).await;
    assert_eq!(rig.map_words(&probe).await, first_words(&live));

    live[0].rewrite(&mut heap);
    let commands = rig.invalid_commands(rig.encoder());
    assert!(rig.rejects(|| _ = heap.submit([commands])).await);
    assert_eq!(rig.first_words(&groups).await, first_words(&live));
    assert_eq!(heap.end_frame().late_bytes, 0);
}

#[apply(device_test)]
async fn a_program_that_never_flushes_reads_what_it_wrote(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(64 * KIB);
    let (mut live, mut groups) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        live.push(block(&mut heap, pool, 64));
        groups.push(rig.probe_group(heap.binding(live[live.len() - 1].handle)).unwrap());
        assert_eq!(rig.first_words(&groups).await, first_words(&live));
        // No look-up follows these writes.
        live.iter_mut().for_each(|block| block.rewrite(&mut heap));
        assert_eq!(rig.first_words(&groups).await, first_words(&live));
        assert_eq!(heap.end_frame().late_bytes, 0);
    }
}

#[apply(device_test)]
async fn a_cached_value_that_is_still_right_sends_the_waiting_writes(rig: &Rig) {
    let (mut heap, pool) = rig.heap_for_shaders(KIB);
    let (allocation, mut cached) = (heap.allocate(pool, 16).unwrap(), Cached::new());
    for value in 1..4 {
        heap.write_in_place(allocation, 0, 1).unwrap()[0] = value;
        let group = cached.get(&heap, |at| rig.probe_group(at.binding(allocation))).cloned();
        assert_eq!(rig.first_words(&[group.unwrap()]).await, [value]);
    }
}

#[apply(device_test)]
async fn a_program_that_stops_flushing_is_right_again_after_one_frame(rig: &Rig) {
    // A readback sends the writes too late for the frame, and leaves none waiting at its end.
    for reads_back in [false, true] {
        let (mut heap, pool) = rig.heap_for_shaders(KIB);
        let mut live = blocks(&mut heap, pool, 1, 64);
        let groups = [rig.probe_group(heap.binding(live[0].handle)).unwrap()];
        settle(&mut heap).await;
        heap.end_frame();
        for frame in 0..3 {
            live[0].rewrite(&mut heap);
            let is_right = rig.first_words(&groups).await == first_words(&live);
            assert!(is_right || frame == 0);
            if reads_back {
                heap.read(live[0].handle, ..).unwrap().await.unwrap();
            }
            let late_bytes = if frame == 0 && !reads_back { 64 } else { 0 };
            assert_eq!(heap.end_frame().late_bytes, late_bytes);
        }
    }
}

#[apply(device_test)]
async fn writes_are_batched_before_the_first_look_up_and_after_the_first_flush(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let mut live = blocks(&mut heap, pool, 100, 64);
    for _ in 0..2 {
        rig.reset_counts();
        live.iter_mut().for_each(|block| block.rewrite(&mut heap));
        assert!(heap.statistics().staged_bytes >= 6400);
        rig.check_counts(|counts| assert_eq!(counts.submits, 0));
        rig.assert_intact(&mut heap, &live).await;
        // A frame without writes needs no flush.
        (0..2).for_each(|_| _ = heap.end_frame());
    }
}

#[cfg(not(target_family = "wasm"))]
#[apply(device_test)]
async fn a_look_up_on_any_thread_returns_only_when_the_writes_are_on_the_queue(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(MIB);
    let (device, queue) = (&rig.device, &rig.queue);
    for _ in 0..20 {
        let live = blocks(&mut heap, pool, 4, 16 * KIB);
        let probes: Vec<_> = live.iter().map(|_| rig.mappable(4)).collect();
        let (heap, start) = (&heap, &std::sync::Barrier::new(live.len()));
        std::thread::scope(|scope| {
            for (block, probe) in live.iter().zip(&probes) {
                scope.spawn(move || {
                    let mut encoder = device.create_command_encoder(&Default::default());
                    start.wait();
                    let slice = heap.slice(block.handle).unwrap();
                    encoder.copy_buffer_to_buffer(slice.buffer(), slice.offset(), probe, 0, 4);
                    queue.submit([encoder.finish()]);
                });
            }
        });
        for (block, probe) in live.iter().zip(&probes) {
            assert_eq!(rig.map_words(probe).await, [block.first_word()]);
        }
    }
}

#[apply(device_test)]
async fn a_read_in_an_encoder_sees_the_writes_up_to_its_submit(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let (mut one, mut encoder) = (block(&mut heap, pool, 64), rig.encoder());
    let readback = heap.read_in(&mut encoder, one.handle, ..).unwrap();
    one.rewrite(&mut heap);
    heap.submit([encoder.finish()]);
    assert_eq!(readback.await, Ok(one.bytes));
}
