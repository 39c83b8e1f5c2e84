//! The test driver does what other tests rely on. These use plain wgpu, and no heap.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use test_driver::{BufferKind, Moment};
use wgpu_heap::wgpu::{self, PollError, PollStatus, PollType};

use crate::rig::{Rig, Usages, apply, driver_test};

/// Creates a buffer, unless there is no memory for it.
async fn buffer(rig: &Rig, usage: Usages) -> Option<wgpu::Buffer> {
    let scope = rig.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let descriptor =
        wgpu::BufferDescriptor { label: None, size: 4096, usage, mapped_at_creation: false };
    let buffer = rig.device.create_buffer(&descriptor);
    scope.pop().await.is_none().then_some(buffer)
}

fn submit_nothing(rig: &Rig) {
    rig.queue.submit([rig.encoder().finish()]);
}

#[apply(driver_test)]
async fn it_poses_as_a_gpu_and_counts_commands(rig: &Rig) {
    assert_eq!(rig.adapter.get_info().device_type, wgpu::DeviceType::DiscreteGpu);
    let usage = Usages::COPY_SRC | Usages::COPY_DST;
    let (from, to) = (buffer(rig, usage).await.unwrap(), buffer(rig, usage).await.unwrap());
    assert_eq!(rig.monitor().counts().buffers(BufferKind::Scratch), 2);
    rig.submit(rig.encoder());
    rig.monitor().take_counts();

    let mut encoder = rig.encoder();
    encoder.clear_buffer(&from, 0, None);
    (0..3).for_each(|word| encoder.copy_buffer_to_buffer(&from, 0, &to, 4 * word, 4));
    rig.queue.submit([encoder.finish()]);
    let counts = rig.monitor().counts();
    assert_eq!((counts.submits, counts.fills, counts.copies, counts.dispatches), (1, 1, 3, 0));
    assert!(counts.barriers >= 3 && counts.largest_submit >= 1, "{counts:?}");
}

#[apply(driver_test)]
async fn only_the_chosen_buffers_fail(rig: &Rig) {
    rig.monitor().fail_buffer(BufferKind::Page, 1);
    for (usage, succeeds) in
        [(Usages::VERTEX, true), (Usages::COPY_DST, true), (Usages::INDEX, false)]
    {
        assert_eq!(buffer(rig, usage).await.is_some(), succeeds);
    }
    for out_of_memory in [false, true, false] {
        rig.monitor().set_out_of_memory(out_of_memory);
        assert_eq!(buffer(rig, Usages::VERTEX).await.is_none(), out_of_memory);
    }
}

#[apply(driver_test)]
async fn pipelines_fail_on_demand(rig: &Rig) {
    let lost = std::sync::mpsc::channel();
    rig.device.set_device_lost_callback(move |_, _| _ = lost.0.send(()));
    rig.driver().set_pipelines_fail(true);
    rig.compute_pipeline("@compute @workgroup_size(1) fn main() {}");
    assert!(!rig.take_errors().is_empty() || lost.1.try_recv().is_ok());
}

#[apply(driver_test)]
async fn held_work_is_unfinished_until_something_waits_for_it(rig: &Rig) {
    rig.driver().hold_later_work();
    submit_nothing(rig);
    assert!(matches!(rig.device.poll(PollType::Poll), Ok(PollStatus::Poll)));
    rig.driver().time_out_waits(1);
    let wait = PollType::Wait { submission_index: None, timeout: Some(Duration::from_secs(600)) };
    assert!(matches!(rig.device.poll(wait.clone()), Err(PollError::Timeout)));
    assert!(matches!(rig.device.poll(wait), Ok(PollStatus::QueueEmpty)));
    let counts = rig.monitor().counts();
    assert_eq!(counts.waits_for_held_work, 2);
    assert_eq!(counts.last_awaited, rig.driver().last_submitted());
}

#[apply(driver_test)]
async fn the_device_is_lost_at_the_chosen_call(rig: &mut Rig) {
    for (first, moment) in [Moment::Now, Moment::NextSubmit, Moment::NextWait].iter().enumerate() {
        rig.reopen(|limits| limits).await;
        submit_nothing(rig);
        rig.driver().lose_device(*moment);
        let calls: [&dyn Fn(); 3] =
            [&|| _ = rig.device.poll(PollType::Poll), &|| submit_nothing(rig), &|| {
                _ = rig.device.poll(PollType::wait_indefinitely())
            }];
        for (position, call) in calls[..=first].iter().enumerate() {
            // wgpu panics when it polls a lost device.
            _ = catch_unwind(AssertUnwindSafe(call));
            assert_eq!(rig.driver().is_lost(), position == first, "{moment:?}");
        }
        rig.take_errors();
    }
}
