//! What the device can do, and which transfer route suits it.

use super::scatter::{BINDING_ALIGNMENT, PARCEL_BYTES, WORKGROUP_SIZE};
use crate::backing::PageLimits;
use crate::span::{Span, WORD, bytes};
use crate::version;
use crate::wgpu::{self, BufferUsages as Usages, DownlevelFlags};
use crate::{Error, Result};

/// When a compute dispatch beats one command for each range, and how long writes should wait.
/// Lengths are in words.
#[derive(Clone, Copy, Debug)]
pub(super) struct Routes {
    /// The longest range that a dispatch should take.
    pub max_scattered: u32,
    /// The fewest ranges for which a dispatch pays.
    pub min_ranges: usize,
    /// How many invocations share a range.
    pub lanes: u32,
    /// The longest write that waits in the arena, and the longest that does for want of staging.
    pub max_small_write: u32,
    pub max_unstaged: u32,
    /// The bytes of larger writes after which a frame's first batch is sent, for a driver that can
    /// then copy on one core while the caller records on another. Later batches double.
    pub head_start: u64,
    /// The bytes at which any batch is sent, and those in the arena after which it is. In a
    /// browser, a batch should fit the 4 MiB ring through which Chromium stages writes, and the
    /// arena should still be in the cache when it is copied.
    pub max_batch: u64,
    pub max_arena: u64,
}

impl Routes {
    fn of(adapter: &wgpu::AdapterInfo, compute: bool) -> Self {
        let words = |bytes: u32| bytes / WORD as u32;
        let in_browser = |bytes| if cfg!(target_family = "wasm") { bytes } else { u64::MAX };
        let routes = |max_scattered, min_ranges, lanes, max_small_write| Self {
            max_scattered: words(max_scattered),
            min_ranges,
            lanes,
            max_small_write: words(max_small_write),
            max_unstaged: words(8 << 10),
            head_start: u64::MAX,
            max_batch: in_browser(3 << 20),
            max_arena: in_browser(1 << 20),
        };
        match (adapter.device_type, adapter.backend) {
            (wgpu::DeviceType::Cpu, wgpu::Backend::BrowserWebGpu) => {
                Self { max_unstaged: words(1024), ..routes(256, 32, 1, 1024) }
            }
            _ if !compute => routes(256, 1, 1, 1024),
            (wgpu::DeviceType::Cpu, wgpu::Backend::Gl) => routes(512, 256, 1, 512),
            (wgpu::DeviceType::Cpu, _) => {
                Self { head_start: 512 << 10, ..routes(2048, 96, 1, 2048) }
            }
            _ => routes(16 << 10, 16, 32, 4096),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Capabilities {
    pub limits: wgpu::Limits,
    pub routes: Routes,
    /// Whether the scatter shader can run.
    pub compute: bool,
    /// In WebGPU, callbacks come from the event loop, and mapping is slower than `write_buffer`.
    pub webgpu: bool,
    flags: DownlevelFlags,
    ray_tracing: bool,
}

impl Capabilities {
    pub fn new(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Self {
        let info = adapter.get_info();
        let flags = adapter.get_downlevel_capabilities().flags;
        // A device may have been requested with less than its adapter offers.
        let limits = device.limits();
        let compute = flags.contains(DownlevelFlags::COMPUTE_SHADERS)
            // The noop back end accepts shaders and does not run them.
            && info.backend != wgpu::Backend::Noop
            && limits.max_bind_groups >= 1
            && limits.max_bindings_per_bind_group >= 3
            && limits.max_storage_buffers_per_shader_stage >= 3
            && limits.max_buffers_and_acceleration_structures_per_shader_stage >= 3
            && u64::from(limits.min_storage_buffer_offset_alignment) <= bytes(BINDING_ALIGNMENT)
            && limits.max_compute_workgroup_size_y.min(limits.max_compute_workgroup_size_z) >= 1
            && limits.max_compute_workgroup_size_x >= WORKGROUP_SIZE
            && limits.max_compute_invocations_per_workgroup >= WORKGROUP_SIZE
            && limits.max_compute_workgroups_per_dimension >= u16::MAX.into()
            && limits.max_storage_buffer_binding_size >= PARCEL_BYTES
            && limits.max_buffer_size >= PARCEL_BYTES;
        Self {
            routes: Routes::of(&info, compute),
            compute,
            webgpu: info.backend == wgpu::Backend::BrowserWebGpu,
            flags,
            ray_tracing: version::has_ray_tracing(device.features()),
            limits,
        }
    }

    /// Whether buffers of this usage can exchange data only with other index buffers, as in
    /// WebGL2. Any other copy fails there without an error, but for one from staging: wgpu keeps a
    /// `MAP_WRITE` buffer on the host there, and its own `write_buffer` is that same copy.
    pub fn is_index_only(&self, usage: Usages) -> bool {
        usage.contains(Usages::INDEX)
            && !self.flags.contains(DownlevelFlags::UNRESTRICTED_INDEX_BUFFER)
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
                usage.contains(Usages::STORAGE)
                    && self.limits.max_storage_buffers_per_shader_stage == 0,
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
