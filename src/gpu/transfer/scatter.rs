//! The compute route: many short regions in one dispatch of `shaders/scatter.wgsl`.
//!
//! The shader reads a table of regions from its input buffer. Words from the host follow the table
//! there.

use std::num::NonZeroU64;
use std::ops::Range;

use super::recorder::Recorder;
use super::region::{Region, Source};
use crate::gpu::capabilities::{BINDING_ALIGNMENT, INPUT_BYTES, MAX_WORKGROUPS, WORKGROUP_SIZE};
use crate::gpu::confirmation::{Checked, Status};
use crate::gpu::idle::LastUse;
use crate::gpu::pages::PageBuffer;
use crate::span::{WORD, bytes};
use crate::wgpu::{self, BufferUsages as Usages};

const LABEL: &str = "wgpu-heap scatter";
const INPUT_WORDS: u32 = (INPUT_BYTES / WORD) as u32;
const REGION_WORDS: u32 = (size_of::<Region>() as u64 / WORD) as u32;
/// The source offset by which the shader knows a region that is cleared.
const ZEROS: u32 = u32::MAX;

type Pipeline = (wgpu::ComputePipeline, wgpu::BindGroupLayout);

#[derive(Default)]
pub struct Scatter {
    /// It is compiled on first use. One that failed is kept, so that it is not tried again.
    pipeline: Option<Checked<Pipeline>>,
    input: Option<Checked<wgpu::Buffer>>,
    /// The end of the words in the input buffer that the last dispatch reads.
    input_end: u32,
    /// The input of one dispatch, on the host. It is kept for its capacity.
    packed: Vec<u32>,
    max_binding_bytes: u64,
    last_use: LastUse,
}

impl Scatter {
    pub fn new(max_binding_bytes: u64) -> Self {
        Self { max_binding_bytes, ..Self::default() }
    }

    /// The shader, if its pipeline, its input buffer and the staging to fill that are all known to
    /// exist. Otherwise the regions take commands, which need none of them.
    pub fn prepare(&mut self, recorder: &mut Recorder, lanes: u32) -> Option<Shader<'_>> {
        if self.pipeline.as_mut().is_some_and(|pipeline| pipeline.update() == Status::Failed) {
            self.trim();
            return None;
        }
        self.last_use.set_to_now();
        recorder.reserve_staging().ok()?;
        let factory = &mut recorder.factory;
        if self.input.is_none() {
            let usage = Usages::STORAGE | Usages::COPY_DST;
            self.input = factory.create_buffer("wgpu-heap scatter input", INPUT_BYTES, usage).ok();
        }
        self.input.take_if(|input| input.update() == Status::Failed);
        let input = self.input.as_ref()?;
        let compile = || factory.create(LABEL, |device| compile(device, lanes));
        let pipeline = self.pipeline.get_or_insert_with(compile);
        ([pipeline.status, input.status] == [Status::Confirmed; 2]).then_some(Shader {
            pipeline: &pipeline.raw,
            input: &input.raw,
            input_end: &mut self.input_end,
            packed: &mut self.packed,
            max_binding_bytes: self.max_binding_bytes,
            lanes,
        })
    }

    pub fn end_frame(&mut self, frame: u64) {
        if self.input.is_some() && self.last_use.is_idle_after(frame) {
            self.trim();
        }
    }

    pub fn trim(&mut self) {
        if let Some(input) = self.input.take() {
            input.raw.destroy();
        }
        self.packed = Vec::new();
    }

    pub fn buffer_bytes(&self) -> u64 {
        self.input.as_ref().map_or(0, |_| INPUT_BYTES)
    }
}

/// A [`Scatter`] that is ready to dispatch.
pub struct Shader<'a> {
    pipeline: &'a Pipeline,
    input: &'a wgpu::Buffer,
    input_end: &'a mut u32,
    packed: &'a mut Vec<u32>,
    max_binding_bytes: u64,
    lanes: u32,
}

