//! A residual network on a small tensor runtime. The weights are uploaded once, each request is
//! one submit, and the result has to match the CPU's.
//!
//! `runtime.rs` has the calls to the heap that are worth copying.

mod runtime;

use std::error::Error;

use runtime::{BATCH, Runtime, Tensor, WIDTH};
use support::headless::Gpu;
use wgpu_heap::wgpu;

const LAYERS: u64 = 16;
const REQUESTS: u64 = 2;

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = pollster::block_on(Gpu::open())?;
    let mut runtime = Runtime::new(&gpu)?;

    let model = Vec::from_iter((0..LAYERS).map(|layer| {
        let mut weights = vec![0.0; WIDTH * WIDTH];
        fill_with_noise(&mut weights, layer, 0.02);
        weights
    }));
    let layers: Result<Vec<_>, _> = model.iter().map(|weights| runtime.load(weights)).collect();
    let layers = layers?;
    let statistics = runtime.heap.statistics();
    let (loaded, staging) = (statistics.live_bytes >> 20, statistics.staging_bytes >> 20);
    println!("{loaded} MiB of weights went through {staging} MiB of staging");

    for request in 0..REQUESTS {
        let fill_input = |values: &mut [f32]| fill_with_noise(values, LAYERS + request, 1.0);
        let input = runtime.input(fill_input)?;
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        let output = forward(&mut runtime, &mut encoder, &layers, input)?;
        let result = runtime.finish(encoder, output)?;

        let mut expected = vec![0.0; BATCH * WIDTH];
        fill_input(&mut expected);
        expected.chunks_mut(WIDTH).for_each(|row| forward_on_cpu(&model, row));
        assert_eq!(result.len(), expected.len());
        for (result, expected) in result.iter().zip(expected) {
            assert!((result - expected).abs() < 1e-3, "the GPU has {result}, the CPU {expected}");
        }
        println!("request {request}: all {} values match the CPU's", result.len());
    }
    Ok(())
}

/// Each tensor is dropped after its last kernel is recorded, and the next one takes its place.
fn forward(
    runtime: &mut Runtime,
    encoder: &mut wgpu::CommandEncoder,
    layers: &[Tensor],
    mut state: Tensor,
) -> Result<Tensor, wgpu_heap::Error> {
    let pass = &mut encoder.begin_compute_pass(&Default::default());
    for weights in layers {
        let mut hidden = runtime.run(pass, "linear", &[&state, weights])?;
        hidden = runtime.run(pass, "relu", &[&hidden])?;
        state = runtime.run(pass, "add", &[&state, &hidden])?;
    }
    Ok(state)
}

fn forward_on_cpu(model: &[Vec<f32>], state: &mut [f32]) {
    for weights in model {
        let input = state.to_vec();
        for (value, neuron) in state.iter_mut().zip(weights.chunks(WIDTH)) {
            let sum: f32 = neuron.iter().zip(&input).map(|(weight, input)| weight * input).sum();
            *value += sum.max(0.0);
        }
    }
}

fn fill_with_noise(values: &mut [f32], seed: u64, amplitude: f32) {
    let mut random = fastrand::Rng::with_seed(seed);
    values.fill_with(|| amplitude * (2.0 * random.f32() - 1.0));
}
