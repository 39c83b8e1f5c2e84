// Decodes one token of one sequence. Each invocation computes one lane, as an attention head of
// size 1. `Model::decode` does the same on the CPU.

const WIDTH = 128u;
alias Row = array<f32, WIDTH>;

struct Token {
    key: Row,
    value: Row,
}

@group(0) @binding(0) var<storage> query_weights: array<Row>;
@group(0) @binding(1) var<storage> key_weights: array<Row>;
@group(0) @binding(2) var<storage> value_weights: array<Row>;
@group(0) @binding(3) var<storage> positions: array<Row>;

// The last token's output, which is the next one's input.
@group(1) @binding(0) var<storage, read_write> state: Row;
// It has just grown, so its last element is the place of the new token.
@group(1) @binding(1) var<storage, read_write> cache: array<Token>;

var<workgroup> input: Row;

@compute @workgroup_size(WIDTH)
fn decode(@builtin(local_invocation_index) lane: u32) {
    let position = arrayLength(&cache) - 1u;
    input[lane] = state[lane] + positions[position][lane];
    workgroupBarrier();

    var query = 0.0;
    var key = 0.0;
    var value = 0.0;
    for (var index = 0u; index < WIDTH; index++) {
        query += query_weights[lane][index] * input[index];
        key += key_weights[lane][index] * input[index];
        value += value_weights[lane][index] * input[index];
    }
    cache[position].key[lane] = key;
    cache[position].value[lane] = value;

    var sum = 0.0;
    var total = 0.0;
    for (var token = 0u; token <= position; token++) {
        let attention = exp(query * cache[token].key[lane]);
        sum += attention * cache[token].value[lane];
        total += attention;
    }
    state[lane] = sum / total;
}
