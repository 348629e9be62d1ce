//! Vectors as one-byte digits, and their exact products with tiles of genotypes.
//!
//! A processor multiplies four times as many bytes as single-precision numbers in a cycle, and integer sums do not
//! depend on their order. A vector takes only the digits that its use needs, and one if it holds just zeros and ones.

use faer::MatRef;

use crate::numeric::special::ROUNDER;

/// A tile has this many rows, and this many quads: words of four genotypes that are summed.
pub const SIDE: usize = 64;
/// The entries that a tile sums over. Their products with a digit just fit the two 16-bit halves of a lane.
pub const DEPTH: usize = 4 * SIDE;
/// The digits that fill a register, at a quad each.
pub const LANES: usize = 8;
const LARGEST: f64 = 127.0;

pub type Tile = [[u32; SIDE]; SIDE];
/// One register of digits for each quad of a tile.
type Strip = [[[i8; 4]; LANES]; SIDE];

pub struct Digits {
    /// Stretch of `DEPTH` entries after stretch, a strip for each `LANES` digits.
    strips: Vec<Strip>,
    /// For each digit: its vector, its unit, and its sum over the entries.
    columns: Vec<(usize, f64, i64)>,
    vectors: usize,
}

impl Digits {
    /// Up to `most[k]` digits of vector k. Entry i goes to `place(i)`, of `length` places.
    pub fn new(vectors: MatRef<f64>, most: &[usize], length: usize, place: impl Fn(usize) -> usize) -> Self {
        let (mut columns, mut planes) = (Vec::new(), Vec::<Vec<i8>>::new());
        for (vector, (values, &most)) in vectors.col_iter().zip(most).enumerate() {
            let mut unit = values.norm_max() / LARGEST;
            let mut rest: Vec<f64> = values.iter().map(|value| if unit > 0.0 { value / unit } else { 0.0 }).collect();
            for _ in 0..most {
                if rest.iter().all(|&rest| rest == 0.0) {
                    break;
                }
                let digit = |rest: &mut f64| {
                    let shifted = *rest + ROUNDER;
                    *rest = (*rest - (shifted - ROUNDER)) * (2.0 * LARGEST);
                    shifted.to_bits() as i8
                };
                let plane: Vec<i8> = rest.iter_mut().map(digit).collect();
                columns.push((vector, unit, plane.iter().map(|&digit| i64::from(digit)).sum()));
                planes.push(plane);
                unit /= 2.0 * LARGEST;
            }
        }
        let registers = columns.len().div_ceil(LANES);
        let mut strips = vec![[[[0; 4]; LANES]; SIDE]; registers * length.div_ceil(DEPTH)];
        for (register, planes) in planes.chunks(LANES).enumerate() {
            for entry in 0..vectors.nrows() {
                let at = place(entry);
                let quad = &mut strips[at / DEPTH * registers + register][at % DEPTH / 4];
                quad.iter_mut().zip(planes).for_each(|(lane, plane)| lane[at % 4] = plane[entry]);
            }
        }
        Self { strips, columns, vectors: vectors.ncols() }
    }

    pub fn vectors(&self) -> usize {
        self.vectors
    }

    pub fn registers(&self) -> usize {
        self.columns.len().div_ceil(LANES)
    }

    /// The sum of each vector, as it was rounded.
    pub fn totals(&self) -> Vec<f64> {
        let mut totals = vec![0.0; self.vectors];
        self.columns.iter().for_each(|&(vector, unit, sum)| totals[vector] += unit * sum as f64);
        totals
    }

    /// Adds to each vector's entry of `target` what one row's `sums` over its digits amount to.
    #[inline]
    pub fn add_value(&self, sums: &[[i32; LANES]], target: &mut [f64]) {
        for (&(vector, unit, _), &sum) in self.columns.iter().zip(sums.as_flattened()) {
            target[vector] += unit * f64::from(sum);
        }
    }

