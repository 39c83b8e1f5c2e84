//! Reading a snapshot file, which may hold anything.

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use wgpu_heap::{PageSnapshot, Snapshot};

/// About 800,000 allocations.
const MAX_FILE_SIZE: ByteSize = ByteSize::mib(64);
const MAX_POOLS: usize = 10_000;
const MAX_PAGES: usize = 100_000;
/// Beyond any device, and small enough that no sum of sizes overflows.
const MAX_PAGE_SIZE: ByteSize = ByteSize::tib(1);

/// For before a file is read.
pub fn check_size(size: u64) -> Result<()> {
    let size = ByteSize(size);
    ensure!(size <= MAX_FILE_SIZE, "it is too large: {size}, where the limit is {MAX_FILE_SIZE}");
    Ok(())
}

/// A snapshot in which each page's ranges are sorted, disjoint and inside the page.
pub fn parse(file: &[u8]) -> Result<Snapshot> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a version and pools")]
    struct Header {
        version: u32,
    }

    let json = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut snapshot: Snapshot = serde_json::from_slice(json).or_else(|error| {
        // Another version may well have another shape, and is then the cause to name.
        let header = serde_json::from_slice::<Header>(json);
        header.map_or(Ok(()), |header| check_version(header.version))?;
        let fault = match error.classify() {
            serde_json::error::Category::Data => "it is not a wgpu-heap snapshot",
            serde_json::error::Category::Eof => "it is empty or cut short",
            _ => "it is not JSON in UTF-8",
        };
        Err(anyhow!("{fault} ({error})"))
    })?;
    check_version(snapshot.version)?;
    let pools = snapshot.pools.len();
    let pages: usize = snapshot.pools.iter().map(|pool| pool.pages.len()).sum();
    ensure!(pools <= MAX_POOLS, "it has {pools} pools, where the limit is {MAX_POOLS}");
    ensure!(pages <= MAX_PAGES, "it has {pages} pages, where the limit is {MAX_PAGES}");
    for (pool_index, pool) in snapshot.pools.iter_mut().enumerate() {
        for (index, page) in pool.pages.iter_mut().enumerate() {
            sort_and_check(page).with_context(|| {
                format!("it is inconsistent in pools[{pool_index}].pages[{index}]")
            })?;
        }
    }
    Ok(snapshot)
}

fn check_version(version: u32) -> Result<()> {
    let known = Snapshot::VERSION;
    let relation = if version > known { "a newer" } else { "an unknown" };
    ensure!(
        version == known,
        "it has {relation} format, version {version}; this page reads {known}"
    );
    Ok(())
}

fn sort_and_check(page: &mut PageSnapshot) -> Result<()> {
    let page_size = page.size;
    ensure!(page_size <= MAX_PAGE_SIZE.0, "a page of {page_size} bytes exceeds {MAX_PAGE_SIZE}");
    page.allocations.sort_by_key(|allocation| (allocation.offset, allocation.size));
    page.pending.sort_unstable();
    let live = page.allocations.iter().map(|allocation| (allocation.offset, allocation.size));
    let mut ranges: Vec<_> = live.chain(page.pending.iter().copied()).collect();
    ranges.sort();
    let mut end = 0;
    for (offset, size) in ranges {
        ensure!(offset >= end, "the range at offset {offset} overlaps one that ends at {end}");
        end = offset.saturating_add(size);
        ensure!(
            end <= page_size,
            "{size} bytes at offset {offset} run past the end of a page of {page_size} bytes"
        );
    }
    Ok(())
}
