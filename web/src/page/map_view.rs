//! A memory map on a canvas that scrolls, with details of what the pointer is on.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use bytesize::ByteSize;
use wasm_bindgen::{Clamped, JsCast};
use web_sys::{
    CanvasRenderingContext2d, Event, HtmlCanvasElement, HtmlElement, ImageData, MouseEvent,
};
use wgpu_heap::{PageSnapshot, PoolSnapshot};

use super::dom;
use crate::map::{self, Address, Contents, Layout, Map, Metrics, Region};

/// The characters of a label that are shown.
const LABEL_LENGTH: usize = 120;

pub struct MapView {
    pub map: Option<Map>,
    pub context: CanvasRenderingContext2d,
    /// The canvas's pixels in one CSS pixel.
    pub scale: f64,
    layout: Layout,
    line_height: f64,
    /// The canvas is as large as `viewport`, and stays put while `extent` scrolls through that.
    canvas: HtmlCanvasElement,
    viewport: HtmlElement,
    extent: HtmlElement,
    /// In the window's coordinates.
    pointer: Option<(f64, f64)>,
}

impl MapView {
    /// Takes over the elements whose ids start with `name`.
    pub fn install(name: &str, line_height: f64) -> Rc<RefCell<Self>> {
        let canvas: HtmlCanvasElement = dom::element(&format!("{name}-map"));
        let context = canvas.get_context("2d").ok().flatten().expect("a new canvas can be 2D");
        let view = Rc::new(RefCell::new(Self {
            map: None,
            context: context.unchecked_into(),
            scale: 1.0,
            layout: Layout::default(),
            line_height,
            canvas: canvas.clone(),
            viewport: dom::html(&format!("{name}-viewport")),
            extent: dom::html(&format!("{name}-extent")),
            pointer: None,
        }));
        let hovered = Rc::clone(&view);
        dom::listen(&canvas, "mousemove", move |event: MouseEvent| {
            let view = &mut *hovered.borrow_mut();
            view.pointer = Some((event.client_x().into(), event.client_y().into()));
            view.show_details();
        });
        let left = Rc::clone(&view);
        dom::listen(&canvas, "mouseleave", move |_: Event| left.borrow_mut().forget_pointer());
        view
    }

    pub fn forget_pointer(&mut self) {
        self.pointer = None;
        dom::html("hover").set_hidden(true);
    }

    fn metrics(&self) -> Metrics {
        let pixels = |length: f64| ((length * self.scale).round() as u32).max(1);
        Metrics {
            width: pixels(self.viewport.client_width().into()),
            height: pixels(self.viewport.client_height().into()),
            heading: pixels(24.0),
            gap: pixels(3.0),
            line: pixels(self.line_height),
        }
    }

    fn top(&self) -> u32 {
        (f64::from(self.viewport.scroll_top()) * self.scale) as u32
    }

    /// Lays the map out for the room that it has now. What was in the middle stays there.
    pub fn arrange(&mut self, zoom: u32) {
        self.scale = dom::window().device_pixel_ratio();
        let (Some(map), metrics) = (&self.map, self.metrics()) else { return };
        let half = f64::from(metrics.height / 2);
        let middle =
            (f64::from(self.top()) + half) / f64::from(self.layout.height.max(metrics.height));
        let old = std::mem::replace(&mut self.layout, Layout::fit(map, metrics, zoom));
        if old.height != self.layout.height {
            let height = f64::from(self.layout.height);
            dom::set_pixels(&self.extent, "height", (height / self.scale).floor());
            self.viewport.set_scroll_top(((middle * height - half) / self.scale) as i32);
        }
        if (self.canvas.width(), self.canvas.height()) != (metrics.width, metrics.height) {
            self.canvas.set_width(metrics.width);
            self.canvas.set_height(metrics.height);
            dom::set_pixels(&self.canvas, "height", self.viewport.client_height().into());
        }
    }

