//! Transparent huge pages on Linux.

use std::io;

use memmap2::{Advice, MmapMut};

const HUGE_PAGE: usize = 2 << 20;

/// Maps zeroed memory. Returns the mapping, the 2 MiB-aligned offset at which `size` bytes start,
/// and whether huge pages back all of them.
pub(super) fn map(size: usize) -> io::Result<(MmapMut, usize, bool)> {
    let size = size.next_multiple_of(HUGE_PAGE);
    // The margins on both sides keep the kernel from merging the advised range with a neighbour,
    // whose huge pages would then count as ours.
    let mut mapping = MmapMut::map_anon(size + 2 * HUGE_PAGE)?;
    let offset = HUGE_PAGE - mapping.as_ptr().addr() % HUGE_PAGE;
    if mapping.advise_range(Advice::HugePage, offset, size).is_err() {
        return Ok((mapping, offset, false));
    }
    // Advice is only advice: the kernel decides at the first write to each page.
    for byte in mapping[offset..offset + size].iter_mut().step_by(HUGE_PAGE) {
        *byte = std::hint::black_box(0);
    }
    let huge = huge_bytes_at(mapping.as_ptr().addr() + offset) == Some(size);
    Ok((mapping, offset, huge))
}

/// The bytes in huge pages of the memory area that starts at `address`.
fn huge_bytes_at(address: usize) -> Option<usize> {
    let areas = std::fs::read("/proc/self/smaps").ok()?;
    let header = format!("{address:08x}-");
    let kibibytes = String::from_utf8_lossy(&areas)
        .lines()
        .skip_while(|line| !line.starts_with(&header))
        .find_map(|line| line.strip_prefix("AnonHugePages:"))?
        .trim_end_matches("kB")
        .trim()
        .parse::<usize>();
    Some(kibibytes.ok()? * 1024)
}
