//! What the device can do.

use crate::backing::PageLimits;
use crate::span::{Span, WORD, bytes};
use crate::version;
use crate::wgpu::{self, BufferUsages as Usages, DownlevelFlags};
use crate::{Error, Result};

// What the scatter shader needs of a device.
pub(super) const WORKGROUP_SIZE: u32 = 64;
pub(super) const MAX_WORKGROUPS: u32 = u16::MAX as u32;
/// The size of the storage buffer that carries the shader's input.
pub(super) const INPUT_BYTES: u64 = 1 << 20;
/// The shader's bindings start at a multiple of this many words.
pub(super) const BINDING_ALIGNMENT: u32 = 64;

#[derive(Clone, Debug)]
pub(super) struct Capabilities {
    pub limits: wgpu::Limits,
    /// Whether the scatter shader can run.
    pub compute: bool,
    pub flags: DownlevelFlags,
    ray_tracing: bool,
}

impl Capabilities {
    pub fn new(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Self {
        let backend = adapter.get_info().backend;
        let flags = adapter.get_downlevel_capabilities().flags;
        // A device may have been requested with less than its adapter offers.
        let limits = device.limits();
        let compute = flags.contains(DownlevelFlags::COMPUTE_SHADERS)
            // The noop back end accepts shaders and does not run them.
            && backend != wgpu::Backend::Noop
            // On GL, wgpu omits the memory barriers that order a dispatch before copies and draws.
            && backend != wgpu::Backend::Gl
            && limits.max_bind_groups >= 1
            && limits.max_bindings_per_bind_group >= 3
            && limits.max_storage_buffers_per_shader_stage >= 3
            && limits.max_buffers_and_acceleration_structures_per_shader_stage >= 3
            && u64::from(limits.min_storage_buffer_offset_alignment) <= bytes(BINDING_ALIGNMENT)
            && limits.max_compute_workgroup_size_y.min(limits.max_compute_workgroup_size_z) >= 1
            && limits.max_compute_workgroup_size_x >= WORKGROUP_SIZE
            && limits.max_compute_invocations_per_workgroup >= WORKGROUP_SIZE
            && limits.max_compute_workgroups_per_dimension >= MAX_WORKGROUPS
            && limits.max_storage_buffer_binding_size >= INPUT_BYTES
            && limits.max_buffer_size >= INPUT_BYTES;
        Self { compute, flags, ray_tracing: version::has_ray_tracing(device.features()), limits }
    }

    /// Whether buffers of this usage can exchange data only with other index buffers, as in
    /// WebGL2. Any other copy fails there without an error. A copy from staging is the exception,
    /// because wgpu keeps a `MAP_WRITE` buffer on the host there.
    pub fn is_index_only(&self, usage: Usages) -> bool {
        usage.contains(Usages::INDEX)
            && !self.flags.contains(DownlevelFlags::UNRESTRICTED_INDEX_BUFFER)
    }

    pub fn has_storage(&self) -> bool {
        self.limits.max_storage_buffers_per_shader_stage > 0
    }

    /// `usage`, with what the heap's own transfers need.
    pub fn with_transfers(&self, usage: Usages) -> Usages {
        let mut usage = usage | Usages::COPY_SRC | Usages::COPY_DST;
        if self.compute && !self.is_index_only(usage) {
            usage |= Usages::STORAGE;
        }
        usage
    }

    /// Checks a pool's usage, and returns the limits of its pages.
    pub fn page_limits(&self, usage: Usages) -> Result<PageLimits> {
        let copies = Usages::COPY_SRC | Usages::COPY_DST;
        let faults = [
            (usage.is_empty(), "a pool needs at least one usage"),
            (!Usages::all().contains(usage), "the usage has unknown bits"),
            (
                usage.intersects(Usages::MAP_READ | Usages::MAP_WRITE),
                "pages cannot be mapped; use `write` and `read`",
            ),
            (
                self.is_index_only(usage) && !(Usages::INDEX | copies).contains(usage),
                "on this device INDEX combines with no other usage; use two pools",
            ),
            (
                usage.contains(Usages::STORAGE) && !self.has_storage(),
                "this device has no storage buffers",
            ),
            (
                usage.contains(Usages::INDIRECT)
                    && !self.flags.contains(DownlevelFlags::INDIRECT_EXECUTION),
                "this device has no indirect draws",
            ),
            (
                usage.intersects(Usages::BLAS_INPUT | Usages::TLAS_INPUT) && !self.ray_tracing,
                "this device was created without ray tracing",
            ),
        ];
        if let Some(&(_, reason)) = faults.iter().find(|(fault, _)| *fault) {
            return Err(Error::UnsupportedUsage { reason });
        }
        let mut default_alignment = self.bindings(usage).fold(WORD, |all, (one, _)| all.max(one));
        if usage.contains(Usages::QUERY_RESOLVE) {
            default_alignment = default_alignment.max(wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT);
        }
        // A copy to or from a texture starts at a whole texel block, of up to 16 bytes, and so does a
        // transform for a BLAS. A pool that names neither copy usage is not meant for textures.
        if usage.intersects(copies | Usages::BLAS_INPUT) {
            default_alignment = default_alignment.max(16);
        }
        Ok(PageLimits {
            default_alignment,
            max_size: self.limits.max_buffer_size,
            padded: usage.intersects(Usages::VERTEX | Usages::INDEX),
        })
    }

    /// The offset alignment and the size limit of each kind of binding that `usage` allows.
    fn bindings(&self, usage: Usages) -> impl Iterator<Item = (u64, u64)> {
        let limits = &self.limits;
        let uniform =
            (limits.min_uniform_buffer_offset_alignment, limits.max_uniform_buffer_binding_size);
        let storage =
            (limits.min_storage_buffer_offset_alignment, limits.max_storage_buffer_binding_size);
        [(Usages::UNIFORM, uniform), (Usages::STORAGE, storage)]
            .into_iter()
            .filter(move |&(kind, _)| usage.contains(kind))
            .map(|(_, (alignment, limit))| (alignment.into(), limit))
    }

    /// The size with which `size` bytes at `span`, in a pool of this usage, can be bound.
    pub fn binding_size(&self, usage: Usages, span: Span, size: u64) -> Result<u64> {
        let any_size = self.flags.contains(DownlevelFlags::BUFFER_BINDINGS_NOT_16_BYTE_ALIGNED);
        let size = size.next_multiple_of(if any_size { WORD } else { 16 });
        let aligned = |&(alignment, _): &(u64, u64)| bytes(span.offset).is_multiple_of(alignment);
        let limit = self.bindings(usage).filter(aligned).map(|(_, limit)| limit).max();
        match limit.filter(|_| size <= bytes(span.size)) {
            Some(limit) if size <= limit => Ok(size),
            Some(limit) => Err(Error::TooLarge { requested: size, limit }),
            None => Err(Error::UnsupportedUsage {
                reason: "a binding needs a UNIFORM or STORAGE pool, at its default alignment",
            }),
        }
    }
}
