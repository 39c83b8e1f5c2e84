//! The weights and the sequences on the GPU. These are the calls to the heap that are worth copying.

use wgpu_heap::{
    Allocation, Cached, Error, Heap, Lookup, OwnedAllocation, Pool, PoolDescriptor, Readback, wgpu,
};

use crate::model::{Model, Row, Token};

pub struct Decoder {
    pub heap: Heap,
    pipeline: wgpu::ComputePipeline,
    weights: Vec<Allocation>,
    weights_group: Cached<wgpu::BindGroup>,
    /// The kernel writes to these, so they cannot share a buffer with the weights that it reads.
    sequences: Pool,
}

/// Dropping it frees its memory, also while commands that use it are still to be submitted.
pub struct Sequence {
    state: OwnedAllocation,
    cache: OwnedAllocation,
    group: Cached<wgpu::BindGroup>,
    /// The number of tokens in the cache.
    pub length: usize,
}

impl Decoder {
    pub fn new(mut heap: Heap, model: &Model) -> Result<Self, Error> {
        let usage = wgpu::BufferUsages::STORAGE;
        let storage = |label| PoolDescriptor { label: Some(label), usage, ..Default::default() };
        let pool = heap.create_pool(&storage("weights"))?;
        let weights = model.weights.iter().map(|rows| heap.allocate_init(pool, rows));
        let weights = weights.collect::<Result<_, _>>()?;
        // The kernel fills each new token before it reads it.
        let sequences =
            heap.create_pool(&PoolDescriptor { zeroed: false, ..storage("sequences") })?;

        let device = heap.device();
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some("decode"),
            layout: None,
            module: &device.create_shader_module(wgpu::include_wgsl!("decode.wgsl")),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        Ok(Self { heap, pipeline, weights, weights_group: Cached::new(), sequences })
    }

    /// Starts a sequence with an empty cache.
    pub fn start(&mut self, prompt: &Row) -> Result<Sequence, Error> {
        let state = self.heap.allocate_init(self.sequences, prompt)?;
        let state = self.heap.own(state)?;
        let cache = self.heap.allocate(self.sequences, 0)?;
        Ok(Sequence { state, cache: self.heap.own(cache)?, group: Cached::new(), length: 0 })
    }

    /// Records one more token of a sequence. If its cache cannot grow, nothing changes.
    pub fn decode(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        sequence: &mut Sequence,
    ) -> Result<(), Error> {
        // If the cache has to move, it is copied after the dispatches that are already recorded.
        let size = (sequence.length + 1) * size_of::<Token>();
        self.heap.resize_in(encoder, *sequence.cache, size as u64)?;
        sequence.length += 1;

        let Self { heap, pipeline, weights, weights_group, .. } = self;
        let bind = |at: &Lookup, index, allocations: &[Allocation]| {
            let mut entries = Vec::new();
            for (binding, &allocation) in (0..).zip(allocations) {
                entries.push(wgpu::BindGroupEntry { binding, resource: at.binding(allocation)? });
            }
            Ok(heap.device().create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline.get_bind_group_layout(index),
                entries: &entries,
            }))
        };
        let Sequence { state, cache, group, .. } = sequence;
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, weights_group.get(heap, |at| bind(at, 0, weights))?, &[]);
        pass.set_bind_group(1, group.get(heap, |at| bind(at, 1, &[**state, **cache]))?, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        Ok(())
    }

    /// Frees a sequence, and reads its cache back as the recorded commands leave it.
    pub fn finish(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        sequence: Sequence,
    ) -> Result<Readback, Error> {
        self.heap.read_in(encoder, *sequence.cache, ..)
    }
}
