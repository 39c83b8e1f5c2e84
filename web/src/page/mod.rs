//! The demo's page: the scene, with the memory map, chart and controls beside it.

mod chart;
mod controls;
pub mod dom;
mod inspector;
mod map_view;
mod trails;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use chart::Chart;
use controls::Controls;
use inspector::Inspector;
use map_view::MapView;
use trails::Trails;
use web_sys::{Event, HtmlCanvasElement};
use wgpu_heap::{Move, wgpu};

use crate::map::Map;
use crate::scene::{LONGEST_FRAME_SECONDS, Scene, Screen};

/// The most pixels that the scene is drawn at on a software adapter, and on a GPU.
const SOFTWARE_PIXELS: f64 = 800e3;
const HARDWARE_PIXELS: f64 = 5e6;

/// Runs a page's program, and shows the error that ends it.
pub fn launch(program: impl Future<Output = Result<()>> + 'static) {
    std::panic::set_hook(Box::new(|panic| {
        console_error_panic_hook::hook(panic);
        dom::announce("failure", &panic.to_string());
    }));
    console_log::init_with_level(log::Level::Warn).expect("there is no other logger");
    wasm_bindgen_futures::spawn_local(async {
        if let Err(error) = program.await {
            log::error!("{error:#}");
            dom::announce("failure", &format!("{error:#}"));
        }
    });
}

/// Opens the canvas `#scene` with WebGPU, or else with WebGL2, which `?backend=webgl2` forces.
pub async fn open_screen() -> Result<Screen> {
    let forced = dom::parameter("backend").is_some_and(|name| name.eq_ignore_ascii_case("webgl2"));
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    if forced {
        descriptor.backends = wgpu::Backends::GL;
    }
    let instance = wgpu::util::new_instance_with_webgpu_detection(descriptor).await;
    let surface = instance
        .create_surface(wgpu::SurfaceTarget::Canvas(dom::element("scene")))
        .context("This browser offers neither WebGPU nor WebGL2")?;
    let antialias = dom::parameter("antialias").map(|value| value != "off");
    let screen = Screen::open(&instance, surface, antialias).await?;
    screen.device.set_device_lost_callback(|_, message| {
        dom::announce("failure", &format!("The GPU device was lost; reload the page. {message}"));
    });
    let backend = match (screen.adapter.get_info().backend, forced) {
        (wgpu::Backend::BrowserWebGpu, _) => "WebGPU",
        (_, true) => "WebGL2, as the address asks",
        (_, false) => "WebGL2, since this browser has no WebGPU",
    };
    dom::set_text("backend", backend);
    Ok(screen)
}

pub async fn run() -> Result<()> {
    // Snapshots can be inspected even if there turns out to be no device.
    let inspector = Inspector::install();
    let screen = open_screen().await?;
    let most_pixels = if screen.is_software() { SOFTWARE_PIXELS } else { HARDWARE_PIXELS };
    let scene = Rc::new(RefCell::new(Scene::new(screen)?));
    let controls = Controls::install(&scene);
    let mut panel = Panel::new(&scene.borrow());
    let saved = Rc::clone(&scene);
    dom::listen(&dom::html("save"), "click", move |_: Event| {
        inspector::save(&saved.borrow().heap().snapshot());
    });
    let mut last_frame = dom::seconds();
    loop {
        dom::next_frame().await;
        let scene = &mut *scene.borrow_mut();
        if inspector.is_open() || !scene.is_ready() {
            continue;
        }
        let earlier = std::mem::replace(&mut last_frame, dom::seconds());
        let seconds = ((last_frame - earlier) as f32).min(LONGEST_FRAME_SECONDS);
        let settings = controls.read(scene)?;
        let moves = scene.frame(&settings, seconds, scene_size(most_pixels))?;
        panel.show(scene, &moves, seconds, settings.defragment)?;
    }
}

fn scene_size(most_pixels: f64) -> (u32, u32) {
    let canvas: HtmlCanvasElement = dom::element("scene");
    let (width, height) = (f64::from(canvas.client_width()), f64::from(canvas.client_height()));
    let scale = dom::window().device_pixel_ratio().min((most_pixels / (width * height)).sqrt());
    ((width * scale) as u32, (height * scale) as u32)
}

/// All that shows the live heap.
struct Panel {
    map: Rc<RefCell<MapView>>,
    trails: Trails,
    chart: Chart,
    frames: u64,
    bytes_moved: u64,
}

impl Panel {
    fn new(scene: &Scene) -> Self {
        let map = MapView::install("live", 11.0);
        map.borrow_mut().map = Some(Map::new(scene.heap().snapshot()));
        Self { map, trails: Trails::default(), chart: Chart::default(), frames: 0, bytes_moved: 0 }
    }

    fn show(
        &mut self,
        scene: &Scene,
        moves: &[Move],
        seconds: f32,
        switched_on: bool,
    ) -> Result<()> {
        let view = &mut *self.map.borrow_mut();
        if let Some(map) = &mut view.map {
            map.update(scene.heap().snapshot());
            self.trails.advance(seconds, moves, map, &scene.pools());
        }
        view.arrange(0);
        view.draw()?;
        self.trails.draw(view);

        let statistics = scene.heap().statistics();
        self.chart.advance(seconds, &statistics, switched_on || scene.is_compacting());
        self.frames += 1;
        self.bytes_moved += moves.iter().map(|moved| moved.size).sum::<u64>();
        let figures = [
            ("live-bytes", statistics.live_bytes),
            ("reserved-bytes", statistics.reserved_bytes),
            ("moved-bytes", self.bytes_moved),
        ];
        for (id, bytes) in figures {
            dom::set_text(id, &ByteSize(bytes).to_string());
            dom::set_attribute(id, "value", bytes);
        }
        let used = 100 * statistics.live_bytes / statistics.reserved_bytes.max(1);
        dom::set_text("used", &format!("{used}%"));
        dom::set_attribute("scene", "data-frames", self.frames);
        dom::set_attribute("scene", "data-defragmenting", scene.heap().is_defragmenting());
        Ok(())
    }
}
