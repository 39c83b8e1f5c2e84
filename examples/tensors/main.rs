//! A small decoder loop. Sequences come and go under a memory budget, and each has a key-value cache
//! that grows by a token between two dispatches. Every finished cache has to match the CPU's.
//!
//! `decoder.rs` has the calls to the heap that are worth copying. The server here does not work out
//! what will fit. It asks, and does what the remedy of a refusal says.

mod decoder;
mod model;

use std::collections::VecDeque;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use decoder::{Decoder, Sequence};
use model::{MAX_TOKENS, Model, Row, Token};
use support::headless::Gpu;
use wgpu_heap::{Error, HeapDescriptor, Readback, Remedy};

const BUDGET: u64 = 1400 << 10;
const REQUESTS: usize = 24;
/// The tokens that each sequence decodes in one submit.
const TOKENS_PER_STEP: usize = 4;
/// Even one token a step would finish sooner.
const MAX_STEPS: usize = REQUESTS * MAX_TOKENS;

struct Request {
    prompt: Row,
    /// The number of tokens to decode.
    length: usize,
}

struct Server {
    model: Model,
    decoder: Decoder,
    waiting: VecDeque<Request>,
    running: Vec<(Request, Sequence)>,
    /// The moves that `defragment` has made.
    moves: usize,
    /// The requests for memory that were put off to a later step.
    refusals: usize,
    /// The sequences that had to give up their memory, and start again later.
    evictions: usize,
    /// Whether one has done so since the last sequence finished.
    is_full: bool,
}

impl Server {
    /// Starts the next request, unless there is no room for it.
    fn admit(&mut self) -> Result<()> {
        if !self.is_full
            && let Some(request) = self.waiting.pop_front()
        {
            match self.decoder.start(&request.prompt) {
                Ok(sequence) => self.running.push((request, sequence)),
                Err(error) => {
                    bytes_to_free(error)?;
                    self.refusals += 1;
                    self.waiting.push_front(request);
                }
            }
        }
        Ok(())
    }

    /// Frees about `bytes` by sending the newest sequences back to wait. The oldest always goes on,
    /// or they could all end up waiting for each other's memory.
    fn evict(&mut self, mut bytes: u64) {
        while bytes > 0 && self.running.len() > 1 {
            let (request, sequence) = self.running.remove(self.running.len() - 1);
            bytes = bytes.saturating_sub((sequence.length * size_of::<Token>()) as u64);
            self.waiting.push_front(request);
            self.evictions += 1;
            self.is_full = true;
        }
    }

    /// Decodes a few tokens of every running sequence in one submit, and checks those that end.
    fn step(&mut self) -> Result<()> {
        let mut encoder = self.decoder.heap.device().create_command_encoder(&Default::default());
        let mut shortage = 0;
        for (request, sequence) in &mut self.running {
            for _ in 0..TOKENS_PER_STEP.min(request.length - sequence.length) {
                if let Err(error) = self.decoder.decode(&mut encoder, sequence) {
                    shortage = shortage.max(bytes_to_free(error)?);
                    self.refusals += 1;
                    break;
                }
            }
        }
        let mut finished = Vec::new();
        for (request, sequence) in
            self.running.extract_if(.., |(request, sequence)| sequence.length == request.length)
        {
            finished.push((request, self.decoder.finish(&mut encoder, sequence)?));
        }
        if finished.is_empty() {
            self.evict(shortage);
        } else {
            self.is_full = false;
        }

        // There are no frames here, so each submit counts as one.
        self.decoder.heap.submit([encoder.finish()]);
        self.moves += self.decoder.heap.defragment(&Default::default())?.moves.len();
        finished.into_iter().try_for_each(|(request, cache)| self.check(&request, cache))
    }

    fn check(&self, request: &Request, cache: Readback) -> Result<()> {
        let found: Vec<f32> = bytemuck::pod_collect_to_vec(&cache.wait()?);
        let expected = self.model.decode(request.prompt, request.length);
        let expected: &[f32] = bytemuck::cast_slice(&expected);
        ensure!(found.len() == expected.len(), "a cache has the wrong size");
        for (found, expected) in found.iter().zip(expected) {
            ensure!((found - expected).abs() < 1e-4, "the GPU has {found}, the CPU {expected}");
        }
        Ok(())
    }
}

/// What has to be freed before a refused call can succeed. With 0, `defragment` makes the room.
fn bytes_to_free(error: Error) -> Result<u64, Error> {
    match error.remedy() {
        Remedy::Later => Ok(0),
        Remedy::Free { bytes } => Ok(bytes),
        Remedy::Never => Err(error),
    }
}

fn main() -> Result<()> {
    let gpu = pollster::block_on(Gpu::open()).map_err(|error| anyhow!("{error}"))?;
    let heap = gpu.heap(&HeapDescriptor { budget: Some(BUDGET), ..Default::default() });
    let random = &mut fastrand::Rng::with_seed(1);
    let model = Model::new(random);
    let request =
        |_| Request { prompt: model::noise(random, 1.0), length: random.usize(8..=MAX_TOKENS) };
    let waiting: VecDeque<_> = (0..REQUESTS).map(request).collect();
    let tokens: usize = waiting.iter().map(|request| request.length).sum();
    let decoder = Decoder::new(heap, &model)?;
    let mut server = Server {
        model,
        decoder,
        waiting,
        running: Vec::new(),
        moves: 0,
        refusals: 0,
        evictions: 0,
        is_full: false,
    };

    let (mut steps, mut peak) = (0, 0);
    while !server.waiting.is_empty() || !server.running.is_empty() {
        ensure!(steps < MAX_STEPS, "the sequences have stopped making progress");
        server.admit()?;
        server.step()?;
        steps += 1;
        peak = peak.max(server.decoder.heap.statistics().reserved_bytes);
    }
    let Server { moves, refusals, evictions, .. } = server;
    ensure!(moves > 0 && refusals > 0, "memory never ran short, so the run proves too little");

    let caches = ByteSize((tokens * size_of::<Token>()) as u64);
    println!("Decoded   {tokens} tokens of {REQUESTS} sequences in {steps} steps");
    println!("Memory    {caches} of caches in at most {} of {}", ByteSize(peak), ByteSize(BUDGET));
    println!("Moved     {moves} allocations");
    println!("Put off   {refusals} requests for memory, and restarted {evictions} sequences");
    println!("Verified  every cache against the CPU's");
    Ok(())
}
