//! Getting a heap to take each of its transfer routes, by the device that it is given.

use test_driver::Counts;
use wgpu_heap::wgpu;

use super::Rig;

/// How a heap gets many short ranges into a page. Uploads on WebGPU also go without staging.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// One command for each range, as on a device without compute.
    Commands,
    /// The scatter shader with one invocation for each range, as on a software adapter.
    Software,
    /// The scatter shader with many invocations for each range, as on a GPU.
    Gpu,
}

impl Rig {
    /// The routes that this platform can reach. With a monitor, that is all of them.
    pub fn routes(&self) -> Vec<Route> {
        match (self.platform.monitor(), self.adapter.get_info().device_type) {
            (Some(_), _) => vec![Route::Commands, Route::Software, Route::Gpu],
            (None, wgpu::DeviceType::Cpu) => vec![Route::Commands, Route::Software],
            (None, _) => vec![Route::Commands, Route::Gpu],
        }
    }

    /// Goes on with a new device, on which a heap takes `route`.
    pub async fn take_route(&mut self, route: Route) {
        self.reopen_on(route, |limits| match route {
            Route::Commands => wgpu::Limits::downlevel_webgl2_defaults(),
            Route::Software | Route::Gpu => limits,
        })
        .await;
    }

    /// Where there is a monitor, has `check` look at the calls since the last check, or since
    /// [`reset_counts`](Self::reset_counts).
    pub fn check_counts(&self, check: impl FnOnce(Counts)) {
        if let Some(monitor) = self.platform.monitor() {
            check(monitor.take_counts());
        }
    }

    pub fn reset_counts(&self) {
        self.check_counts(drop);
    }

    /// Checks that the work since the last check used the scatter shader if `route` has it, and not
    /// otherwise. A heap uses it only for a batch of many ranges.
    pub fn assert_took(&self, route: Route) {
        self.check_counts(|counts| {
            assert_eq!(counts.dispatches > 0, route != Route::Commands, "{route:?}: {counts:?}");
        });
    }
}
