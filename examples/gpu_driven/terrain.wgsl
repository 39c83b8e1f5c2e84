// Terrain seen from straight above, coloured by height.

struct Surface {
    @builtin(position) position: vec4f,
    @location(0) height: f32,
}

@vertex
fn place(@location(0) vertex: vec3f, @location(1) origin: vec2f) -> Surface {
    return Surface(vec4f(origin + vertex.xy, 0.0, 1.0), vertex.z);
}

@fragment
fn shade(surface: Surface) -> @location(0) vec4f {
    let valley = vec3f(0.05, 0.3, 0.15);
    let peak = vec3f(0.95, 0.9, 0.8);
    return vec4f(mix(valley, peak, surface.height), 1.0);
}
