//! The shape and colour of the land: mountain ranges, with islands between them.

use std::f32::consts::TAU;

/// The distance from one range to the next.
pub const PERIOD: f32 = 40.0;
/// Where the first range has its crest.
const CREST: f32 = 10.0;

pub type Color = [f32; 3];

/// The x of the pass through the mountains, which the flight follows.
pub fn valley(z: f32) -> f32 {
    1.2 * (z * TAU / PERIOD).sin()
}

/// A number in `0.0..1.0` for each point of a grid.
pub fn random(x: i32, z: i32) -> f32 {
    let mut bits = (x as u32).wrapping_mul(0x9E37_79B1) ^ (z as u32).wrapping_mul(0x85EB_CA77);
    bits = (bits ^ (bits >> 15)).wrapping_mul(0x2C1B_3C6D);
    bits = (bits ^ (bits >> 13)).wrapping_mul(0x297A_2D39);
    (bits >> 8) as f32 / (1 << 24) as f32
}

fn mix(from: f32, to: f32, share: f32) -> f32 {
    from + (to - from) * share
}

/// Eases from 0 at `low` to 1 at `high`.
fn ramp(low: f32, high: f32, value: f32) -> f32 {
    let share = ((value - low) / (high - low)).clamp(0.0, 1.0);
    share * share * (3.0 - 2.0 * share)
}

/// Smooth noise in `-1.0..1.0`.
pub fn noise(x: f32, z: f32, frequency: f32) -> f32 {
    // Turned, so that the grid does not line up with the flight.
    let (x, z) = ((0.8 * x + 0.6 * z) * frequency + 31.7, (0.8 * z - 0.6 * x) * frequency + 9.2);
    let (column, row) = (x.floor(), z.floor());
    let (across, along) = (ramp(0.0, 1.0, x - column), ramp(0.0, 1.0, z - row));
    let (column, row) = (column as i32, row as i32);
    let edge = |row| mix(random(column, row), random(column + 1, row), across);
    2.0 * mix(edge(row), edge(row + 1), along) - 1.0
}

/// The height above the sea, which is negative for the sea bed.
pub fn height(x: f32, z: f32) -> f32 {
    let islands = 0.5 * noise(x, z, 0.42) + 0.2 * noise(x, z, 1.1) + 0.05 * noise(x, z, 3.1) - 0.13;
    let from_crest = (z - CREST + PERIOD / 2.0).rem_euclid(PERIOD) - PERIOD / 2.0;
    let range = ramp(7.5, 1.5, from_crest.abs() + 2.0 * islands.min(0.0).abs());
    if range == 0.0 {
        return islands;
    }
    let ridge = |frequency| (1.0 - noise(z, x, frequency).abs()).powi(2);
    let peaks = 2.1 * ridge(0.33) + 0.75 * ridge(0.8) + 0.3 * ridge(1.9) + 0.1 * ridge(4.3);
    let walls = mix(0.25, 1.0, ramp(0.2, 3.2, (x - valley(z)).abs()));
    islands + range * peaks * walls
}

/// The colour of the ground, or of the water over it.
pub fn color(x: f32, z: f32, height: f32) -> Color {
    const BANDS: [(f32, Color); 10] = [
        (-0.55, [0.07, 0.27, 0.45]),
        (-0.18, [0.10, 0.45, 0.60]),
        (-0.02, [0.33, 0.76, 0.75]),
        (0.02, [0.93, 0.85, 0.64]),
        (0.09, [0.55, 0.72, 0.34]),
        (0.55, [0.27, 0.52, 0.30]),
        (0.95, [0.47, 0.47, 0.38]),
        (1.25, [0.55, 0.48, 0.48]),
        (1.65, [0.58, 0.54, 0.58]),
        (1.85, [1.00, 0.98, 1.00]),
    ];
    let level = height * (1.0 + 0.16 * noise(x, z, 5.0));
    let upper = BANDS.partition_point(|&(start, _)| start < level).clamp(1, BANDS.len() - 1);
    let ((low, from), (high, to)) = (BANDS[upper - 1], BANDS[upper]);
    let share = ramp(low, high, level);
    [mix(from[0], to[0], share), mix(from[1], to[1], share), mix(from[2], to[2], share)]
}
