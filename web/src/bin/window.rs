//! The demo's scene in a native window, with the heap's figures in the title.
//!
//! D switches defragmentation, which ends the tour. Space holds the camera, and Escape quits.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use bytesize::ByteSize;
use web::scene::{Scene, Screen, Settings};
use wgpu_heap::wgpu;
use winit::application::ApplicationHandler;
use winit::event::{KeyEvent, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::keyboard::{KeyCode, PhysicalKey};
use winit::window::{Window, WindowId};

struct Viewer {
    window: Arc<Window>,
    scene: Scene,
    settings: Settings,
    touring: bool,
    last_frame: Instant,
}

impl Viewer {
    fn open(event_loop: &ActiveEventLoop) -> Result<Self> {
        let window = Arc::new(event_loop.create_window(Window::default_attributes())?);
        let display = Box::new(event_loop.owned_display_handle());
        let instance = wgpu::Instance::new(
            wgpu::InstanceDescriptor::new_with_display_handle_from_env(display),
        );
        let surface = instance.create_surface(Arc::clone(&window))?;
        let scene = Scene::new(pollster::block_on(Screen::open(&instance, surface, None))?)?;
        let settings = Settings::default();
        Ok(Self { window, scene, settings, touring: true, last_frame: Instant::now() })
    }

    fn redraw(&mut self) -> Result<()> {
        let elapsed = std::mem::replace(&mut self.last_frame, Instant::now()).elapsed();
        if self.touring {
            self.settings.defragment = self.scene.tour_stage().defragments();
        }
        self.scene.frame(&self.settings, elapsed.as_secs_f32(), self.window.inner_size().into())?;
        let statistics = self.scene.heap().statistics();
        self.window.set_title(&format!(
            "wgpu-heap: {} live, {} reserved, defragmentation {} (D)",
            ByteSize(statistics.live_bytes),
            ByteSize(statistics.reserved_bytes),
            if self.settings.defragment { "on" } else { "off" },
        ));
        self.window.request_redraw();
        Ok(())
    }

    fn handle(&mut self, event_loop: &ActiveEventLoop, event: WindowEvent) -> Result<()> {
        match event {
            WindowEvent::RedrawRequested => self.redraw()?,
            WindowEvent::CloseRequested => event_loop.exit(),
            WindowEvent::KeyboardInput {
                event: KeyEvent { physical_key: PhysicalKey::Code(key), state, repeat: false, .. },
                ..
            } if state.is_pressed() => match key {
                KeyCode::KeyD => {
                    self.touring = false;
                    self.settings.defragment ^= true;
                }
                KeyCode::Space => self.settings.flying ^= true,
                KeyCode::Escape => event_loop.exit(),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }
}

/// The viewer once there is a window, or the error that ended it.
struct Application(Result<Option<Viewer>>);

impl ApplicationHandler for Application {
    fn resumed(&mut self, event_loop: &ActiveEventLoop) {
        self.0 = Viewer::open(event_loop).map(Some);
    }

    fn window_event(&mut self, event_loop: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        if let Ok(Some(viewer)) = &mut self.0
            && let Err(error) = viewer.handle(event_loop, event)
        {
            self.0 = Err(error);
        }
    }

    fn about_to_wait(&mut self, event_loop: &ActiveEventLoop) {
        if self.0.is_err() {
            event_loop.exit();
        }
    }

    /// The surface has to go while its display is still connected.
    fn exiting(&mut self, _: &ActiveEventLoop) {
        if let Ok(viewer) = &mut self.0 {
            *viewer = None;
        }
    }
}

fn main() -> Result<()> {
    let mut application = Application(Ok(None));
    EventLoop::new()?.run_app(&mut application)?;
    application.0.map(drop)
}