impl Shader<'_> {
    /// Records as many dispatches as `regions` need.
    pub fn record(
        &mut self,
        recorder: &mut Recorder,
        source: Source,
        target: &PageBuffer,
        mut regions: &[Region],
    ) {
        while !regions.is_empty() {
            let (count, read, written) = self.measure(source, regions);
            self.pack(source, &regions[..count], read.start, written.start);
            regions = &regions[count..];

            let input = self.upload(recorder);
            let table = input.start..input.start + count as u32 * REGION_WORDS;
            let source = match source {
                Source::Buffer(source) => (&source.checked.raw, read),
                Source::Host(_) | Source::Zeros => (self.input, input),
            };
            let bindings = [(self.input, table), source, (&target.checked.raw, written)];
            self.dispatch(recorder, count as u32, bindings);
        }
    }

    /// How many of `regions` one dispatch takes, and which words of the source and of the target it
    /// binds for them. Binding no more keeps wgpu from zeroing parts of a page that were never used.
    fn measure(&self, source: Source, regions: &[Region]) -> (usize, Range<u32>, Range<u32>) {
        let widened = |(start, end): (u32, u32), offset: u32, size| {
            let bounds = (start.min(offset - offset % BINDING_ALIGNMENT), end.max(offset + size));
            (bytes(bounds.1 - bounds.0) <= self.max_binding_bytes).then_some(bounds)
        };
        let (mut read, mut written) = ((u32::MAX, 0), (u32::MAX, 0));
        let (mut count, mut words) = (0, 0);
        for region in regions.iter().take((MAX_WORKGROUPS * WORKGROUP_SIZE / self.lanes) as usize) {
            words += REGION_WORDS + if matches!(source, Source::Host(_)) { region.size } else { 0 };
            let next_read = match source {
                Source::Buffer(_) => widened(read, region.source, region.size),
                Source::Host(_) | Source::Zeros => Some(read),
            };
            match next_read.zip(widened(written, region.target, region.size)) {
                Some(bounds) if words <= INPUT_WORDS => (read, written) = bounds,
                _ => break,
            }
            count += 1;
        }
        (count, read.0..read.1, written.0..written.1)
    }

    /// Lays out the input of a dispatch. The offsets in its table count from the bindings' starts.
    fn pack(&mut self, source: Source, regions: &[Region], read_start: u32, written_start: u32) {
        let mut next_word = regions.len() as u32 * REGION_WORDS;
        self.packed.clear();
        self.packed.extend(regions.iter().flat_map(|region| {
            let offset = match source {
                Source::Host(_) => next_word,
                Source::Buffer(_) => region.source - read_start,
                Source::Zeros => ZEROS,
            };
            next_word += region.size;
            [offset, region.target - written_start, region.size]
        }));
        if let Source::Host(words) = source {
            regions.iter().for_each(|region| self.packed.extend_from_slice(region.words_in(words)));
        }
    }

    /// Uploads the packed input, and returns which words of the input buffer it takes.
    fn upload(&mut self, recorder: &mut Recorder) -> Range<u32> {
        // `write_buffer` overtakes unsubmitted dispatches, so their input must not be overwritten.
        let length = self.packed.len() as u32;
        let after_last = self.input_end.next_multiple_of(BINDING_ALIGNMENT);
        if recorder.has_unsubmitted_passes() && after_last + length > INPUT_WORDS {
            recorder.submit();
        }
        let start = if recorder.has_unsubmitted_passes() { after_last } else { 0 };
        recorder.upload(self.input, bytes(start), bytemuck::cast_slice(self.packed));
        *self.input_end = start + length;
        start..start + length
    }

    fn dispatch(
        &self,
        recorder: &mut Recorder,
        count: u32,
        bound: [(&wgpu::Buffer, Range<u32>); 3],
    ) {
        let ((pipeline, layout), device) = (self.pipeline, &recorder.factory.device);
        let entries = [0, 1, 2].map(|binding| {
            let (buffer, words) = &bound[binding as usize];
            let size = NonZeroU64::new(bytes(words.end - words.start));
            let resource = wgpu::BufferBinding { buffer, offset: bytes(words.start), size };
            wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(resource) }
        });
        let group = {
            let _ignored = device.ignore_errors_of_loss();
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
            device.raw.create_bind_group(&descriptor)
        };
        recorder.compute_pass(|pass| {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups((count * self.lanes).div_ceil(WORKGROUP_SIZE), 1, 1);
        });
    }
}

fn compile(device: &wgpu::Device, lanes: u32) -> Pipeline {
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: Some(LABEL),
        source: wgpu::ShaderSource::Wgsl(include_str!("../../../shaders/scatter.wgsl").into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(LABEL),
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[("LANES", lanes.into())],
            ..Default::default()
        },
        cache: None,
    });
    let layout = pipeline.get_bind_group_layout(0);
    (pipeline, layout)
}
