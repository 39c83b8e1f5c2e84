//! `--check`: a script for the controls, and a verdict on what the window showed.

use std::sync::{Arc, OnceLock};

use eframe::egui::{self, ColorImage, Rect, Vec2};

use crate::meadow::{self, Meadow};
use crate::settings::Settings;

/// The frame with which each act ends. The last has the 120 frames in which memory has to come back.
const LAST_FRAMES: [usize; 4] = [20, 40, 60, 180];
/// A screenshot is taken in the last frame of each act, with that frame's uploads in it.
const ACTS: [Settings; 4] = [
    Settings { density: 1.0, stream: true, defragment: true },
    Settings { density: 0.4, stream: true, defragment: true },
    Settings { density: 0.1, stream: true, defragment: false },
    Settings { density: 0.1, stream: false, defragment: true },
];

/// The state at the end of an act.
struct Act {
    picture: Arc<OnceLock<ColorImage>>,
    plan: Vec<(Vec2, bool)>,
    reserved_bytes: u64,
    moves: usize,
}

#[derive(Default)]
pub struct Check {
    frames: usize,
    acts: Vec<Act>,
    next_picture: Arc<OnceLock<ColorImage>>,
}

impl Check {
    /// For the end of each frame. Returns the settings of the next one.
    pub fn step(&mut self, context: &egui::Context, area: Rect, meadow: &Meadow) -> Settings {
        self.frames += 1;
        if self.acts.len() == ACTS.len() {
            let developed = self.acts.iter().all(|act| act.picture.get().is_some());
            if developed || self.frames > 5 * LAST_FRAMES[3] {
                context.send_viewport_cmd(egui::ViewportCommand::Close);
            }
        } else if self.frames + 1 == LAST_FRAMES[self.acts.len()] {
            // eframe takes the screenshot of the frame after the one that asks for it.
            let (slot, scale) = (Arc::clone(&self.next_picture), context.pixels_per_point());
            context.request_screenshot(move |window| {
                slot.get_or_init(|| window.region(&area, Some(scale)));
            });
        } else if self.frames == LAST_FRAMES[self.acts.len()] {
            self.acts.push(Act {
                picture: std::mem::take(&mut self.next_picture),
                plan: meadow.plan(),
                reserved_bytes: meadow.heap.statistics().reserved_bytes,
                moves: meadow.moves,
            });
        }
        ACTS[self.acts.len().min(ACTS.len() - 1)]
    }

    /// Panics unless each picture shows its flowers, and defragmentation changed only the memory.
    pub fn verify(&self) {
        let [_, churned, before, after] = &self.acts[..] else { panic!("the window closed early") };
        for act in &self.acts {
            let picture = act.picture.get().expect("a screenshot never arrived");
            let size = egui::vec2(picture.width() as f32, picture.height() as f32);
            for &(center, planted) in &act.plan {
                let Vec2 { x, y } = center * size;
                let drawn = picture[(x as usize, y as usize)] != meadow::GROUND;
                assert_eq!(drawn, planted, "the cell at {center} is wrong");
            }
            let flowers = act.plan.iter().filter(|(_, planted)| *planted).count();
            let (reserved, moves) = (act.reserved_bytes >> 10, act.moves);
            println!("{flowers:>3} flowers in {reserved:>4} KiB, after {moves} moves");
        }
        assert!(churned.moves > 0, "nothing moved while flowers streamed");
        assert!(after.moves > before.moves, "nothing moved in the still meadow");
        assert!(after.reserved_bytes < before.reserved_bytes, "no memory came back");
        assert!(after.picture == before.picture, "defragmentation changed the picture");
        println!("the picture stayed the same");
    }
}
