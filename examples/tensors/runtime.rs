//! Tensors as owned allocations, and kernels that allocate their own output.

use std::collections::HashMap;

use support::headless::Gpu;
use wgpu_heap::{Error, Heap, HeapDescriptor, OwnedAllocation, Pool, PoolDescriptor, Reuse, wgpu};

/// Every activation has `BATCH` rows of `WIDTH` floats.
pub const BATCH: usize = 2;
pub const WIDTH: usize = 512;
const ACTIVATION_SIZE: u64 = size_of::<[[f32; WIDTH]; BATCH]>() as u64;
const WORKGROUP_SIZE: usize = 64;

/// Freed when it is dropped.
pub type Tensor = OwnedAllocation;

pub struct Runtime<'gpu> {
    gpu: &'gpu Gpu,
    pub heap: Heap,
    /// Written once by the CPU, and bound read-only.
    weights: Pool,
    /// Written by the CPU for each request, and bound read-write like any other activation.
    inputs: Pool,
    /// Written only by kernels, and bound read-write.
    intermediates: Pool,
    kernels: HashMap<&'static str, wgpu::ComputePipeline>,
}

impl<'gpu> Runtime<'gpu> {
    pub fn new(gpu: &'gpu Gpu) -> Result<Self, Error> {
        // The model is eight times this large. Its uploads flush themselves on the way.
        let mut heap =
            gpu.heap(&HeapDescriptor { max_pending_upload_bytes: 2 << 20, ..Default::default() });
        let storage = |label| PoolDescriptor {
            label: Some(label),
            usage: wgpu::BufferUsages::STORAGE,
            // Every tensor is overwritten in full before it is read.
            zeroed: false,
            ..Default::default()
        };
        let weights = heap.create_pool(&storage("weights"))?;
        let inputs = heap.create_pool(&storage("inputs"))?;
        let intermediates = heap.create_pool(&PoolDescriptor {
            reuse: Reuse::Immediate,
            // A pool would grow as needed. This cap shows that three tensors do for any depth.
            page_size: Some(3 * ACTIVATION_SIZE),
            max_pages: Some(1),
            ..storage("intermediates")
        })?;
        Ok(Self { gpu, heap, weights, inputs, intermediates, kernels: compile(&gpu.device) })
    }

    pub fn load(&mut self, weights: &[f32]) -> Result<Tensor, Error> {
        let allocation = self.heap.allocate_init(self.weights, weights)?;
        self.heap.own(allocation)
    }

    /// `fill` writes straight into the heap's upload arena.
    pub fn input(&mut self, fill: impl FnOnce(&mut [f32])) -> Result<Tensor, Error> {
        let allocation = self.heap.allocate(self.inputs, ACTIVATION_SIZE)?;
        fill(self.heap.write_in_place(allocation, 0, BATCH * WIDTH)?);
        self.heap.own(allocation)
    }

    /// Records a kernel, and returns its output.
    pub fn run(
        &mut self,
        pass: &mut wgpu::ComputePass,
        kernel: &str,
        operands: &[&Tensor],
    ) -> Result<Tensor, Error> {
        let output = self.heap.allocate(self.intermediates, ACTIVATION_SIZE)?;
        let output = self.heap.own(output)?;
        let mut entries = Vec::new();
        for (binding, &tensor) in (0..).zip([&output].iter().chain(operands)) {
            entries.push(wgpu::BindGroupEntry { binding, resource: self.heap.binding(**tensor)? });
        }
        let pipeline = &self.kernels[kernel];
        let bind_group = self.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some(kernel),
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries,
        });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &bind_group, &[]);
        pass.dispatch_workgroups((BATCH * WIDTH / WORKGROUP_SIZE) as u32, 1, 1);
        Ok(output)
    }

    /// Submits the recorded kernels, and waits for the values of `output`.
    pub fn finish(
        &mut self,
        mut encoder: wgpu::CommandEncoder,
        output: Tensor,
    ) -> Result<Vec<f32>, Error> {
        let readback = self.heap.read_in(&mut encoder, *output, ..)?;
        self.heap.flush();
        self.gpu.queue.submit([encoder.finish()]);
        // There are no frames here, so each submit counts as one.
        self.heap.end_frame();
        Ok(bytemuck::pod_collect_to_vec(&readback.wait()?))
    }
}

fn compile(device: &wgpu::Device) -> HashMap<&'static str, wgpu::ComputePipeline> {
    let module = &device.create_shader_module(wgpu::include_wgsl!("kernels.wgsl"));
    HashMap::from(["linear", "relu", "add"].map(|kernel| {
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(kernel),
            layout: None,
            module,
            entry_point: Some(kernel),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[("WIDTH", WIDTH as f64)],
                ..Default::default()
            },
            cache: None,
        });
        (kernel, pipeline)
    }))
}
