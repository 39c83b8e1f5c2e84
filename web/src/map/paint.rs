//! Painting a map. The cost follows the pixels and the allocations that are in view, where a canvas
//! call for each allocation would stutter.

use wgpu_heap::{AllocationSnapshot, PageSnapshot};

use super::layout::{Layout, Metrics, Strip};
use super::slots::Map;

type Color = [f32; 3];

// The legend in style.css has the same colours.
const ALLOCATION: Color = [70.0, 214.0, 190.0];
const PINNED: Color = [255.0, 196.0, 84.0];
const VOLATILE: Color = [172.0, 148.0, 255.0];
const PENDING: Color = [128.0, 142.0, 170.0];
const HOLE: Color = [104.0, 52.0, 66.0];
const DESTROYED: [u8; 4] = [150, 170, 210, 16];

/// The RGBA pixels of the part of a map that starts `top` pixels down.
pub fn paint(map: &Map, layout: &Layout, metrics: Metrics, top: u32) -> Vec<u8> {
    let mut pixels = vec![0; 4 * (metrics.width * metrics.height) as usize];
    let bottom = top + metrics.height;
    for strip in layout.strips_in(top..bottom) {
        let row = match map.page(strip.start) {
            Some(page) => paint_strip(page, strip),
            None => DESTROYED.repeat(strip.width as usize),
        };
        let row = &row[..row.len().min(4 * (metrics.width - strip.x) as usize)];
        for y in strip.y.max(top)..(strip.y + layout.line_height).min(bottom) {
            let start = 4 * ((y - top) * metrics.width + strip.x) as usize;
            pixels[start..start + row.len()].copy_from_slice(row);
        }
    }
    pixels
}

/// One row of pixels. Each mixes the colours of the ranges in it by how much of it they cover.
fn paint_strip(page: &PageSnapshot, strip: &Strip) -> Vec<u8> {
    let mut row = vec![HOLE; strip.width as usize];
    let mut fill = |offset: u64, size: u64, color: Color| {
        let (left, right) = (strip.position(offset), strip.position(offset + size));
        // A seam tells neighbours apart, where there is room for one.
        let right = if right - left >= 4.0 { right - 0.6 } else { right };
        let first = left as usize;
        for (x, pixel) in (first..).zip(&mut row[first..right.ceil() as usize]) {
            let cover = right.min(x as f32 + 1.0) - left.max(x as f32);
            for channel in 0..3 {
                pixel[channel] += cover * (color[channel] - HOLE[channel]);
            }
        }
    };
    let allocation_range = |allocation: &AllocationSnapshot| (allocation.offset, allocation.size);
    for allocation in within(strip, &page.allocations, allocation_range) {
        fill(allocation.offset, allocation.size, color(allocation));
    }
    for &(offset, size) in within(strip, &page.pending, |&range| range) {
        fill(offset, size, PENDING);
    }
    row.into_iter()
        .flat_map(|[red, green, blue]| [red as u8, green as u8, blue as u8, 255])
        .collect()
}

/// Those of the sorted `items` that reach into a strip. `range` gives an offset and a size.
fn within<'a, T>(strip: &Strip, items: &'a [T], range: impl Fn(&T) -> (u64, u64)) -> &'a [T] {
    let start = strip.start.offset;
    let rest = &items[items.partition_point(|item| range(item).0 + range(item).1 <= start)..];
    &rest[..rest.partition_point(|item| range(item).0 < start + strip.bytes)]
}

/// The shade comes from what a move leaves unchanged, so the eye can follow an allocation.
fn color(allocation: &AllocationSnapshot) -> Color {
    let base = match allocation {
        AllocationSnapshot { pinned: true, .. } => PINNED,
        AllocationSnapshot { volatile: true, .. } => VOLATILE,
        _ => ALLOCATION,
    };
    let shade = 0.74 + 0.26 * fastrand::Rng::with_seed(allocation.tag ^ allocation.size).f32();
    base.map(|channel| channel * shade)
}
