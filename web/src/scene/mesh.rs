//! Turning the terrain into triangles. The rougher a chunk is, the more it gets.

use std::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};

use super::terrain::{self, Color, random};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Vertex {
    position: [f32; 3],
    color: Color,
}

/// Indices count from the mesh's own first vertex.
#[derive(Default)]
pub struct Mesh {
    pub vertices: Vec<Vertex>,
    pub indices: Vec<u16>,
}

/// The number of grid points along each side of a chunk.
fn detail((row, column): (i32, i32)) -> u16 {
    let corners = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0)];
    let heights = corners.map(|(x, z)| terrain::height(column as f32 + x, row as f32 + z));
    let highest = heights.into_iter().fold(f32::MIN, f32::max);
    (4.5 + 7.0 * highest).clamp(3.0, 18.0) as u16
}

impl Mesh {
    pub fn chunk(chunk: (i32, i32)) -> Self {
        let mut mesh = Self::ground(chunk);
        mesh.plant_trees(chunk);
        mesh
    }

    fn ground(chunk @ (row, column): (i32, i32)) -> Self {
        let mut mesh = Self::default();
        let side = detail(chunk);
        let (left, near) = (column as f32, row as f32);
        for point in 0..side * side {
            // Jitter hides the grid. The outermost rows stay straight, so no stitch folds over.
            let place = |step: u16, salt| {
                let jitter = random(column * 999 + i32::from(point), row * 2 + salt) - 0.5;
                let reach = if step == 0 || step == side - 1 { 0.0 } else { 0.45 };
                (f32::from(step) + 0.5 + reach * jitter) / f32::from(side)
            };
            mesh.add_ground(left + place(point % side, 0), near + place(point / side, 1));
            if point % side > 0 && point >= side {
                let (beside, before) = (point - 1, point - side);
                mesh.indices.extend([before - 1, before, point, before - 1, point, beside]);
            }
        }
        // Neighbours agree on the points of their shared edge, so there are no cracks.
        for turns in 0..4 {
            let (row_step, column_step) = [(-1, 0), (0, 1), (1, 0), (0, -1)][turns];
            let segments = side.min(detail((row + row_step, column + column_step)));
            let turn = |along: u16, last: u16| {
                [(along, 0), (last, along), (last - along, last), (0, last - along)][turns]
            };
            let outer = (0..=segments).map(|along| turn(along, segments)).map(|(x, z)| {
                let share = |step| f32::from(step) / f32::from(segments);
                mesh.add_ground(left + share(x), near + share(z))
            });
            let outer: Vec<u16> = outer.collect();
            let inner = (0..side).map(|along| turn(along, side - 1)).map(|(x, z)| z * side + x);
            mesh.stitch(&outer, &inner.collect::<Vec<_>>());
        }
        mesh
    }

    /// A lighthouse or a summit tower, on some of the chunks that have dry land.
    pub fn landmark((row, column): (i32, i32)) -> Option<Self> {
        const RED: Color = [0.88, 0.22, 0.2];
        const WHITE: Color = [1.0, 0.98, 0.94];
        let (x, z) = (column as f32 + 0.5, row as f32 + 0.5);
        let ground = (random(row, column) < 0.07).then(|| terrain::height(x, z))?;
        (ground > 0.03).then(|| {
            let mut mesh = Self::default();
            for (storey, color) in (0u8..).zip([WHITE, RED, WHITE, RED]) {
                let radius = 0.055 - 0.006 * f32::from(storey);
                let base = [x, ground - 0.05 + 0.075 * f32::from(storey), z];
                mesh.add_tower(base, 0.075, [radius, radius - 0.006], 6, color);
            }
            mesh.add_tower([x, ground + 0.25, z], 0.04, [0.024, 0.024], 6, [1.6, 1.4, 0.6]);
            mesh.add_tower([x, ground + 0.29, z], 0.05, [0.042, 0.0], 6, RED);
            mesh
        })
    }

