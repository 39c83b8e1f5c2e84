// Copies or clears many short regions in one dispatch. Offsets and sizes count words.

// How many invocations share a region. On a GPU, neighbours should touch neighbouring words. A
// software adapter is faster when each invocation has a region to itself.
override LANES: u32;

// The `source` of a region that is cleared.
const ZEROS = 0xffffffffu;

struct Region {
    source: u32,
    destination: u32,
    size: u32,
}

@group(0) @binding(0) var<storage, read> regions: array<Region>;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> destination: array<u32>;

@compute @workgroup_size(64)
fn scatter(@builtin(global_invocation_id) invocation: vec3<u32>) {
    let index = invocation.x / LANES;
    if index >= arrayLength(&regions) {
        return;
    }
    let region = regions[index];
    for (var word = invocation.x % LANES; word < region.size; word += LANES) {
        var value = 0u;
        if region.source != ZEROS {
            value = source[region.source + word];
        }
        destination[region.destination + word] = value;
    }
}
