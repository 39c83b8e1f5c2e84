//! A heap's layout as text, with one row for each page.

use bytesize::ByteSize;
use wgpu_heap::{PageSnapshot, Snapshot};

const COLUMNS: u64 = 64;
/// From a cell with no live byte to one that is nearly full.
const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];

pub const LEGEND: &str = "Each row is a page:  █ live   ▓▒░ partly live   · free";

pub fn print(title: &str, snapshot: &Snapshot) {
    let width = COLUMNS as usize;
    println!("\n┌{:─<width$}┐", format!("─ {title} "));
    for page in snapshot.pools.iter().flat_map(|pool| &pool.pages) {
        let live: u64 = page.allocations.iter().map(|allocation| allocation.size).sum();
        println!("│{}│{:>4}% of {}", row(page), 100 * live / page.size, ByteSize(page.size));
    }
    println!("└{:─<width$}┘", "");
}

fn row(page: &PageSnapshot) -> String {
    let cell = |column: u64| {
        let (start, end) = (page.size * column / COLUMNS, page.size * (column + 1) / COLUMNS);
        let overlaps = page.allocations.iter().map(|allocation| {
            end.min(allocation.offset + allocation.size)
                .saturating_sub(start.max(allocation.offset))
        });
        // Rounded up, so that only a cell with nothing in it looks free.
        let steps = SHADES.len() as u64 - 1;
        SHADES[(steps * overlaps.sum::<u64>()).div_ceil(end - start) as usize]
    };
    (0..COLUMNS).map(cell).collect()
}
