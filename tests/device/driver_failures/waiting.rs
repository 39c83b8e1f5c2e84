//! What the heap waits for, and when the host's callbacks run.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use support::counting::{self, CountingAllocator};
use wgpu_heap::Error;

use crate::fixture::*;
use crate::rig::{Rig, apply, device_test, driver_test};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Registers a callback for the work submitted so far, which sends a message when it runs.
fn callback(rig: &Rig) -> Receiver<()> {
    let (sender, receiver) = mpsc::channel();
    rig.queue.on_submitted_work_done(move || _ = sender.send(()));
    receiver
}

#[apply(driver_test)]
async fn a_write_that_does_not_submit_runs_no_callback_of_the_hosts(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * MIB);
    let mut live = [zeros(&mut heap, pool, 2 * MIB)];
    rig.driver().hold_later_work();
    write(&mut heap, &mut live[0], 0, 512 * KIB);
    heap.flush();
    rig.driver().release();
    // A poll would run this callback. It would also bring back the staging that is in flight.
    let ran = callback(rig);
    let mut before = rig.monitor().counts();
    while ran.try_recv().is_err() && rig.monitor().counts().submits == before.submits {
        before = rig.monitor().counts();
        write(&mut heap, &mut live[0], 0, 512 * KIB);
    }
    assert_eq!(heap.statistics().staged_bytes, 0, "a callback ran before the batch was full");
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(driver_test)]
async fn a_fence_and_a_readback_do_not_wait_for_later_work(rig: &Rig) {
    let (mut heap, _, mut live) = rig.fragmented_heap().await;
    let other = regions(&heap, &live[1..2]).remove(0);
    rig.driver().hold_later_work();
    live[0].rewrite(&mut heap);
    let readback = heap.read(live[0].handle, ..).unwrap();
    let fence = heap.flush();
    // This releases the work so far. The callback submits the write, and unlike `submit`, it does
    // not poll, so the fence is still pending.
    rig.driver().hold_later_work();
    rig.driver().time_out_waits(u32::MAX);
    rig.queue.write_buffer(&other.buffer, other.offset, &[0; 4]);
    let later_work_is_done = callback(rig);

    fence.wait().unwrap();
    assert_eq!(readback.wait().unwrap(), live[0].bytes);
    assert!(later_work_is_done.try_recv().is_err());
}

#[apply(device_test)]
async fn a_readback_waits_for_an_encoder_that_another_thread_submits_or_drops(rig: &Rig) {
    let (mut heap, _, live) = rig.fragmented_heap().await;
    let mut encoders = [(); 2].map(|()| rig.encoder());
    let [submitted, dropped] =
        encoders.each_mut().map(|encoder| heap.read_in(encoder, live[0].handle, ..).unwrap());
    let queue = rig.queue.clone();
    let late = std::thread::spawn(move || {
        let [submitted, dropped] = encoders;
        std::thread::sleep(Duration::from_secs(2));
        queue.submit([submitted.finish()]);
        std::thread::sleep(Duration::from_millis(50));
        drop(dropped);
    });
    assert_eq!(submitted.wait().unwrap(), live[0].bytes);
    assert_refused!(dropped.wait(), Error::ReadbackFailed { .. });
    late.join().unwrap();
}

#[apply(device_test)]
async fn flushing_without_a_submit_keeps_memory_flat(rig: &mut Rig) {
    for is_lost in [false, true] {
        let mut heap = rig.heap();
        if is_lost {
            rig.device.destroy();
        }
        let (counts, ()) = counting::count(|| (0..100_000).for_each(|_| _ = heap.flush()));
        assert!(counts.net_bytes < 512 * KIB as i64, "{counts:?}");
    }
    rig.reopen(|limits| limits).await;
}