    /// Adds a tile's products with one stretch to `sums`, which has `registers()` entries for each of its rows.
    ///
    /// The tile is laid out by row, or else by quad.
    #[inline(always)]
    pub fn accumulate<const BY_ROW: bool>(&self, stretch: usize, tile: &Tile, sums: &mut [[i32; LANES]]) {
        let registers = self.registers();
        let strips = &self.strips[stretch * registers..][..registers];
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new() {
            let (pairs, last) = strips.as_chunks::<2>();
            for (pair, strips) in pairs.iter().enumerate() {
                in_registers::<BY_ROW, 2>(simd, tile, strips, &mut sums[2 * pair..], registers);
            }
            if let Some(strips) = last.first_chunk() {
                in_registers::<BY_ROW, 1>(simd, tile, strips, &mut sums[registers - 1..], registers);
            }
            return;
        }
        portably::<BY_ROW>(tile, strips, sums);
    }
}

#[inline(always)]
fn quad_at<const BY_ROW: bool>(tile: &Tile, row: usize, quad: usize) -> u32 {
    if BY_ROW { tile[row][quad] } else { tile[quad][row] }
}

#[inline(always)]
fn portably<const BY_ROW: bool>(tile: &Tile, strips: &[Strip], sums: &mut [[i32; LANES]]) {
    for (register, strip) in strips.iter().enumerate() {
        for row in 0..SIDE {
            let mut partial = [[0i16; 4]; LANES];
            for (quad, digits) in strip.iter().enumerate() {
                let genotypes = [quad_at::<BY_ROW>(tile, row, quad).to_le_bytes(); LANES];
                let factors = genotypes.as_flattened().iter().zip(digits.as_flattened());
                for (sum, (&genotype, &digit)) in partial.as_flattened_mut().iter_mut().zip(factors) {
                    *sum += i16::from(genotype) * i16::from(digit);
                }
            }
            for (sum, partial) in sums[row * strips.len() + register].iter_mut().zip(partial) {
                *sum += partial.map(i32::from).iter().sum::<i32>();
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn in_registers<const BY_ROW: bool, const WIDTH: usize>(
    pulp::x86::V3 { avx, avx2, .. }: pulp::x86::V3,
    tile: &Tile,
    strips: &[Strip; WIDTH],
    sums: &mut [[i32; LANES]],
    registers: usize,
) {
    /// Eight sums and their operands fit the sixteen registers.
    const ROWS: usize = 4;
    for first in (0..SIDE / ROWS).map(|group| group * ROWS) {
        let mut partial = [[avx._mm256_setzero_si256(); WIDTH]; ROWS];
        for quad in 0..SIDE {
            for (row, partial) in partial.iter_mut().enumerate() {
                let genotypes = avx._mm256_set1_epi32(quad_at::<BY_ROW>(tile, first + row, quad) as i32);
                for (sum, strip) in partial.iter_mut().zip(strips) {
                    *sum = avx2._mm256_add_epi16(*sum, avx2._mm256_maddubs_epi16(genotypes, pulp::cast(strip[quad])));
                }
            }
        }
        for (row, partial) in partial.iter().enumerate() {
            for (sum, &partial) in sums[(first + row) * registers..][..WIDTH].iter_mut().zip(partial) {
                let widened = avx2._mm256_madd_epi16(partial, avx._mm256_set1_epi16(1));
                *sum = pulp::cast(avx2._mm256_add_epi32(pulp::cast(*sum), widened));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use faer::Mat;

    use super::*;
    use crate::numeric::random::{jitter, scramble};

    #[test]
    fn both_kernels_agree_and_the_largest_sums_fit() {
        let vectors = Mat::from_fn(DEPTH, 9, |i, k| if k == 0 { -1.0 } else { jitter((9 * i + k) as u64) });
        let digits = Digits::new(vectors.as_ref(), &[2; 9], DEPTH, |i| i);
        let mut tile: Tile =
            std::array::from_fn(|a| std::array::from_fn(|b| scramble((a * SIDE + b) as u64) as u32 & 0x0102_0102));
        tile[0] = [0x0202_0202; SIDE];
        let [mut quick, mut plain] = [(); 2].map(|()| vec![[0; LANES]; SIDE * digits.registers()]);
        digits.accumulate::<true>(0, &tile, &mut quick);
        portably::<true>(&tile, &digits.strips, &mut plain);
        assert_eq!(quick, plain);
        assert_eq!(quick[0][0], -2 * 127 * DEPTH as i32);
    }
}
