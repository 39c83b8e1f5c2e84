//! Provoking and catching wgpu's errors.

use wgpu_heap::wgpu;

use super::{Region, Rig, Usages, apply, device_test};

impl Rig {
    /// Whether `act` raises a validation error, which then does not fail the test.
    pub async fn rejects(&self, act: impl FnOnce()) -> bool {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        act();
        scope.pop().await.is_some()
    }

    /// Whether `destroy` was called on a buffer that can be read.
    pub async fn is_destroyed(&self, buffer: &wgpu::Buffer) -> bool {
        let mut encoder = self.encoder();
        self.record_probe(&mut encoder, &[Region { buffer: buffer.clone(), offset: 0, size: 4 }]);
        self.rejects(|| self.submit(encoder)).await
    }

    /// Submits an encoder in such a way that none of its commands run.
    pub async fn submit_rejected(&self, encoder: wgpu::CommandEncoder) {
        let commands = self.invalid_commands(encoder);
        assert!(self.rejects(|| _ = self.queue.submit([commands])).await);
    }

    /// Finishes an encoder in such a way that its submit will be rejected.
    pub fn invalid_commands(&self, mut encoder: wgpu::CommandEncoder) -> wgpu::CommandBuffer {
        let buffer = self.mappable(4);
        encoder.clear_buffer(&buffer, 0, None);
        let commands = encoder.finish();
        buffer.destroy();
        commands
    }
}

#[apply(device_test)]
async fn the_rig_notices_an_uncaptured_error(rig: &Rig) {
    rig.queue.write_buffer(&rig.mappable(4), 4, &[0; 4]);
    rig.idle().await;
    rig.until(|| rig.take_errors().pop()).await;
}

#[apply(device_test)]
async fn the_rig_notices_the_copy_that_only_webgl2_itself_refuses(rig: &Rig) {
    let [indices, plain] = [Usages::INDEX, Usages::empty()].map(|usage| {
        rig.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 4,
            usage: usage | Usages::COPY_SRC | Usages::COPY_DST,
            mapped_at_creation: false,
        })
    });
    let mut encoder = rig.encoder();
    encoder.copy_buffer_to_buffer(&indices, 0, &plain, 0, 4);
    rig.submit(encoder);
    rig.idle().await;
    let invalid_operation = rig.is_webgl2().then_some("GL error 0x502");
    assert_eq!(rig.take_errors(), invalid_operation.as_slice());
}
