//! A meadow whose flowers stream in and out of a heap, in a program where eframe owns the submit.
//!
//! This file shows where the calls of the frame protocol go. `docs/engines.md` says why.

mod check;
mod meadow;
mod settings;

use std::error::Error;
use std::sync::Arc;

use check::Check;
use clap::Parser;
use eframe::egui::{self, mutex::Mutex};
use eframe::egui_wgpu::{self, CallbackResources, CallbackTrait};
use meadow::Meadow;
use settings::Settings;
use wgpu_heap::wgpu;

#[derive(Parser)]
struct Arguments {
    /// Play a fixed script, verify the window's pixels, and exit.
    #[arg(long)]
    check: bool,
}

struct App<'a> {
    /// Only eframe's hooks take this lock. A callback that is given to wgpu must not, because wgpu
    /// can run it inside a call of the heap, while the lock is held.
    meadow: Arc<Mutex<Meadow>>,
    settings: Settings,
    check: Option<&'a mut Check>,
}

impl eframe::App for App<'_> {
    fn logic(&mut self, context: &egui::Context, _: &mut eframe::Frame) {
        let meadow = &mut *self.meadow.lock();
        // eframe has submitted the last frame, and has recorded nothing of this one.
        if self.settings.defragment {
            let report = meadow.heap.defragment(&Default::default()).expect("no process runs");
            meadow.moves += report.moves.len();
        } else {
            meadow.heap.end_frame();
        }
        if self.settings.stream {
            meadow.stream(self.settings.density).expect("the device has room for the meadow");
        }
        context.request_repaint();
    }

    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        egui::Panel::top("controls").show(ui, |ui| {
            ui.horizontal(|ui| {
                ui.add(egui::Slider::new(&mut self.settings.density, 0.0..=1.0).text("density"));
                ui.checkbox(&mut self.settings.stream, "stream");
                ui.checkbox(&mut self.settings.defragment, "defragment");
                let meadow = self.meadow.lock();
                let statistics = meadow.heap.statistics();
                let (live, reserved) = (statistics.live_bytes, statistics.reserved_bytes);
                let moves = meadow.moves;
                ui.label(format!("{} KiB in {} KiB, {moves} moves", live >> 10, reserved >> 10));
            });
        });
        let area = ui.available_rect_before_wrap();
        let painter = MeadowPainter(Arc::clone(&self.meadow));
        ui.painter().add(egui_wgpu::Callback::new_paint_callback(area, painter));

        if let Some(check) = &mut self.check {
            self.settings = check.step(ui.ctx(), area, &self.meadow.lock());
        }
    }

    fn clear_color(&self, _: &egui::Visuals) -> [f32; 4] {
        meadow::GROUND.to_normalized_gamma_f32()
    }
}

struct MeadowPainter(Arc<Mutex<Meadow>>);

impl CallbackTrait for MeadowPainter {
    fn finish_prepare(
        &self,
        _: &wgpu::Device,
        _: &wgpu::Queue,
        _: &mut wgpu::CommandEncoder,
        _: &mut CallbackResources,
    ) -> Vec<wgpu::CommandBuffer> {
        // This comes after `logic`, `ui` and every `prepare`, and before eframe's submit.
        self.0.lock().heap.flush();
        Vec::new()
    }

    fn paint(
        &self,
        _: egui::PaintCallbackInfo,
        pass: &mut wgpu::RenderPass<'static>,
        _: &CallbackResources,
    ) {
        self.0.lock().draw(pass).expect("the flowers are in this heap");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut check = Arguments::parse().check.then(Check::default);
    let viewport = egui::ViewportBuilder::default().with_inner_size([720.0, 504.0]);
    eframe::run_native(
        "wgpu-heap",
        eframe::NativeOptions { viewport, ..Default::default() },
        Box::new(|creation| {
            let gpu = creation.wgpu_render_state.as_ref().ok_or("eframe is not using wgpu")?;
            if check.is_some() {
                // egui's screenshot thread is never joined. If it held the last handle, it would
                // tear the device down while the process exits, which can crash GL.
                std::mem::forget(gpu.device.clone());
            }
            Ok(Box::new(App {
                meadow: Arc::new(Mutex::new(Meadow::new(gpu)?)),
                settings: Settings { density: 0.8, stream: true, defragment: true },
                check: check.as_mut(),
            }))
        }),
    )?;
    if let Some(check) = check {
        check.verify();
    }
    Ok(())
}
