// Kernels over rows of WIDTH floats, with one invocation for each value of the output.

override WIDTH: u32;

// Any two activations may share a buffer, and wgpu does not let one dispatch use a buffer as both
// `read` and `read_write`. So they are all `read_write`, even where a kernel only reads them.
@group(0) @binding(0) var<storage, read_write> output: array<f32>;
@group(0) @binding(1) var<storage, read_write> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> addend: array<f32>;
// Weights have a pool of their own, so they never share a buffer with an activation.
@group(0) @binding(2) var<storage, read> weights: array<f32>;

@compute @workgroup_size(64)
fn linear(@builtin(global_invocation_id) id: vec3u) {
    let neuron = id.x % WIDTH;
    let row_start = id.x - neuron;
    var sum = 0.0;
    for (var index = 0u; index < WIDTH; index++) {
        sum += weights[neuron * WIDTH + index] * input[row_start + index];
    }
    output[id.x] = sum;
}

@compute @workgroup_size(64)
fn relu(@builtin(global_invocation_id) id: vec3u) {
    output[id.x] = max(input[id.x], 0.0);
}

@compute @workgroup_size(64)
fn add(@builtin(global_invocation_id) id: vec3u) {
    output[id.x] = input[id.x] + addend[id.x];
}
