//! Where each byte of a map goes. Pages run like words in a text, all at one scale: small ones
//! share a line, and large ones wrap.

use std::ops::Range;

use super::slots::{Address, Map};

/// Measures in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metrics {
    pub width: u32,
    pub height: u32,
    /// The height of a pool's heading.
    pub heading: u32,
    /// The space between pages.
    pub gap: u32,
    /// The least height of a line. Lines grow to twice this where there is room.
    pub line: u32,
}

/// A page, or one line of it.
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    pub start: Address,
    pub bytes: u64,
    pub x: u32,
    pub y: u32,
    pub width: u32,
}

#[derive(Default)]
pub struct Layout {
    /// In reading order, which is also that of their addresses.
    strips: Vec<Strip>,
    /// The top of each pool's heading.
    pub headings: Vec<u32>,
    pub line_height: u32,
    pub height: u32,
}

impl Strip {
    /// Where a byte offset of the page is, from the strip's left edge. It stays inside the strip.
    pub fn position(&self, offset: u64) -> f32 {
        let inside = offset.saturating_sub(self.start.offset).min(self.bytes);
        (inside as f64 / self.bytes as f64) as f32 * self.width as f32
    }
}

impl Layout {
    /// The largest scale at which the map fits, if any does, doubled `zoom` times.
    pub fn fit(map: &Map, metrics: Metrics, zoom: u32) -> Self {
        let total: u64 = map.slots.iter().flatten().map(|slot| slot.size).sum();
        let lines = (metrics.height / metrics.line).max(1);
        let least = (total / u64::from(lines)).next_power_of_two();
        let flow = |line_bytes, line| Self::flow(map, Metrics { line, ..metrics }, line_bytes);
        let fits = |layout: &Self| layout.height <= metrics.height;
        let mut scales = (0..4).map(|doublings| least << doublings);
        let line_bytes = scales.find(|&bytes| fits(&flow(bytes, metrics.line)));
        let line_bytes = line_bytes.unwrap_or(least << 3);
        let taller = (metrics.line + 1..=2 * metrics.line).rev();
        let fitting = taller.filter(|_| zoom == 0).map(|line| flow(line_bytes, line)).find(fits);
        fitting.unwrap_or_else(|| flow((line_bytes >> zoom).max(1), metrics.line))
    }

    fn flow(map: &Map, metrics: Metrics, line_bytes: u64) -> Self {
        let Metrics { heading, gap, line, .. } = metrics;
        let narrowest = 3 * gap;
        // The gap after the last page of a line hangs over the edge.
        let full = (metrics.width + gap).max(narrowest);
        let mut layout = Self { line_height: line, ..Self::default() };
        let mut y = 0;
        for (pool, slots) in map.slots.iter().enumerate() {
            layout.headings.push(y);
            y += heading;
            let mut x = 0;
            for (slot, size) in slots.iter().map(|slot| slot.size).enumerate() {
                // The lines of a page that wraps have to look like one block.
                let apart = if size > line_bytes { 3 * gap } else { gap };
                for offset in (0..size.div_ceil(line_bytes)).map(|line| line * line_bytes) {
                    let bytes = line_bytes.min(size - offset);
                    let share = bytes as f64 / line_bytes as f64;
                    let width = ((share * f64::from(full)) as u32).max(narrowest);
                    if x + width > full {
                        (x, y) = (0, y + line + if offset == 0 { apart } else { 1 });
                    }
                    let start = Address { pool, slot, offset };
                    layout.strips.push(Strip { start, bytes, x, y, width: width - gap });
                    x = if size > line_bytes { full } else { x + width };
                }
            }
            y += if x > 0 { line + gap } else { 0 };
        }
        Self { height: y, ..layout }
    }

    /// The strips that touch these rows of pixels.
    pub fn strips_in(&self, rows: Range<u32>) -> &[Strip] {
        let first = self.strips.partition_point(|strip| strip.y + self.line_height <= rows.start);
        let rest = &self.strips[first..];
        &rest[..rest.partition_point(|strip| strip.y < rows.end)]
    }

    /// The strips that show some of the `size` bytes from `start`.
    pub fn strips_of(&self, start: Address, size: u64) -> &[Strip] {
        let key = |address: Address, more| (address.pool, address.slot, address.offset + more);
        let first =
            self.strips.partition_point(|strip| key(strip.start, strip.bytes) <= key(start, 0));
        let rest = &self.strips[first..];
        &rest[..rest.partition_point(|strip| key(strip.start, 0) < key(start, size))]
    }

    /// The byte in the middle of a pixel.
    pub fn address_at(&self, x: u32, y: u32) -> Option<Address> {
        let mut line = self.strips_in(y..y + 1).iter();
        let strip = line.find(|strip| (strip.x..strip.x + strip.width).contains(&x))?;
        let share = (f64::from(x - strip.x) + 0.5) / f64::from(strip.width);
        let offset = strip.start.offset + (share * strip.bytes as f64) as u64;
        Some(Address { offset, ..strip.start })
    }
}
