// Faceted land under an evening sky. Colours are in sRGB throughout.

struct View {
    eye: vec3f,
    distance: f32,
    right: vec3f,
    half_width: f32,
    up: vec3f,
    half_height: f32,
    forward: vec3f,
}

@group(0) @binding(0) var<uniform> view: View;

const NEAR = 0.1;
const SUN = vec3f(-0.3, 0.045, 0.953);
// Higher and further aside than the sun, so that the slopes that face the camera get some.
const LIGHT = vec3f(-0.8, 0.58, 0.15);

fn sky(direction: vec3f) -> vec3f {
    let height = max(direction.y + 0.15, 0.0);
    let horizon = mix(vec3f(0.98, 0.80, 0.68), vec3f(0.76, 0.66, 0.76), min(height * 4.5, 1.0));
    let above = mix(horizon, vec3f(0.24, 0.36, 0.62), smoothstep(0.14, 0.55, height));
    let glow = 1.0 / (1.0 + 45.0 * (1.0 - dot(direction, SUN)));
    return mix(above, vec3f(1.0, 0.92, 0.74), 0.85 * glow);
}

struct Land {
    @builtin(position) position: vec4f,
    @location(0) from_eye: vec3f,
    @location(1) color: vec3f,
    // The sky behind this point, and how much of it shows through.
    @location(2) haze: vec4f,
}

@vertex
fn land_vertex(@location(0) position: vec3f, @location(1) color: vec3f) -> Land {
    let from_eye = position - view.eye;
    let depth = dot(from_eye, view.forward);
    let across = dot(from_eye, view.right) / view.half_width;
    let upward = dot(from_eye, view.up) / view.half_height;
    // Haze is complete where chunks are loaded, so that none is seen to appear.
    let far = min(length(from_eye.xz) / view.distance, 1.0);
    let haze = 0.25 * far * far + 0.75 * smoothstep(0.66, 1.0, far);
    let clip = vec4f(across, upward, depth - NEAR, depth);
    return Land(clip, from_eye, color, vec4f(sky(normalize(from_eye)), haze));
}

@fragment
fn land_fragment(land: Land) -> @location(0) vec4f {
    let facet = normalize(cross(dpdx(land.from_eye), dpdy(land.from_eye)));
    let normal = faceForward(facet, land.from_eye, facet);
    let ambient = vec3f(0.36, 0.4, 0.58) + 0.22 * normal.y - 0.14 * normal.z;
    let light = ambient + vec3f(0.72, 0.56, 0.3) * max(dot(normal, LIGHT), 0.0);
    return vec4f(mix(land.color * light, land.haze.rgb, land.haze.a), 1.0);
}

struct Sky {
    @builtin(position) position: vec4f,
    @location(0) ray: vec3f,
}

// One triangle that covers the picture, behind everything.
@vertex
fn sky_vertex(@builtin(vertex_index) index: u32) -> Sky {
    let corner = 4.0 * vec2f(f32(index & 1u), f32(index >> 1u)) - 1.0;
    let aside = corner.x * view.half_width * view.right + corner.y * view.half_height * view.up;
    return Sky(vec4f(corner, 1.0, 1.0), view.forward + aside);
}

@fragment
fn sky_fragment(point: Sky) -> @location(0) vec4f {
    let direction = normalize(point.ray);
    let disc = 1.0 - smoothstep(0.026, 0.03, distance(direction, SUN));
    return vec4f(mix(sky(direction), vec3f(1.0, 0.99, 0.92), disc), 1.0);
}
