//! After the driver loses the device, fences complete, readbacks fail, and nothing panics or hangs.

use std::sync::mpsc;

use test_driver::Moment;
use wgpu_heap::DefragmentationStrategy::Full;
use wgpu_heap::{Error, Fence, Heap, HeapDescriptor, Readback};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, driver_test};

/// The call in which a wait meets the loss. On wgpu 30, the heap waits by submitting nothing.
const IN_A_WAIT: Moment =
    if cfg!(feature = "wgpu-30") { Moment::NextSubmit } else { Moment::NextWait };

/// A heap on a new device, whose work from now on looks unfinished.
async fn busy_heap(rig: &mut Rig) -> (Heap, Vec<Block>) {
    rig.reopen(|limits| limits).await;
    let (mut heap, _, mut live) = rig.fragmented_heap().await;
    rig.driver().hold_later_work();
    live[0].rewrite(&mut heap);
    (heap, live)
}

#[apply(driver_test)]
async fn frames_go_on_and_the_host_is_told(rig: &mut Rig) {
    for (route, moment) in rig
        .routes()
        .into_iter()
        .flat_map(|route| [(route, Moment::Now), (route, Moment::NextSubmit)])
    {
        rig.take_route(route).await;
        let (sender, told) = mpsc::channel();
        rig.device.set_device_lost_callback(move |_, _| _ = sender.send(()));
        let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
        let mut live = Vec::new();
        for frame in 0..8 {
            if frame == 2 {
                rig.driver().lose_device(moment);
            }
            live.extend(blocks(&mut heap, pool, 600, 256));
            live.push(block(&mut heap, pool, 5 * MIB));
            live = free_where(&mut heap, live, |position| position % 2 == 0);
            live.iter_mut().for_each(|block| block.rewrite(&mut heap));
            let fence = heap.flush();
            heap.defragment(&strategy(Full)).unwrap();
            assert!(frame < 2 || fence.is_complete());
        }
        heap.check();
        assert_eq!(told.try_recv(), Ok(()), "{route:?}, {moment:?}");
    }
}

#[apply(driver_test)]
async fn a_fence_completes_however_it_is_awaited(rig: &mut Rig) {
    let ways: [(Moment, fn(Fence)); 5] = [
        (Moment::Now, |fence| assert!(fence.is_complete())),
        (Moment::Now, |fence| fence.wait().unwrap()),
        (Moment::Now, pollster::block_on),
        (IN_A_WAIT, |fence| fence.wait().unwrap()),
        (IN_A_WAIT, pollster::block_on),
    ];
    for (moment, finish) in ways {
        let (mut heap, _) = busy_heap(rig).await;
        let fence = heap.flush();
        assert!(!fence.is_complete());
        rig.driver().lose_device(moment);
        finish(fence.clone());
        assert!(rig.driver().is_lost() && fence.is_complete() && heap.flush().is_complete());
    }
}

#[apply(driver_test)]
async fn a_readback_fails_however_it_is_awaited(rig: &mut Rig) {
    type Finish = fn(Readback) -> Result<Vec<u8>, Error>;
    let ways: [(Moment, Finish); 5] = [
        (Moment::Now, |mut readback| readback.try_take().unwrap()),
        (Moment::Now, Readback::wait),
        (Moment::Now, pollster::block_on),
        (IN_A_WAIT, Readback::wait),
        (IN_A_WAIT, pollster::block_on),
    ];
    for (moment, finish) in ways {
        let (mut heap, live) = busy_heap(rig).await;
        let mut encoder = rig.encoder();
        let before = heap.read(live[0].handle, ..).unwrap();
        let unsubmitted = heap.read_in(&mut encoder, live[0].handle, ..).unwrap();
        rig.driver().lose_device(moment);
        assert_refused!(finish(before), Error::ReadbackFailed { .. });

        let after = heap.read(live[0].handle, ..).unwrap();
        let recorded_after = heap.read_in(&mut encoder, live[0].handle, ..).unwrap();
        rig.submit(encoder);
        for readback in [unsubmitted, after, recorded_after] {
            assert_refused!(finish(readback), Error::ReadbackFailed { .. });
        }
    }
}

#[apply(driver_test)]
async fn a_process_ends_when_the_loss_comes_in_a_pass(rig: &mut Rig) {
    for moment in [Moment::Now, IN_A_WAIT] {
        let (mut heap, _) = busy_heap(rig).await;
        heap.begin_defragmentation(&strategy(Full)).unwrap();
        assert!(!heap.begin_defragmentation_pass().unwrap().moves().is_empty());
        rig.driver().lose_device(moment);
        assert_eq!(heap.end_defragmentation_pass(), Ok(false));
        assert!(rig.driver().is_lost());
        finish_process(&mut heap).await;
    }
}

#[apply(driver_test)]
async fn an_upload_that_waits_for_staging_returns(rig: &Rig) {
    let mut heap = rig.heap_with(&HeapDescriptor { budget: None, max_pending_upload_bytes: MIB });
    let pool = heap.create_pool(&paged(Usages::VERTEX, 32 * MIB)).unwrap();
    let target = zeros(&mut heap, pool, 32 * MIB).handle;
    let data = vec![1u8; 32 * MIB as usize];
    rig.driver().hold_later_work();
    // This fills the staging buffers, and none of them comes back.
    heap.write(target, 0, &data[..8 * MIB as usize]).unwrap();
    rig.driver().lose_device(IN_A_WAIT);
    assert_eq!(heap.write(target, 0, &data), Ok(()));
    assert!(rig.driver().is_lost());
}
