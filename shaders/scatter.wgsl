// Copies or clears many short ranges in one dispatch. Offsets and sizes count words.

// How many invocations share a range. On a GPU, neighbours should touch neighbouring words. A
// software adapter is faster when each invocation has a range to itself.
override LANES: u32;

// The `origin` of a range that is cleared.
const ZEROS = 0xffffffffu;

struct Range {
    origin: u32,
    place: u32,
    size: u32,
}

@group(0) @binding(0) var<storage, read> ranges: array<Range>;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> destination: array<u32>;

@compute @workgroup_size(64)
fn scatter(@builtin(global_invocation_id) invocation: vec3<u32>) {
    let index = invocation.x / LANES;
    if index >= arrayLength(&ranges) {
        return;
    }
    let range = ranges[index];
    for (var word = invocation.x % LANES; word < range.size; word += LANES) {
        var value = 0u;
        if range.origin != ZEROS {
            value = source[range.origin + word];
        }
        destination[range.place + word] = value;
    }
}
