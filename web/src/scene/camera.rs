//! Where the flight is, and what it sees.

use std::f32::consts::FRAC_1_SQRT_2;

use super::terrain::{PERIOD, valley};

/// In chunks a second.
const SPEED: f32 = 3.4;
/// The flight starts over here, before `f32` positions get coarse.
const COURSE: f32 = 100.0 * PERIOD;
const ALTITUDE: f32 = 2.7;
const PITCH: f32 = -0.32;
/// The tangent of half the field of view, along the longer side of the picture.
const SPREAD: f32 = 0.68;

#[derive(Default)]
pub struct Camera {
    pub travelled: f32,
    pub view_distance: f32,
}

/// The shader's `View`.
pub type Uniforms = [[f32; 4]; 4];

impl Camera {
    pub fn fly(&mut self, seconds: f32) {
        self.travelled = (self.travelled + SPEED * seconds) % COURSE;
    }

    /// The centre of a chunk, as seen from the camera: to the right, and ahead.
    fn towards(&self, (row, column): (i32, i32)) -> (f32, f32) {
        (column as f32 + 0.5 - valley(self.travelled), row as f32 + 0.5 - self.travelled)
    }

    /// Whether a chunk should be loaded.
    pub fn is_near(&self, chunk: (i32, i32)) -> bool {
        let (right, ahead) = self.towards(chunk);
        ahead > 0.0 && right.hypot(ahead) < self.view_distance + FRAC_1_SQRT_2
    }

    /// Whether a chunk may be in the picture.
    pub fn sees(&self, chunk: (i32, i32)) -> bool {
        let (right, ahead) = self.towards(chunk);
        self.is_near(chunk) && right.abs() < SPREAD * ahead + 1.5
    }

    pub fn uniforms(&self, (width, height): (u32, u32)) -> Uniforms {
        let longer = width.max(height) as f32;
        let (sine, cosine) = PITCH.sin_cos();
        [
            [valley(self.travelled), ALTITUDE, self.travelled, self.view_distance],
            [1.0, 0.0, 0.0, SPREAD * width as f32 / longer],
            [0.0, cosine, -sine, SPREAD * height as f32 / longer],
            [0.0, sine, cosine, 0.0],
        ]
    }
}
