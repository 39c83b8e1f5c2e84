//! Fault injection and counters for this repository's tests. Not part of the stable API.
#![allow(missing_docs)]

pub use super::buffers::BufferKind;
use super::signal::Signal;
use crate::{Heap, wgpu};

/// A way to get ranges into a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// One copy or clear command for each range.
    Commands,
    /// The scatter shader for all ranges up to 64 KiB, with this many invocations for each: 1 as on
    /// software adapters, or 32 as on GPUs.
    Compute { lanes: u32 },
    /// `write_buffer` for uploads, as on WebGPU, and commands for the rest.
    Queue,
}

/// What the heap has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The attempts to create a buffer, indexed by `BufferKind as usize`.
    pub created: [u64; 4],
    /// The copies, clears and dispatches recorded.
    pub commands: u64,
    /// The calls of `write_buffer`, and the pieces that were written to staging.
    pub queued: u64,
    pub staged: u64,
}

/// Makes the creation of buffers go wrong.
#[derive(Debug, Default)]
pub struct Faults {
    /// Which creation to fail: its kind, and how many of that kind succeed first. It fails in wgpu
    /// itself, once.
    pub fail: Option<(BufferKind, u32)>,
    /// Whether verdicts arrive late, as on WebGPU: only when the next fence completes. Browsers
    /// ignore it.
    pub late: bool,
    pub counters: Counters,
    /// Each verdict as it really arrives, and as the heap sees it.
    held: Vec<(Signal<bool>, Signal<bool>)>,
}

impl Faults {
    pub(super) fn sabotage(
        &mut self,
        kind: BufferKind,
        usage: wgpu::BufferUsages,
    ) -> wgpu::BufferUsages {
        self.counters.created[kind as usize] += 1;
        match self.fail {
            Some((failing, spared)) if failing == kind => {
                self.fail = spared.checked_sub(1).map(|spared| (kind, spared));
                if spared == 0 { wgpu::BufferUsages::empty() } else { usage }
            }
            _ => usage,
        }
    }

    pub(super) fn delay(&mut self, seen: Signal<bool>) -> Signal<bool> {
        if !self.late || cfg!(target_family = "wasm") {
            return seen;
        }
        let real = Signal::new();
        self.held.push((real.clone(), seen));
        real
    }

    pub(super) fn release_verdicts(&mut self, queue: &wgpu::Queue) {
        for (real, seen) in self.held.drain(..) {
            queue.on_submitted_work_done(move || seen.set(real.get() == Some(true)));
        }
    }
}

#[doc(hidden)]
impl Heap {
    pub fn faults(&mut self) -> &mut Faults {
        &mut self.core.backing_mut().transfer.factory.faults
    }

    /// Takes one route wherever the device allows it. Only for a heap that has done no transfers.
    pub fn force_route(&mut self, route: Route) {
        let transfer = &mut self.core.backing_mut().transfer;
        let routes = &mut transfer.capabilities.routes;
        routes.max_scattered = 0;
        match route {
            Route::Commands => {}
            Route::Compute { lanes } => {
                (routes.max_scattered, routes.max_small_write) = (16 << 10, 16 << 10);
                (routes.min_ranges, routes.lanes) = (1, lanes);
            }
            Route::Queue => transfer.staging = super::staging::Staging::new(0, 0),
        }
    }
}
