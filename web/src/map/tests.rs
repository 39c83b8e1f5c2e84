use serde_json::{Value, json};
use wgpu_heap::{Allocation, PoolDescriptor, Snapshot, VirtualHeap};

use super::*;

const METRICS: Metrics = Metrics { width: 500, height: 300, heading: 20, gap: 3, line: 6 };

/// Pages of growing size, with holes and pending ranges.
fn heap() -> VirtualHeap {
    let mut heap = VirtualHeap::new(&Default::default());
    let pool = heap.create_pool(&Default::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut allocate = |size| heap.allocate(pool, size).unwrap();
    let all: Vec<Allocation> = (0..300).map(|_| allocate(4 * random.u64(0..4000))).collect();
    heap.create_pool(&Default::default()).unwrap();
    all.iter().step_by(3).for_each(|&allocation| heap.free(allocation).unwrap());
    heap.end_frame();
    all.iter().skip(1).step_by(9).for_each(|&allocation| heap.free(allocation).unwrap());
    heap
}

fn file_with(page_size: u64, ranges: &[(u64, u64)]) -> Value {
    let page = json!({
        "number": 1, "size": page_size, "dedicated": false, "allocations": [], "pending": ranges,
    });
    json!({ "version": 1, "pools": [{ "label": null, "pages": [page] }] })
}

fn parse(file: &Value) -> anyhow::Result<Snapshot> {
    file::parse(file.to_string().as_bytes())
}

#[test]
fn a_saved_snapshot_reads_back_with_a_bom_and_crlf() {
    let snapshot = heap().snapshot();
    let text = serde_json::to_string_pretty(&snapshot).unwrap().replace('\n', "\r\n");
    assert_eq!(file::parse(format!("\u{feff}{text}").as_bytes()).unwrap(), snapshot);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let cases = [
        (json!([1, 2]), "not a wgpu-heap snapshot"),
        (json!({ "version": 1 }), "missing field `pools`"),
        (json!({ "version": 0, "pools": [] }), "an unknown format"),
        (json!({ "version": 2, "pools": [] }), "a newer format"),
        (json!({ "version": 2, "pools": "changed" }), "a newer format"),
        (json!({ "version": 1, "pools": vec![json!({ "pages": [] }); 10_001] }), "10001 pools"),
        (file_with(u64::MAX, &[]), "exceeds 1.0 TiB"),
        (file_with(64, &[(32, 8), (0, 33)]), "pages[0]: the range at offset 32 overlaps"),
        (file_with(64, &[(60, 8)]), "past the end"),
        (file_with(64, &[(8, u64::MAX)]), "past the end"),
    ];
    for (file, cause) in cases {
        let message = format!("{:#}", parse(&file).unwrap_err());
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
    assert!(file::parse(br#"{"version": 1, "po"#).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn regions_tile_each_page() {
    let heap = heap();
    let (mut live, mut pending, mut free) = (0, 0, 0);
    for page in &heap.snapshot().pools[0].pages {
        let mut offset = 0;
        while offset < page.size {
            let region = region_at(page, offset);
            assert_eq!((region.offset, region_at(page, region.end() - 1)), (offset, region));
            *match region.contents {
                Contents::Allocation(_) => &mut live,
                Contents::Pending => &mut pending,
                Contents::Hole => &mut free,
            } += region.size;
            offset = region.end();
        }
    }
    let total = heap.statistics();
    assert_eq!((live, pending), (total.live_bytes, total.pending_bytes));
    assert_eq!(free, total.free_bytes + total.padding_bytes);
}

#[test]
fn each_pixel_shows_what_hovering_finds_there() {
    let map = Map::new(heap().snapshot());
    for (zoom, top) in [(0, 0), (3, 211)] {
        let layout = Layout::fit(&map, METRICS, zoom);
        assert_eq!(layout.height <= METRICS.height, zoom == 0);
        let pixels = paint(&map, &layout, METRICS, top);
        let mut compared = 0;
        for (index, pixel) in (0..).zip(pixels.chunks(4)) {
            let (x, y) = (index % METRICS.width, index / METRICS.width + top);
            let region = |x| {
                let address = layout.address_at(x, y)?;
                Some(region_at(map.page(address)?, address.offset))
            };
            assert_eq!(pixel[3] == 255, region(x).is_some());
            // A pixel at the border of a region is a mixture.
            if let Some(region) =
                region(x.saturating_sub(1)).filter(|&it| Some(it) == region(x + 2))
            {
                let is_green = pixel[1] > 150;
                assert_eq!(is_green, matches!(region.contents, Contents::Allocation(_)));
                compared += 1;
            }
        }
        assert!(compared > 10_000);
    }
}

#[test]
fn extreme_pages_and_canvases_can_be_painted() {
    for page_size in [0, 1, 3, 1 << 40] {
        let map = Map::new(parse(&file_with(page_size, &[(0, page_size)])).unwrap());
        for (width, zoom) in [(1, 0), (7, 8), (500, 0), (500, 8)] {
            let metrics = Metrics { width, ..METRICS };
            let pixels = paint(&map, &Layout::fit(&map, metrics, zoom), metrics, 0);
            assert_eq!(pixels.contains(&255), page_size > 0);
        }
    }
}

#[test]
fn a_page_keeps_its_place_and_a_new_one_fills_a_gap() {
    let mut heap = VirtualHeap::new(&Default::default());
    let descriptor = PoolDescriptor { page_size: Some(1024), ..Default::default() };
    let pool = heap.create_pool(&descriptor).unwrap();
    let [first, second] = [(); 2].map(|()| heap.allocate(pool, 1024).unwrap());
    let slot = |map: &Map, heap: &VirtualHeap, allocation| {
        map.address(0, heap.locate(allocation).unwrap().page.number(), 0).unwrap()
    };
    let mut map = Map::new(heap.snapshot());
    let places = [first, second].map(|allocation| slot(&map, &heap, allocation));
    heap.free(first).unwrap();
    heap.end_frame();
    heap.trim();
    map.update(heap.snapshot());
    assert!(map.page(places[0]).is_none());
    let third = heap.allocate(pool, 1024).unwrap();
    map.update(heap.snapshot());
    assert_eq!([third, second].map(|allocation| slot(&map, &heap, allocation)), places);
}
