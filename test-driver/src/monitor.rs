//! Counting the calls that reach one device, and deciding which of its buffers fail.

use std::sync::{Arc, Mutex, MutexGuard};

/// What a buffer is for, as far as its usage tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BufferKind {
    /// A vertex, index, uniform or indirect buffer, which only a pool asks for.
    Page,
    /// Any other source and destination of copies. A page with only `STORAGE` looks like this too.
    Scratch,
    /// A storage buffer that cannot be copied from, like the scatter shader's table of ranges.
    Table,
    /// A source of copies and nothing else. On Vulkan, wgpu makes one for each `write_buffer` as
    /// well, and loses the device if that fails. Those under 1 KiB are therefore left out.
    Staging,
    /// A destination of copies and nothing else.
    Readback,
}

impl BufferKind {
    /// The kind of a buffer, from whether it is bound for drawing, bound as storage, and copied
    /// from and to. It is `None` for the staging buffer of a short `write_buffer`.
    pub fn of(size: u64, drawn: bool, storage: bool, source: bool, target: bool) -> Option<Self> {
        match (drawn, storage, source, target) {
            (true, ..) => Some(Self::Page),
            (_, _, true, true) => Some(Self::Scratch),
            (_, true, ..) => Some(Self::Table),
            (_, _, true, _) => (size >= 1024).then_some(Self::Staging),
            _ => Some(Self::Readback),
        }
    }
}

/// The calls that a device has received, wgpu's own among them.
///
/// Natively, wgpu records an encoder's commands when the encoder is finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Submits, empty ones included.
    pub submits: u64,
    /// The most command buffers that one submit had.
    pub largest_submit: u64,
    /// Copies between buffers. On Vulkan, each `write_buffer` makes one.
    pub copies: u64,
    /// Clears of buffers. On Vulkan, wgpu adds one where a range is read before it is written.
    pub fills: u64,
    /// Compute dispatches.
    pub dispatches: u64,
    /// Calls of `write_buffer`. On Vulkan, those of 1 KiB or more count as staging buffers instead.
    pub queue_writes: u64,
    /// Pipeline barriers, on Vulkan.
    pub barriers: u64,
    /// Attempts to create a compute pipeline.
    pub compute_pipelines: u64,
    /// Attempts to allocate device memory, on Vulkan.
    pub memory_allocations: u64,
    /// Waits that may block, on Vulkan.
    pub waits: u64,
    /// The submission index that the latest of those waits was for.
    pub last_awaited: u64,
    /// Those waits that were for work that the driver held back.
    pub waits_for_held_work: u64,
    /// Buffers that were made to fail.
    pub failed_buffers: u64,
    buffers: [u64; 5],
}

impl Counts {
    /// The attempts to create a buffer of one kind.
    pub fn buffers(&self, kind: BufferKind) -> u64 {
        self.buffers[kind as usize]
    }

    /// Notes a submit of this many command buffers.
    pub fn add_submit(&mut self, command_buffers: u32) {
        self.submits += 1;
        self.largest_submit = self.largest_submit.max(command_buffers.into());
    }

    /// Copies, fills and dispatches together.
    pub fn commands(&self) -> u64 {
        self.copies + self.fills + self.dispatches
    }
}

/// The counts and the buffer faults of one device. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    counts: Counts,
    /// The kind of the one buffer that is to fail, and how many of that kind succeed first.
    planned_failure: Option<(BufferKind, u32)>,
    out_of_memory: bool,
    pauses: u32,
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics with the lock held")
    }

    /// The calls since the device was created, or since [`take_counts`](Self::take_counts).
    pub fn counts(&self) -> Counts {
        self.state().counts
    }

    /// Returns the counts, and starts again from zero.
    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.state().counts)
    }

    /// Lets `spared` more buffers of `kind` be created, and makes the next one fail.
    pub fn fail_buffer(&self, kind: BufferKind, spared: u32) {
        self.state().planned_failure = Some((kind, spared));
    }

    /// The failure that [`fail_buffer`](Self::fail_buffer) asked for, until it has happened.
    pub fn planned_failure(&self) -> Option<(BufferKind, u32)> {
        self.state().planned_failure
    }

    /// Withdraws the failure that has yet to happen, if there is one.
    pub fn cancel_failure(&self) {
        self.state().planned_failure = None;
    }

    /// Sets whether every new buffer and every new block of device memory fails.
    pub fn set_out_of_memory(&self, out_of_memory: bool) {
        self.state().out_of_memory = out_of_memory;
    }

    /// While the guard lives, nothing is counted and no buffer or memory is made to fail. A test
    /// holds one while it uses the device itself.
    #[must_use]
    pub fn pause(&self) -> Pause {
        self.state().pauses += 1;
        Pause(self.clone())
    }

    /// Notes a call. This is for the code that intercepts the device's calls.
    pub fn count(&self, note: impl FnOnce(&mut Counts)) {
        let mut state = self.state();
        if state.pauses == 0 {
            note(&mut state.counts);
        }
    }

    /// Notes an attempt to create a buffer, and returns whether it may succeed. This too is for
    /// the code that intercepts the device's calls.
    pub fn admit_buffer(&self, kind: Option<BufferKind>) -> bool {
        let state = &mut *self.state();
        if state.pauses > 0 {
            return true;
        }
        let mut fails = state.out_of_memory;
        if let Some(kind) = kind {
            state.counts.buffers[kind as usize] += 1;
            if let Some((_, spared)) = state.planned_failure.take_if(|plan| plan.0 == kind) {
                state.planned_failure = spared.checked_sub(1).map(|spared| (kind, spared));
                fails |= spared == 0;
            }
        } else {
            state.counts.queue_writes += 1;
        }
        state.counts.failed_buffers += u64::from(fails);
        !fails
    }

    /// Like [`admit_buffer`](Self::admit_buffer), for a block of device memory.
    pub fn admit_memory(&self) -> bool {
        self.count(|counts| counts.memory_allocations += 1);
        let state = self.state();
        state.pauses > 0 || !state.out_of_memory
    }
}

/// See [`Monitor::pause`].
#[derive(Debug)]
pub struct Pause(Monitor);

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.state().pauses -= 1;
    }
}
