//! A device with no window.

use wgpu_heap::{Heap, HeapDescriptor, wgpu};

pub struct Gpu {
    pub adapter: wgpu::Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

impl Gpu {
    /// Opens the default adapter with its own limits. `WGPU_BACKEND` chooses the back end.
    pub async fn open() -> Result<Self, Box<dyn std::error::Error>> {
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = instance.request_adapter(&Default::default()).await.map_err(|error| {
            format!("{error}; without a GPU, `cargo xtask setup` installs a software adapter")
        })?;
        let descriptor = wgpu::DeviceDescriptor {
            // With this, a `DrawList` whose meshes have data makes indirect draws.
            required_features: adapter.features() & wgpu::Features::INDIRECT_FIRST_INSTANCE,
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let (device, queue) = adapter.request_device(&descriptor).await?;
        Ok(Self { adapter, device, queue })
    }

    pub fn heap(&self, descriptor: &HeapDescriptor) -> Heap {
        Heap::new(&self.adapter, &self.device, &self.queue, descriptor)
    }
}
