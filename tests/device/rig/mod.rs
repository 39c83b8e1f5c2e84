//! The device that a test runs on, and the ways to it that do not go through the heap.

#[cfg(target_family = "wasm")]
mod browser;
mod drawing;
mod errors;
mod macros;
#[cfg(not(target_family = "wasm"))]
mod native;
mod probing;
mod reading;
mod routes;
#[cfg(target_family = "wasm")]
mod wrappers;
mod writing;

use std::cell::OnceCell;
use std::sync::{Arc, Mutex, mpsc};

#[cfg(target_family = "wasm")]
pub use browser::Platform;
pub use macro_rules_attribute::apply;
pub(crate) use macros::*;
#[cfg(not(target_family = "wasm"))]
pub use native::Platform;
pub use reading::{Region, entry_of, peek, table_slice};
pub use routes::Route;
use test_driver::{Monitor, Pause};
pub use wgpu::BufferUsages as Usages;
use wgpu_heap::{Heap, HeapDescriptor, wgpu};

pub const IN_BROWSER: bool = cfg!(target_family = "wasm");

pub struct Rig {
    pub adapter: wgpu::Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    platform: Platform,
    /// The errors that no scope captured.
    errors: Arc<Mutex<Vec<String>>>,
    writer: OnceCell<wgpu::ComputePipeline>,
    index_reader: OnceCell<wgpu::RenderPipeline>,
    probes: probing::Probes,
    target: OnceCell<wgpu::Texture>,
}

impl Rig {
    /// Opens a device with what `limits` makes of its adapter's limits.
    pub async fn open(
        platform: Platform,
        limits: impl FnOnce(wgpu::Limits) -> wgpu::Limits,
    ) -> Self {
        Self::open_with(platform, wgpu::Features::empty(), limits).await
    }

    async fn open_with(
        platform: Platform,
        features: wgpu::Features,
        limits: impl FnOnce(wgpu::Limits) -> wgpu::Limits,
    ) -> Self {
        let adapter = platform.adapter().await;
        let required_features = features & adapter.features();
        let required_limits = limits(adapter.limits());
        let descriptor =
            wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
        let (device, queue) = adapter.request_device(&descriptor).await.expect("a device");
        platform.attach(&device);
        // wgpu creates buffers and pipelines of its own with the device.
        platform.monitor().map(Monitor::take_counts);
        let errors = Arc::<Mutex<Vec<String>>>::default();
        let sink = Arc::clone(&errors);
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            sink.lock().unwrap().push(error.to_string());
        }));
        let (writer, index_reader, probes, target) = Default::default();
        Self { adapter, device, queue, platform, errors, writer, index_reader, probes, target }
    }

    /// Finishes with this device, and goes on with a new one.
    pub async fn reopen(&mut self, limits: impl FnOnce(wgpu::Limits) -> wgpu::Limits) {
        self.finish().await;
        *self = Self::open(self.platform.renewed(None), limits).await;
    }

    /// Like [`reopen`](Self::reopen), with those of `features` that the adapter has.
    pub async fn reopen_with(&mut self, features: wgpu::Features) {
        self.finish().await;
        *self = Self::open_with(self.platform.renewed(None), features, |limits| limits).await;
    }

    /// Like [`reopen`](Self::reopen), with an adapter that poses as `route` needs, where it can.
    pub async fn reopen_on(
        &mut self,
        route: Route,
        limits: impl FnOnce(wgpu::Limits) -> wgpu::Limits,
    ) {
        self.finish().await;
        *self = Self::open(self.platform.renewed(Some(route)), limits).await;
    }

    /// Fails the test if the device has raised an error, and gives the device up.
    pub async fn finish(&self) {
        if self.platform.release_work() {
            self.idle().await;
        }
        self.assert_no_errors();
        self.device.destroy();
    }

    /// The device's counts and buffer faults, on the test driver or WebGPU. What the rig's own
    /// methods do is not counted, and their buffers never fail.
    #[track_caller]
    pub fn monitor(&self) -> &Monitor {
        self.platform.monitor().expect("only the test driver and WebGPU have a monitor")
    }

    /// The controls that lose the device or hold its work back, in a `driver_test`.
    #[cfg(not(target_family = "wasm"))]
    #[track_caller]
    pub fn driver(&self) -> &test_driver::Driver {
        self.platform.driver.as_ref().expect("this test needs the test driver")
    }

    /// Keeps the test's own use of the device from the monitor, while the result lives.
    #[must_use]
    pub fn unmonitored(&self) -> Option<Pause> {
        self.platform.monitor().map(Monitor::pause)
    }

    #[track_caller]
    pub fn assert_no_errors(&self) {
        let errors = self.take_errors();
        assert!(errors.is_empty(), "uncaptured errors:\n{}", errors.join("\n"));
    }

    pub fn take_errors(&self) -> Vec<String> {
        self.errors.lock().unwrap().drain(..).chain(self.platform.take_error()).collect()
    }

    pub fn is_webgpu(&self) -> bool {
        self.adapter.get_info().backend == wgpu::Backend::BrowserWebGpu
    }

    pub fn is_webgl2(&self) -> bool {
        IN_BROWSER && !self.is_webgpu()
    }

    /// The usage of data for shaders: storage where the device has it, and uniform elsewhere.
    pub fn shader_usage(&self) -> Usages {
        match self.device.limits().max_storage_buffers_per_shader_stage {
            0 => Usages::UNIFORM,
            _ => Usages::STORAGE,
        }
    }

    pub fn heap_with(&self, descriptor: &HeapDescriptor) -> Heap {
        Heap::new(&self.adapter, &self.device, &self.queue, descriptor)
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) {
        let _own = self.unmonitored();
        self.queue.submit([encoder.finish()]);
    }

    /// Waits until the queue is empty.
    pub async fn idle(&self) {
        let _own = self.unmonitored();
        let (sender, receiver) = mpsc::channel();
        self.queue.on_submitted_work_done(move || _ = sender.send(()));
        self.until(|| receiver.try_recv().ok()).await;
    }

    /// Polls the device until `arrived` gives a value.
    pub async fn until<T>(&self, mut arrived: impl FnMut() -> Option<T>) -> T {
        self.spin(|| {
            _ = self.device.poll(Platform::POLL);
            arrived()
        })
        .await
    }

    /// Asks until `arrived` gives a value, and leaves polling to it. Fails rather than hang.
    pub async fn spin<T>(&self, mut arrived: impl FnMut() -> Option<T>) -> T {
        for _ in 0..10_000 {
            if let Some(value) = arrived() {
                return value;
            }
            Platform::pause().await;
        }
        panic!("what the test waits for never arrived");
    }
}
