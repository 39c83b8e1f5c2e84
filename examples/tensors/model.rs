//! One attention layer with random weights, and the CPU's result for it. Nothing here uses the heap.

use std::array;

use bytemuck::{Pod, Zeroable};

/// The floats in a row, as in `decode.wgsl`.
pub const WIDTH: usize = 128;
/// The most tokens that a sequence can have.
pub const MAX_TOKENS: usize = 192;

pub type Row = [f32; WIDTH];

/// What a cache keeps of each token.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Token {
    key: Row,
    value: Row,
}

pub struct Model {
    /// The query, key and value matrices, and a row to add to the input at each position.
    pub weights: [Vec<Row>; 4],
}

impl Model {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let shapes = [(WIDTH, 0.1), (WIDTH, 0.1), (WIDTH, 0.1), (MAX_TOKENS, 1.0)];
        let fill = |(rows, amplitude)| (0..rows).map(|_| noise(random, amplitude)).collect();
        Self { weights: shapes.map(fill) }
    }

    /// The cache of a sequence after `length` tokens. Each token depends on all before it.
    pub fn decode(&self, prompt: Row, length: usize) -> Vec<Token> {
        let [queries, keys, values, positions] = &self.weights;
        let (mut state, mut cache) = (prompt, Vec::new());
        for position in &positions[..length] {
            let input = array::from_fn(|lane| state[lane] + position[lane]);
            let query = multiply(queries, &input);
            cache.push(Token { key: multiply(keys, &input), value: multiply(values, &input) });
            state = array::from_fn(|lane| {
                let (mut sum, mut total) = (0.0, 0.0);
                for token in &cache {
                    let attention = (query[lane] * token.key[lane]).exp();
                    sum += attention * token.value[lane];
                    total += attention;
                }
                sum / total
            });
        }
        cache
    }
}

pub fn noise(random: &mut fastrand::Rng, amplitude: f32) -> Row {
    array::from_fn(|_| amplitude * (2.0 * random.f32() - 1.0))
}

fn multiply(matrix: &[Row], input: &Row) -> Row {
    array::from_fn(|lane| {
        matrix[lane].iter().zip(input).map(|(weight, input)| weight * input).sum()
    })
}
