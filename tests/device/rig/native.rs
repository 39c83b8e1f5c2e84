//! The native back end that `WGPU_BACKEND` names, or the test driver.

use test_driver::{DeviceType, Driver, Monitor};
use wgpu_heap::wgpu;

use super::Route;

pub struct Platform {
    pub(super) driver: Option<Driver>,
}

impl Platform {
    pub const POLL: wgpu::PollType = wgpu::PollType::wait_indefinitely();

    /// Whatever the process was started on.
    pub fn native() -> Self {
        if Driver::is_selected() { Self::driver() } else { Self { driver: None } }
    }

    pub fn driver() -> Self {
        Self { driver: Some(Driver::for_next_device(DeviceType::DiscreteGpu)) }
    }

    /// The same back end, for another device.
    pub fn renewed(&self, route: Option<Route>) -> Self {
        let is_software = route == Some(Route::Software);
        let device_type = if is_software { DeviceType::Cpu } else { DeviceType::DiscreteGpu };
        Self { driver: self.driver.is_some().then(|| Driver::for_next_device(device_type)) }
    }

    /// The driver has attached itself already.
    pub fn attach(&self, _: &wgpu::Device) {}

    pub fn monitor(&self) -> Option<&Monitor> {
        self.driver.as_ref().map(Driver::monitor)
    }

    /// Lets the device finish its work. Returns whether it can, as wgpu panics on polling a device
    /// that the driver has lost.
    pub fn release_work(&self) -> bool {
        self.driver.iter().for_each(Driver::cancel_plans);
        !self.driver.as_ref().is_some_and(Driver::is_lost)
    }

    pub async fn adapter(&self) -> wgpu::Adapter {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let adapter = wgpu::Instance::new(descriptor).request_adapter(&Default::default()).await;
        adapter.expect("an adapter; without a GPU, `cargo xtask setup` installs a software one")
    }

    /// Natively, every error goes through wgpu.
    pub fn take_error(&self) -> Option<String> {
        None
    }

    pub async fn pause() {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}