    pub fn draw(&self) -> Result<()> {
        let Some(map) = &self.map else { return Ok(()) };
        let (width, height, top) = (self.canvas.width(), self.canvas.height(), self.top());
        let metrics = Metrics { width, height, ..self.metrics() };
        let pixels = map::paint(map, &self.layout, metrics, top);
        let image = ImageData::new_with_u8_clamped_array(Clamped(&pixels), width);
        self.context.put_image_data(&image.map_err(dom::thrown)?, 0.0, 0.0).map_err(dom::thrown)?;
        self.context.set_font(&format!("{}px system-ui, sans-serif", 12.0 * self.scale));
        self.context.set_fill_style_str("#b4bfd6");
        for (pool, &y) in self.layout.headings.iter().enumerate() {
            if y + metrics.heading > top && y < top + height {
                let totals = describe_pools(&map.snapshot.pools[pool..=pool]);
                let text = format!("{} · {totals}", shorten(&map.pool_name(pool)));
                let baseline = f64::from(y) - f64::from(top) + 16.0 * self.scale;
                let written =
                    self.context.fill_text_with_max_width(&text, 0.0, baseline, width.into());
                written.map_err(dom::thrown)?;
            }
        }
        self.show_details();
        Ok(())
    }

    /// Where the canvas shows `size` bytes from `start`: the x, y, width and height of each piece.
    pub fn rectangles(&self, start: Address, size: u64) -> impl Iterator<Item = [f64; 4]> {
        let top = f64::from(self.top());
        self.layout.strips_of(start, size).iter().map(move |strip| {
            let left = f64::from(strip.position(start.offset));
            let width = f64::from(strip.position(start.offset + size)) - left;
            let (x, y) = (f64::from(strip.x) + left, f64::from(strip.y) - top);
            [x, y, width, self.layout.line_height.into()]
        })
    }

    /// Moves the tooltip and the marker, which are elements, so that hovering repaints nothing.
    fn show_details(&self) {
        let Some((map, (x, y))) = self.map.as_ref().zip(self.pointer) else { return };
        let bounds = self.canvas.get_bounding_client_rect();
        let (column, row) = ((x - bounds.x()) * self.scale, (y - bounds.y()) * self.scale);
        let address = self.layout.address_at(column as u32, row as u32 + self.top());
        let found = address.and_then(|address| Some((address, map.page(address)?)));
        dom::html("hover").set_hidden(found.is_none());
        let Some((address, page)) = found else { return };
        let region = map::region_at(page, address.offset);
        dom::set_text("details", &describe_region(&map.pool_name(address.pool), page, region));

        let pieces = self.rectangles(Address { offset: region.offset, ..address }, region.size);
        let piece = pieces.take_while(|&[_, top, ..]| top <= row).last().unwrap_or_default();
        let [left, top, width, height] = piece.map(|pixels| pixels / self.scale);
        let (marker, details) = (dom::html("marker"), dom::html("details"));
        dom::set_pixels(&marker, "left", bounds.x() + left);
        dom::set_pixels(&marker, "top", bounds.y() + top);
        dom::set_pixels(&marker, "width", width.max(1.0));
        dom::set_pixels(&marker, "height", height);
        let (width, height) =
            (f64::from(details.offset_width()), f64::from(details.offset_height()));
        dom::set_pixels(&details, "left", (x + 12.0).min(bounds.right() - width).max(0.0));
        dom::set_pixels(
            &details,
            "top",
            if y > height + 20.0 { y - height - 16.0 } else { y + 20.0 },
        );
    }
}

fn shorten(label: &str) -> String {
    match label.char_indices().nth(LABEL_LENGTH) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label.to_owned(),
    }
}

pub fn describe_pools(pools: &[PoolSnapshot]) -> String {
    let pages = || pools.iter().flat_map(|pool| &pool.pages);
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let live = pages().flat_map(|page| &page.allocations).map(|allocation| allocation.size);
    format!(
        "{} · {} · {} of {}",
        count(pages().count(), "page"),
        count(pages().map(|page| page.allocations.len()).sum(), "allocation"),
        ByteSize(live.sum()),
        ByteSize(pages().map(|page| page.size).sum()),
    )
}

fn describe_region(pool: &str, page: &PageSnapshot, region: Region) -> String {
    let (kind, tag) = match region.contents {
        Contents::Allocation(allocation) => {
            let kind = match (allocation.pinned, allocation.volatile) {
                (true, true) => "Pinned, volatile allocation",
                (true, false) => "Pinned allocation",
                (false, true) => "Volatile allocation",
                (false, false) => "Allocation",
            };
            (kind, format!("tag {}\n", allocation.tag))
        }
        Contents::Pending => ("Freed range that waits for the frame's end", String::new()),
        Contents::Hole => ("Hole", String::new()),
    };
    format!(
        "{kind}, {}\n{} bytes at offset {}\n{tag}{} {}, {}\n{}",
        ByteSize(region.size),
        region.size,
        region.offset,
        if page.dedicated { "dedicated page" } else { "page" },
        page.number,
        ByteSize(page.size),
        shorten(pool),
    )
}
