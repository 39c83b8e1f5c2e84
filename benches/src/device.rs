//! A wgpu device on one back end, and checking what its buffers hold.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use wgpu_heap::wgpu::{self, BufferUsages};
use wgpu_heap::{Allocation, Heap, PoolDescriptor};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    Vulkan,
    Gl,
    Metal,
    Dx12,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Vulkan => "Vulkan",
            Self::Gl => "GL",
            Self::Metal => "Metal",
            Self::Dx12 => "DX12",
        })
    }
}

/// The usage of the peers' buffers, and of the pages of a [`mesh_pool`].
pub const USAGE: BufferUsages =
    BufferUsages::VERTEX.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// The pool of a renderer's meshes. The heap adds the copy usages itself.
pub fn mesh_pool() -> PoolDescriptor<'static> {
    PoolDescriptor { usage: BufferUsages::VERTEX, ..Default::default() }
}

pub struct Gpu {
    pub backend: Backend,
    pub adapter: wgpu::Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

impl Gpu {
    pub fn open(backend: Backend, memory_hints: wgpu::MemoryHints) -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: wgpu::Backends::from_comma_list(&backend.to_string()),
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle_from_env()
        });
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))
            .with_context(|| format!("{backend} has no adapter; --backend chooses others"))?;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features() & wgpu::Features::INDIRECT_FIRST_INSTANCE,
            required_limits: adapter.limits(),
            memory_hints,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
        Ok(Self { backend, adapter, device, queue })
    }

    pub fn heap(&self) -> Heap {
        Heap::new(&self.adapter, &self.device, &self.queue, &Default::default())
    }

    pub fn buffer(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.device.create_buffer(&descriptor)
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Waits until the queue is idle.
    pub fn wait(&self) -> Result<()> {
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }

    /// Submits the queue's writes and `encoder`, if there is one, and waits for them.
    pub fn finish(&self, encoder: Option<wgpu::CommandEncoder>) -> Result<()> {
        self.queue.submit(encoder.map(wgpu::CommandEncoder::finish));
        self.wait()
    }

    /// Fails unless each buffer holds the given bytes at the given offset. It reads with plain
    /// wgpu, so that the heap does not vouch for itself.
    #[expect(clippy::mutable_key_type, reason = "a buffer hashes by identity")]
    pub fn verify<'a>(
        &self,
        expected: impl IntoIterator<Item = (&'a wgpu::Buffer, u64, &'a [u8])>,
    ) -> Result<()> {
        let mut by_buffer: HashMap<_, Vec<_>> = HashMap::new();
        for (buffer, offset, bytes) in expected {
            by_buffer.entry(buffer).or_default().push((offset as usize, bytes));
        }
        ensure!(!by_buffer.is_empty(), "there was nothing to verify");
        for (buffer, ranges) in by_buffer {
            let copy = self.buffer(buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
            let mut encoder = self.encoder();
            encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, buffer.size());
            // A failed mapping shows in `get_mapped_range`.
            encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., drop);
            self.finish(Some(encoder))?;
            let actual = copy.get_mapped_range(..)?;
            for (offset, bytes) in ranges {
                let is_intact = actual[offset..offset + bytes.len()] == *bytes;
                ensure!(is_intact, "{}: wrong bytes at offset {offset}", self.backend);
            }
        }
        Ok(())
    }

    /// Like [`verify`](Self::verify), for allocations of a heap that has been flushed. It uses
    /// `locate`, so `defragment` leaves them in place from then on.
    pub fn verify_heap<'a>(
        &self,
        heap: &'a Heap,
        expected: impl IntoIterator<Item = (Allocation, &'a [u8])>,
    ) -> Result<()> {
        let locate = |(allocation, bytes)| {
            heap.locate(allocation).map(|location| (location.buffer, location.offset, bytes))
        };
        self.verify(expected.into_iter().map(locate).collect::<Result<Vec<_>, _>>()?)
    }
}

/// Bytes to upload, made before any clock starts.
pub struct Contents(Vec<u8>);

impl Contents {
    /// The number of items that all differ.
    const VARIETY: usize = 1 << 20;

    pub fn new(seed: u64, largest: u64) -> Self {
        Self(support::pattern::bytes(seed, 4 * Self::VARIETY + largest as usize))
    }

    /// The bytes of the item with this number.
    #[inline]
    pub fn of(&self, item: usize, size: u64) -> &[u8] {
        // An odd step visits every word, and one of about a cache line reads memory in order.
        &self.0[4 * (item * 17 % Self::VARIETY)..][..size as usize]
    }
}
