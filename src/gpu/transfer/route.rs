//! Every choice of how bytes travel: where a write waits, when the waiting writes are sent, and
//! whether a region takes a command of its own or joins a dispatch.
//!
//! The thresholds come from the benchmarks; `docs/performance.md` says on which adapters.

use super::region::Region;
use crate::gpu::pages::PageBuffer;
use crate::span::bytes;
use crate::wgpu::{self, Backend, DeviceType};

/// A command costs as much as copying this many bytes on the host.
const COMMAND_BYTES: u64 = 8 << 10;
/// A write to a staging buffer costs as much as copying this many more bytes.
const STAGING_CALL_BYTES: u64 = 1 << 10;
/// Without staging, a write up to this long waits in the arena if it continues the one before it.
/// The writes after it are then likely to do the same, and all of them share one `write_buffer`.
const MAX_CONTINUING_BYTES: u64 = 32 << 10;
/// A write up to this long waits in the arena if its page is unconfirmed. It would otherwise take
/// an error scope of its own, which in a browser costs as much as copying that many bytes.
const MAX_UNCONFIRMED_BYTES: u64 = 256 << 10;
/// A browser sends a batch at this size, to fit the 4 MiB ring through which Chromium stages it.
const BROWSER_BATCH_BYTES: u64 = 3 << 20;
/// A browser also sends a batch once the arena holds more than this, while that is in the cache.
const BROWSER_ARENA_BYTES: u64 = 1 << 20;

/// Where the bytes of a write wait for the flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// On the host, where the write can join a dispatch or merge with its neighbours.
    Arena,
    /// In a mapped buffer, from which one command copies them.
    Staging,
    /// In the queue's own memory, by `write_buffer`.
    Queue,
}

/// What the routes need to know of the writes that are waiting.
pub trait Backlog {
    /// The bytes of all of them.
    fn total_bytes(&self) -> u64;
    /// The bytes in use in the arena.
    fn arena_bytes(&self) -> u64;
    /// By how many bytes the waiting writes outside the arena exceed those sent in this frame.
    fn growth_bytes(&self) -> u64;
    /// Whether `more` bytes would be more than may wait.
    fn exceeds_limit_with(&self, more: u64) -> bool;
}

/// When the scatter shader beats one command for each region.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    /// The longest region that a dispatch takes.
    max_region_bytes: u64,
    /// The fewest such regions for which a dispatch pays.
    min_regions: usize,
    /// How many invocations share a region.
    pub lanes: u32,
}

impl Dispatch {
    #[inline]
    pub fn takes(&self, region: &Region) -> bool {
        bytes(region.size) <= self.max_region_bytes
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Routes {
    /// `None` if the device cannot run the scatter shader.
    dispatch: Option<Dispatch>,
    /// Whether uploads use mapped buffers. On WebGPU, mapping is slower than `write_buffer`.
    pub uses_staging: bool,
    /// The longest write that always waits in the arena.
    max_arena_write_bytes: u64,
    /// The longest write that waits in the arena when it cannot be staged.
    max_unstaged_write_bytes: u64,
    /// A frame's first batch is sent once this many bytes wait outside the arena, and later batches
    /// double. A software driver then copies on one core while the caller writes on another.
    first_batch_bytes: u64,
}

impl Routes {
    pub fn new(adapter: &wgpu::AdapterInfo, compute: bool) -> Self {
        let webgpu = adapter.backend == Backend::BrowserWebGpu;
        // Without compute, only the last of these arguments counts.
        let routes = |max_region_bytes, min_regions, lanes, max_arena_write_bytes| Self {
            dispatch: compute.then_some(Dispatch { max_region_bytes, min_regions, lanes }),
            uses_staging: !webgpu,
            max_arena_write_bytes,
            max_unstaged_write_bytes: 8 << 10,
            first_batch_bytes: u64::MAX,
        };
        match adapter.device_type {
            DeviceType::Cpu if webgpu => {
                Self { max_unstaged_write_bytes: 1 << 10, ..routes(256, 32, 1, 1 << 10) }
            }
            DeviceType::Cpu if !compute && !cfg!(target_family = "wasm") => routes(0, 0, 0, 512),
            _ if !compute => routes(0, 0, 0, 1 << 10),
            DeviceType::Cpu => {
                Self { first_batch_bytes: 512 << 10, ..routes(2 << 10, 96, 1, 2 << 10) }
            }
            _ => routes(16 << 10, 16, 32, 4 << 10),
        }
    }

    /// Whether a write of `size` bytes waits in the arena, whatever else is the case.
    #[inline]
    pub fn is_small(&self, size: u64) -> bool {
        size <= self.max_arena_write_bytes
    }

    /// Where a write of `size` bytes waits. `continues` says that it starts where the last ended.
    pub fn store(
        &self,
        size: u64,
        page: &PageBuffer,
        has_staging: bool,
        continues: bool,
        backlog: &impl Backlog,
    ) -> Store {
        let direct = Self::direct_store(page, has_staging);
        let shares_an_error_scope = !page.is_confirmed()
            && size <= MAX_UNCONFIRMED_BYTES
            && !backlog.exceeds_limit_with(size);
        let shares_a_call = size <= self.max_unstaged_write_bytes
            || (continues && size <= MAX_CONTINUING_BYTES)
            || shares_an_error_scope;
        let waits = self.is_small(size) || (direct == Store::Queue && shares_a_call);
        if waits { Store::Arena } else { direct }
    }

    /// How bytes reach a page from the host. An unconfirmed page must stay out of the heap's
    /// commands, and `write_buffer` harms nothing else if the page turns out to be invalid.
    #[inline]
    pub fn direct_store(page: &PageBuffer, has_staging: bool) -> Store {
        if has_staging && page.is_confirmed() { Store::Staging } else { Store::Queue }
    }

    /// Whether the waiting writes should be sent now.
    #[inline]
    pub fn is_due(&self, backlog: &impl Backlog) -> bool {
        let is_large_for_a_browser = backlog.total_bytes() >= BROWSER_BATCH_BYTES
            || backlog.arena_bytes() > BROWSER_ARENA_BYTES;
        backlog.exceeds_limit_with(0)
            || backlog.growth_bytes() > self.first_batch_bytes
            || (cfg!(target_family = "wasm") && is_large_for_a_browser)
    }

    /// Whether two neighbouring writes, the longer of `size` bytes, are worth joining on the host.
    #[inline]
    pub fn joins(size: u64) -> bool {
        size <= COMMAND_BYTES
    }

    /// Whether to stage the whole arena in one piece, instead of one write at a time. `commands`
    /// counts the writes in it that would each take a command.
    pub fn stages_whole_arena(&self, arena_bytes: u64, commands: impl FnOnce() -> u64) -> bool {
        self.dispatch.is_none() && commands() * STAGING_CALL_BYTES > arena_bytes
    }

    /// The dispatch that takes the short ones among `regions`, if there are enough of them.
    pub fn dispatch(&self, target: &PageBuffer, regions: &[Region]) -> Option<Dispatch> {
        self.dispatch.filter(|dispatch| {
            let mut short = regions.iter().filter(|region| dispatch.takes(region));
            target.is_confirmed()
                && !target.index_only
                && short.nth(dispatch.min_regions - 1).is_some()
        })
    }
}
