//! Having the GPU write to an allocation.

use wgpu_heap::wgpu::util::DeviceExt;
use wgpu_heap::{Allocation, Cached, Heap, wgpu};

use super::{Rig, Usages, peek};

/// The first word of `message` says where the others go.
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read> message: array<u32>;
    @group(0) @binding(1) var<storage, read_write> allocation: array<u32>;

    @compute @workgroup_size(64)
    fn main(@builtin(global_invocation_id) id: vec3<u32>) {
        if id.x + 1 < arrayLength(&message) {
            allocation[message[0] + id.x] = message[id.x + 1];
        }
    }";

impl Rig {
    /// Records a write of whole words to an allocation in a pool of `usage`: by a shader through
    /// the heap's binding if that is storage, and by a copy otherwise.
    pub fn record_write(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        (heap, usage): (&Heap, Usages),
        allocation: Allocation,
        offset: u64,
        data: &[u8],
    ) {
        let _own = self.unmonitored();
        let contents = &[&(offset as u32 / 4).to_le_bytes(), data].concat();
        let message = self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: Some("message"),
            contents,
            usage: usage | Usages::COPY_SRC,
        });
        if usage.contains(Usages::STORAGE) {
            let pipeline = self.writer.get_or_init(|| self.compute_pipeline(SHADER));
            let binding = Cached::new().get(heap, |at| at.binding(allocation)).unwrap().clone();
            let resources = [message.as_entire_binding(), binding];
            self.record_dispatch(encoder, pipeline, resources, data.len() as u32 / 4);
        } else {
            let at = peek(heap, allocation).unwrap();
            let size = data.len() as u64;
            encoder.copy_buffer_to_buffer(&message, 4, at.buffer, at.offset + offset, size);
        }
    }

    pub fn shader(&self, source: &str) -> wgpu::ShaderModule {
        let source = wgpu::ShaderSource::Wgsl(source.into());
        self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source })
    }

    pub fn compute_pipeline(&self, source: &str) -> wgpu::ComputePipeline {
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &self.shader(source),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        })
    }

    pub fn bind_group<'a>(
        &self,
        layout: &wgpu::BindGroupLayout,
        resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
    ) -> wgpu::BindGroup {
        let entry = |(binding, resource)| wgpu::BindGroupEntry { binding, resource };
        let entries = &(0..).zip(resources).map(entry).collect::<Vec<_>>();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
    }

    /// Records at least `invocations` of a pipeline whose workgroups have 64.
    pub fn record_dispatch<'a>(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        pipeline: &wgpu::ComputePipeline,
        resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
        invocations: u32,
    ) {
        let group = self.bind_group(&pipeline.get_bind_group_layout(0), resources);
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(invocations.div_ceil(64), 1, 1);
    }
}
