//! All that differs between the supported majors of wgpu.

#[cfg(feature = "wgpu-30")]
pub use wgpu_30 as wgpu;
#[cfg(not(feature = "wgpu-30"))]
pub use wgpu_31 as wgpu;

/// Submits commands, and returns the index of the submission unless it was rejected.
pub(crate) fn submit(
    queue: &wgpu::Queue,
    commands: Option<wgpu::CommandBuffer>,
) -> Option<wgpu::SubmissionIndex> {
    let index = queue.submit(commands);
    #[cfg(feature = "wgpu-30")]
    let index = Some(index);
    index
}

/// Whether a device can build acceleration structures from its buffers.
pub(crate) fn has_ray_tracing(features: wgpu::Features) -> bool {
    let wanted = wgpu::Features::EXPERIMENTAL_RAY_QUERY;
    #[cfg(not(feature = "wgpu-30"))]
    let wanted = wanted | wgpu::Features::EXPERIMENTAL_RAY_TRACING_PIPELINES;
    features.intersects(wanted)
}
