//! The native back end that `WGPU_BACKEND` names.

use wgpu_heap::wgpu;

pub struct Platform;

impl Platform {
    pub const POLL: wgpu::PollType = wgpu::PollType::wait_indefinitely();

    pub fn renewed(&self) -> Self {
        Self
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
