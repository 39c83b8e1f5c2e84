//! The compute route: many short ranges in one dispatch of `shaders/scatter.wgsl`.

use std::num::NonZeroU64;

use super::IDLE_FRAMES;
use super::buffers::{BufferKind, CheckedBuffer, Factory, Status};
use crate::span::{WORD, bytes};
use crate::wgpu::{self, BufferUsages as Usages};

pub(super) const WORKGROUP_SIZE: u32 = 64;
/// The size of the parcel: the storage buffer that carries tables of ranges, and uploaded words.
pub(super) const PARCEL_BYTES: u64 = 1 << 20;
/// Bindings start at a multiple of this many words.
pub(super) const BINDING_ALIGNMENT: u32 = 64;

/// A range to copy, in words, as the shader reads it.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Range {
    /// Its offset in the source, or [`Range::ZEROS`].
    pub origin: u32,
    /// Its offset in the destination.
    pub place: u32,
    pub size: u32,
}

impl Range {
    pub const ZEROS: u32 = u32::MAX;
    pub const WORDS: u32 = (size_of::<Self>() as u64 / WORD) as u32;
}

/// The words `start..end` of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub buffer: &'a wgpu::Buffer,
    pub start: u32,
    pub end: u32,
}

#[derive(Default)]
pub(super) struct Scatter {
    /// Compiled on first use.
    pipeline: Option<(wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
    parcel: Option<CheckedBuffer>,
    idle_frames: u64,
}

impl Scatter {
    /// The parcel, once it is confirmed. Until then the caller takes the other routes.
    pub fn parcel(&mut self, factory: &mut Factory) -> Option<wgpu::Buffer> {
        self.idle_frames = 0;
        if self.parcel.is_none() {
            let usage = Usages::STORAGE | Usages::COPY_DST;
            self.parcel =
                factory.create(BufferKind::Staging, "wgpu-heap parcel", PARCEL_BYTES, usage).ok();
        }
        self.parcel.take_if(|parcel| parcel.update() == Status::Failed);
        let parcel = self.parcel.as_ref()?;
        (parcel.status == Status::Confirmed).then(|| parcel.raw.clone())
    }

    /// Records a dispatch over the table, the source and the destination, in that order. The
    /// offsets in the table are relative to the starts of the other two.
    pub fn dispatch(
        &mut self,
        device: &wgpu::Device,
        encoder: &mut wgpu::CommandEncoder,
        lanes: u32,
        windows: [Window; 3],
    ) {
        let (pipeline, layout) = self.pipeline.get_or_insert_with(|| compile(device, lanes));
        let entries = [0, 1, 2].map(|binding| {
            let Window { buffer, start, end } = windows[binding as usize];
            let size = NonZeroU64::new(bytes(end - start));
            let resource = wgpu::BufferBinding { buffer, offset: bytes(start), size };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(resource) }
        });
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries,
        });
        let count = (windows[0].end - windows[0].start) / Range::WORDS;
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups((count * lanes).div_ceil(WORKGROUP_SIZE), 1, 1);
    }

    pub fn end_frame(&mut self) {
        self.idle_frames += 1;
        if self.idle_frames > IDLE_FRAMES {
            self.trim();
        }
    }

    pub fn trim(&mut self) {
        if let Some(parcel) = self.parcel.take() {
            parcel.raw.destroy();
        }
    }

    pub fn bytes(&self) -> u64 {
        self.parcel.as_ref().map_or(0, |_| PARCEL_BYTES)
    }
}

fn compile(device: &wgpu::Device, lanes: u32) -> (wgpu::ComputePipeline, wgpu::BindGroupLayout) {
    let label = Some("wgpu-heap scatter");
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label,
        source: wgpu::ShaderSource::Wgsl(include_str!("../../shaders/scatter.wgsl").into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[("LANES", lanes.into())],
            ..Default::default()
        },
        cache: None,
    });
    let layout = pipeline.get_bind_group_layout(0);
    (pipeline, layout)
}