    fn add_ground(&mut self, x: f32, z: f32) -> u16 {
        let height = terrain::height(x, z);
        let waves = 0.012 * terrain::noise(x, z, 7.0);
        self.add([x, height.max(waves), z], terrain::color(x, z, height))
    }

    fn add(&mut self, position: [f32; 3], color: Color) -> u16 {
        self.vertices.push(Vertex { position, color });
        (self.vertices.len() - 1) as u16
    }

    /// Fills the strip between two rows of vertices, whose lengths may differ.
    fn stitch(&mut self, outer: &[u16], inner: &[u16]) {
        let (mut outside, mut inside) = (0, 0);
        for _ in 2..outer.len() + inner.len() {
            let (first, last) = (outer[outside], inner[inside]);
            let next = if (outside + 1) * inner.len() <= (inside + 1) * outer.len()
                && outside + 1 < outer.len()
            {
                outside += 1;
                outer[outside]
            } else {
                inside += 1;
                inner[inside]
            };
            self.indices.extend([first, next, last]);
        }
    }

    fn plant_trees(&mut self, (row, column): (i32, i32)) {
        for tree in 0..12 {
            let roll = |salt| random(column * 16 + tree, row * 4 + salt);
            let (x, z) = (column as f32 + roll(0), row as f32 + roll(1));
            if terrain::noise(z, x, 0.9) < -0.25 {
                continue;
            }
            let ground = terrain::height(x, z);
            if (0.11..0.85).contains(&ground) {
                let color = [0.1 + 0.14 * roll(2), 0.34 + 0.14 * roll(2), 0.24];
                let size = 0.12 + 0.09 * roll(3);
                self.add_tower([x, ground - 0.02, z], size, [0.3 * size, 0.0], 4, color);
            }
        }
    }

    /// The wall of a cone, or of a cut-off one. `radii` are those of its foot and its top.
    fn add_tower(&mut self, base: [f32; 3], height: f32, radii: [f32; 2], sides: u8, color: Color) {
        let [x, y, z] = base;
        let [foot, top] = [(y, radii[0]), (y + height, radii[1])].map(|(y, radius)| {
            let corners = (0..=if radius > 0.0 { sides } else { 0 }).map(|corner| {
                let (sine, cosine) = (TAU * f32::from(corner % sides) / f32::from(sides)).sin_cos();
                self.add([x + radius * cosine, y, z + radius * sine], color)
            });
            corners.collect::<Vec<_>>()
        });
        self.stitch(&foot, &top);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A strip from the sea to a crest.
    fn chunks() -> impl Iterator<Item = (i32, i32)> {
        (0..12).flat_map(|row| (-4..4).map(move |column| (row, column)))
    }

    #[test]
    fn the_ground_covers_its_chunk_once() {
        for chunk in chunks() {
            let Mesh { vertices, indices } = Mesh::ground(chunk);
            let mut total = 0.0;
            for triangle in indices.chunks(3) {
                let [a, b, c] = [0, 1, 2].map(|at| vertices[usize::from(triangle[at])].position);
                let area = ((b[0] - a[0]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[0] - a[0])) / 2.0;
                assert!(area > 0.0, "a triangle of {chunk:?} faces down");
                total += area;
            }
            assert!((total - 1.0).abs() < 1e-3, "{chunk:?} has an area of {total}");
        }
    }

    #[test]
    fn neighbours_share_the_points_of_their_edge() {
        for chunk @ (row, column) in chunks() {
            for (neighbour, axis, edge) in
                [((row, column + 1), 0, column + 1), ((row + 1, column), 2, row + 1)]
            {
                let [ours, theirs] = [chunk, neighbour].map(|chunk| {
                    let points = Mesh::ground(chunk).vertices.into_iter().map(|it| it.position);
                    let on_edge = points.filter(|point| point[axis] == edge as f32);
                    on_edge
                        .map(|point| point.map(f32::to_bits))
                        .collect::<std::collections::BTreeSet<_>>()
                });
                assert!(ours.len() > 2);
                assert_eq!(ours, theirs);
            }
        }
    }
}
