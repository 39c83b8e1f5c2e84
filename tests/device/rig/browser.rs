//! The two back ends of a browser.

use test_driver::Monitor;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{OffscreenCanvas, WebGl2RenderingContext};
use wgpu_heap::wgpu;

use super::{Rig, Route, wrappers};

pub enum Platform {
    WebGpu(Monitor, Route),
    WebGl2(OffscreenCanvas),
}

impl Platform {
    pub const POLL: wgpu::PollType = wgpu::PollType::Poll;

    pub fn webgpu() -> Self {
        Self::WebGpu(Monitor::default(), Route::Software)
    }

    pub fn webgl2() -> Self {
        Self::WebGl2(OffscreenCanvas::new(1, 1).expect("a canvas"))
    }

    /// The same back end, for another device.
    pub fn renewed(&self, route: Option<Route>) -> Self {
        match self {
            Self::WebGpu(..) => Self::WebGpu(Monitor::default(), route.unwrap_or(Route::Software)),
            Self::WebGl2(_) => Self::webgl2(),
        }
    }

    pub async fn adapter(&self) -> wgpu::Adapter {
        let (backend, canvas) = match self {
            Self::WebGpu(_, route) => {
                wrappers::pose(*route != Route::Gpu);
                (wgpu::Backend::BrowserWebGpu, None)
            }
            Self::WebGl2(canvas) => (wgpu::Backend::Gl, Some(canvas.clone())),
        };
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends: backend.into(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let surface = canvas.map(|canvas| {
            let target = wgpu::SurfaceTarget::OffscreenCanvas(canvas);
            instance.create_surface(target).expect("a WebGL2 context")
        });
        let options = wgpu::RequestAdapterOptions {
            compatible_surface: surface.as_ref(),
            ..Default::default()
        };
        let adapter = instance.request_adapter(&options).await.expect("an adapter");
        assert_eq!(adapter.get_info().backend, backend);
        adapter
    }

    pub fn attach(&self, device: &wgpu::Device) {
        if let Self::WebGpu(monitor, route) = self {
            wrappers::attach(device, monitor, *route != Route::Commands);
        }
    }

    /// WebGL2 has none, as it is not told what a buffer is for and reports no lack of memory.
    pub fn monitor(&self) -> Option<&Monitor> {
        match self {
            Self::WebGpu(monitor, _) => Some(monitor),
            Self::WebGl2(_) => None,
        }
    }

    /// Returns whether the device can finish its work, which it always can in a browser.
    pub fn release_work(&self) -> bool {
        true
    }

    fn context(&self) -> Option<WebGl2RenderingContext> {
        let Self::WebGl2(canvas) = self else {
            return None;
        };
        Some(canvas.get_context("webgl2").ok().flatten().expect("wgpu's context").unchecked_into())
    }

    /// An error of WebGL2 itself, which wgpu does not look for.
    pub fn take_error(&self) -> Option<String> {
        match self.context()?.get_error() {
            WebGl2RenderingContext::NO_ERROR => None,
            code => Some(format!("GL error {code:#x}")),
        }
    }

    pub async fn pause() {
        gloo_timers::future::TimeoutFuture::new(0).await;
    }
}

impl Rig {
    /// How often `act` calls a method of the WebGL2 context.
    pub fn count_webgl2_calls(&self, method: &str, act: impl FnOnce()) -> u64 {
        let calls = wrappers::count_calls(&self.platform.context().expect("WebGL2"), method);
        act();
        calls.call0(&JsValue::NULL).unwrap().as_f64().unwrap() as u64
    }
}
