//! A device, and the canvas or window that it draws to.

use anyhow::{Context, Result, bail};
use wgpu_heap::wgpu::{self, CurrentSurfaceTexture as Current};

pub const DEPTH_FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Depth24Plus;

pub struct Screen {
    pub adapter: wgpu::Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub(super) configuration: wgpu::SurfaceConfiguration,
    pub(super) sample_count: u32,
    surface: wgpu::Surface<'static>,
    /// `None` while the surface has to be configured.
    attachments: Option<Attachments>,
}

#[derive(Clone)]
pub(super) struct Attachments {
    pub depth: wgpu::TextureView,
    pub multisampled: Option<wgpu::TextureView>,
}

/// What one frame draws to.
pub(super) struct Target {
    pub texture: wgpu::SurfaceTexture,
    pub attachments: Attachments,
}

impl Screen {
    /// Unless `antialias` says otherwise, only a software adapter goes without antialiasing.
    pub async fn open(
        instance: &wgpu::Instance,
        surface: wgpu::Surface<'static>,
        antialias: Option<bool>,
    ) -> Result<Self> {
        let options = wgpu::RequestAdapterOptions {
            compatible_surface: Some(&surface),
            ..Default::default()
        };
        let adapter = instance.request_adapter(&options).await?;
        let descriptor =
            wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = adapter.request_device(&descriptor).await?;
        let mut configuration = surface
            .get_default_config(&adapter, 1, 1)
            .context("the adapter cannot draw to this surface")?;
        // The shader's colours are already in sRGB.
        configuration.format = configuration.format.remove_srgb_suffix();
        configuration.present_mode = wgpu::PresentMode::AutoVsync;
        let mut screen = Self {
            adapter,
            device,
            queue,
            configuration,
            sample_count: 1,
            surface,
            attachments: None,
        };
        if antialias.unwrap_or(!screen.is_software()) {
            screen.sample_count = 4;
        }
        Ok(screen)
    }

    pub fn is_software(&self) -> bool {
        self.adapter.get_info().device_type == wgpu::DeviceType::Cpu
    }

    /// The next frame's target, or `None` if that frame cannot be shown.
    pub(super) fn acquire(&mut self, size: (u32, u32)) -> Result<Option<Target>> {
        let fit = |length: u32| length.clamp(1, self.device.limits().max_texture_dimension_2d);
        let size = (fit(size.0), fit(size.1));
        let attachments = match &self.attachments {
            Some(attachments) if size == self.size() => attachments.clone(),
            _ => self.configure(size),
        };
        match self.surface.get_current_texture() {
            Current::Success(texture) | Current::Suboptimal(texture) => {
                return Ok(Some(Target { texture, attachments }));
            }
            Current::Timeout | Current::Occluded => {}
            Current::Outdated => self.attachments = None,
            Current::Lost | Current::Validation => bail!("the surface has been lost"),
        }
        Ok(None)
    }

    pub(super) fn size(&self) -> (u32, u32) {
        (self.configuration.width, self.configuration.height)
    }

    fn configure(&mut self, (width, height): (u32, u32)) -> Attachments {
        (self.configuration.width, self.configuration.height) = (width, height);
        self.surface.configure(&self.device, &self.configuration);
        let create = |format| {
            let texture = self.device.create_texture(&wgpu::TextureDescriptor {
                label: Some("attachment"),
                size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
                mip_level_count: 1,
                sample_count: self.sample_count,
                dimension: wgpu::TextureDimension::D2,
                format,
                usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
                view_formats: &[],
                texture_binding_view_dimension: None,
            });
            texture.create_view(&Default::default())
        };
        let multisampled = (self.sample_count > 1).then(|| create(self.configuration.format));
        self.attachments.insert(Attachments { depth: create(DEPTH_FORMAT), multisampled }).clone()
    }
}
