//! Each move as a spark that flies across the live map, from the old place to the new.

use std::f64::consts::TAU;

use wgpu_heap::{Move, PageId, Pool};

use super::map_view::MapView;
use crate::map::{Address, Map};

/// A move takes one frame. Its trail lasts long enough to be seen.
const SECONDS_SHOWN: f32 = 1.2;

struct Trail {
    from: Address,
    to: Address,
    size: u64,
    age: f32,
}

#[derive(Default)]
pub struct Trails(Vec<Trail>);

impl Trails {
    /// `map` already shows the moves, and `pools` are in its order.
    pub fn advance(&mut self, seconds: f32, moves: &[Move], map: &Map, pools: &[Pool]) {
        self.0.retain_mut(|trail| {
            trail.age += seconds;
            trail.age < SECONDS_SHOWN
        });
        let address = |page: PageId, offset| {
            map.address(pools.iter().position(|&pool| pool == page.pool())?, page.number(), offset)
        };
        self.0.extend(moves.iter().filter_map(|moved| {
            let from = address(moved.old_page, moved.old_offset)?;
            let to = address(moved.new_page, moved.new_offset)?;
            Some(Trail { from, to, size: moved.size, age: 0.0 })
        }));
    }

    pub fn draw(&self, view: &MapView) {
        let (context, scale) = (&view.context, view.scale);
        // Many curves would hide the map.
        let faintness = (20.0 / self.0.len() as f64).min(0.5);
        context.save();
        context.set_fill_style_str("#fff3c9");
        context.set_stroke_style_str("#ffd978");
        context.set_line_width(scale);
        for trail in &self.0 {
            let first = |address| view.rectangles(address, trail.size).next();
            let Some((from, to)) = first(trail.from).zip(first(trail.to)) else { continue };
            let centre = |[x, y, width, height]: [f64; 4]| (x + width / 2.0, y + height / 2.0);
            let (start, end) = (centre(from), centre(to));
            let bend = (
                (start.0 + end.0) / 2.0 + 0.2 * (end.1 - start.1),
                (start.1 + end.1) / 2.0 - 0.12 * (end.0 - start.0).abs(),
            );
            let left = f64::from(1.0 - trail.age / SECONDS_SHOWN);
            context.set_global_alpha(left);
            context.fill_rect(to[0], to[1], to[2].max(scale), to[3]);
            // The spark starts fast and settles. `ahead` is the share of the curve still to go.
            let ahead = left * left;
            let along = |start: f64, bend: f64, end: f64| {
                ahead * ahead * start + (1.0 - ahead) * (2.0 * ahead * bend + (1.0 - ahead) * end)
            };
            context.begin_path();
            let spark = (along(start.0, bend.0, end.0), along(start.1, bend.1, end.1));
            _ = context.arc(spark.0, spark.1, 1.6 * scale, 0.0, TAU);
            context.fill();
            context.set_global_alpha(faintness * left);
            context.begin_path();
            context.move_to(start.0, start.1);
            context.quadratic_curve_to(bend.0, bend.1, end.0, end.1);
            context.stroke();
        }
        context.restore();
    }
}
