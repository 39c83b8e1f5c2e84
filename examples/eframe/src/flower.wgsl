// Coloured triangles, placed from (0, 0) at the top left to (1, 1) at the bottom right.

struct Petal {
    @builtin(position) position: vec4f,
    @location(0) color: vec4f,
}

@vertex
fn place(@location(0) position: vec2f, @location(1) color: vec4f) -> Petal {
    return Petal(vec4f(2.0 * position.x - 1.0, 1.0 - 2.0 * position.y, 0.0, 1.0), color);
}

@fragment
fn shade(petal: Petal) -> @location(0) vec4f {
    return petal.color;
}
