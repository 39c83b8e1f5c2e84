//! All that differs between the supported majors of wgpu.

use std::time::Duration;

#[cfg(feature = "wgpu-30")]
pub use wgpu_30 as wgpu;
#[cfg(not(feature = "wgpu-30"))]
pub use wgpu_31 as wgpu;

/// Runs the callbacks of finished work, without the panic of `Device::poll` on a lost device.
///
/// Where wgpu can do so safely, this first waits up to `timeout` for the queue to fall idle. It
/// returns true if it spent all of that time.
pub(crate) fn poll(
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    backend: wgpu::Backend,
    timeout: Option<Duration>,
) -> bool {
    #[cfg(not(any(feature = "wgpu-30", target_family = "wasm")))]
    if let Some(core) = device.as_core() {
        use wgpu::wgt::PollType;
        let wait = |_| PollType::Wait { submission_index: None, timeout };
        let result = core.poll(timeout.map_or(PollType::Poll, wait));
        return matches!(result, Err(wgpu::wgc::device::WaitIdleError::Timeout));
    }
    // Any wait can run into the loss, but only Vulkan reports it to a poll that does not wait.
    // A submit runs the same callbacks, and does not panic.
    _ = timeout;
    match backend {
        wgpu::Backend::Vulkan => _ = queue.submit([]),
        _ => _ = device.poll(wgpu::PollType::Poll),
    }
    false
}

/// Whether wgpu knows that the device is lost or destroyed. WebGPU cannot be asked.
pub(crate) fn is_lost(device: &wgpu::Device) -> bool {
    use futures_util::FutureExt;

    #[cfg(not(any(feature = "wgpu-30", target_family = "wasm")))]
    if let Some(core) = device.as_core() {
        return !core.is_valid();
    }
    // A buffer with no usage is a validation error, and a lost device reports no errors.
    let scope = device.push_error_scope(wgpu::ErrorFilter::Validation);
    _ = device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("wgpu-heap device check"),
        size: 0,
        usage: wgpu::BufferUsages::empty(),
        mapped_at_creation: false,
    });
    matches!(scope.pop().now_or_never(), Some(None))
}

/// Whether a device can build acceleration structures from its buffers.
pub(crate) fn has_ray_tracing(features: wgpu::Features) -> bool {
    let wanted = wgpu::Features::EXPERIMENTAL_RAY_QUERY;
    #[cfg(not(feature = "wgpu-30"))]
    let wanted = wanted | wgpu::Features::EXPERIMENTAL_RAY_TRACING_PIPELINES;
    features.intersects(wanted)
}
