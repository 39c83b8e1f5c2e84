//! What a test tells the driver to do to its device.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::Monitor;

thread_local! {
    /// What the adapters and the next device that this thread asks for belong to.
    pub(super) static NEXT: RefCell<Driver> = RefCell::default();
}

/// What the adapter says that it is, which decides the routes that a heap takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceType {
    /// A graphics card.
    #[default]
    DiscreteGpu,
    /// A software rasteriser, which is the truth.
    Cpu,
}

/// The call that is the first to report a lost device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The next submit, wait or query of progress.
    Now,
    /// The next submit.
    NextSubmit,
    /// The next wait that may block. [`Driver::hold_later_work`] makes sure that one is needed.
    NextWait,
}

/// The driver's side of one device. Clones control the same device.
#[derive(Clone, Debug, Default)]
pub struct Driver {
    pub(super) device_type: DeviceType,
    monitor: Monitor,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub planned_loss: Option<Moment>,
    pub lost: bool,
    pub pipelines_fail: bool,
    /// wgpu signals a timeline semaphore with each submission's index. This is the latest.
    pub submitted: u64,
    /// The latest submission that may be seen to finish, while later ones are held back.
    pub held_after: Option<u64>,
    /// How many more waits with a time limit run out.
    pub timeouts: u32,
}

impl Driver {
    /// The counts of this device's calls, and the faults of its buffers.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// From `moment` on, every submit, wait and query of progress gives `VK_ERROR_DEVICE_LOST`.
    pub fn lose_device(&self, moment: Moment) {
        self.state().planned_loss = Some(moment);
    }

    /// Whether the driver has reported the device as lost.
    pub fn is_lost(&self) -> bool {
        self.state().lost
    }

    /// Sets whether creating a compute pipeline gives `VK_ERROR_OUT_OF_DEVICE_MEMORY`.
    pub fn set_pipelines_fail(&self, fail: bool) {
        self.state().pipelines_fail = fail;
    }

    /// Makes all that is submitted from now on look unfinished, until [`release`](Self::release).
    ///
    /// A wait for such work would never return. It releases the work instead, and is counted in
    /// [`waits_for_held_work`](crate::Counts::waits_for_held_work).
    pub fn hold_later_work(&self) {
        let mut state = self.state();
        state.held_after = Some(state.submitted);
    }

    /// Lets the work that was held back be seen to finish.
    pub fn release(&self) {
        self.state().held_after = None;
    }

    /// Makes the next `count` waits for held work run out at once, if they have a time limit.
    pub fn time_out_waits(&self, count: u32) {
        self.state().timeouts = count;
    }

    /// Releases held work, and withdraws a loss that has yet to be reported.
    pub fn cancel_plans(&self) {
        self.release();
        self.state().planned_loss = None;
    }

    /// The index of the latest submission.
    pub fn last_submitted(&self) -> u64 {
        self.state().submitted
    }

    pub(super) fn new(device_type: DeviceType) -> Self {
        Self { device_type, ..Self::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics with the lock held")
    }
}
