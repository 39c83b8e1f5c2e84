//! The native back end that `WGPU_BACKEND` names.

use wgpu_heap::wgpu;

pub struct Platform;

impl Platform {
    pub async fn adapter(&self) -> wgpu::Adapter {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let adapter = wgpu::Instance::new(descriptor).request_adapter(&Default::default()).await;
        adapter.expect("an adapter; without a GPU, `cargo xtask setup` installs a software one")
    }

    /// Natively, every error goes through wgpu.
    pub fn take_error(&self) -> Option<String> {
        None
    }

    pub async fn let_run(device: &wgpu::Device) {
        _ = device.poll(wgpu::PollType::wait_indefinitely());
    }
}
