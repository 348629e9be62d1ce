//! The multipliers (u) of all pairwise differences, in tiles that are updated in parallel.
//!
//! The differences η are never stored: η − u = γᵢ − γₗ + u_old − 2·u_new, so ADMM needs only each subject's sum of u.
//! A pair further apart than aλ₂ has u = 0, and a tile of such pairs takes neither memory nor time.

use rayon::prelude::*;

use super::fusion::distance;
use super::threshold::Shrinkage;
use crate::numeric::simd::vectorized;
use crate::penalty::Penalty;

/// Subjects per side of a tile. One subject's pairs in a tile are four AVX-512 vectors for each coefficient.
const SIDE: usize = 32;
/// A task of fewer tiles costs more to hand to a thread than to do.
const TILES_PER_TASK: usize = 8;

/// One number for each subject of a band.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes([f64; SIDE]);

const ZEROS: Lanes = Lanes([0.0; SIDE]);

/// The coefficients of [`SIDE`] consecutive subjects, and a ball that holds them.
struct Band {
    coefficients: Vec<Lanes>,
    subjects: usize,
    centre: Vec<f64>,
    radius: f64,
}

/// The pairs between two bands. Its vectors are empty while all its multipliers are zero.
#[derive(Default)]
struct Tile {
    bands: (usize, usize),
    /// Subject of the first band × coefficient.
    multipliers: Vec<Lanes>,
    /// Σ u for each subject of the first band, and Σ −u for each of the second, by coefficient.
    sums: [Vec<Lanes>; 2],
    squared_change: f64,
}

pub struct Pairs {
    subjects: usize,
    bands: Vec<Band>,
    tiles: Vec<Tile>,
}

impl Pairs {
    pub fn new(subjects: usize, width: usize) -> Self {
        let count = subjects.div_ceil(SIDE);
        let band = |index: usize| Band {
            coefficients: vec![ZEROS; width],
            subjects: SIDE.min(subjects - index * SIDE),
            centre: vec![0.0; width],
            radius: 0.0,
        };
        let tiles = (0..count).flat_map(|a| (a..count).map(move |b| Tile { bands: (a, b), ..Tile::default() }));
        Self { subjects, bands: (0..count).map(band).collect(), tiles: tiles.collect() }
    }

    /// The bytes needed if no tile is empty.
    pub fn most_bytes(subjects: usize, width: usize) -> f64 {
        let bands = subjects.div_ceil(SIDE) as f64;
        0.5 * bands * (bands + 1.0) * ((SIDE + 2) * width * size_of::<Lanes>() + size_of::<Tile>()) as f64
    }

    /// Updates every multiplier for the column-major `coefficients`, and writes each subject's sum to `sums`.
    ///
    /// Returns the squared change of the multipliers, which is the squared primal residual.
    pub fn update(&mut self, coefficients: &[f64], penalty: Penalty, level: f64, sums: &mut [f64]) -> f64 {
        for (index, band) in self.bands.iter_mut().enumerate() {
            band.load(coefficients.chunks_exact(self.subjects).map(|column| &column[index * SIDE..]));
        }
        let (bands, shrinkage) = (&self.bands, penalty.shrinkage(level, 1.0));
        self.tiles.par_iter_mut().with_min_len(TILES_PER_TASK).for_each(|tile| {
            let (first, second) = (&bands[tile.bands.0], &bands[tile.bands.1]);
            let gap = distance(&first.centre, &second.centre) - first.radius - second.radius;
            if gap <= penalty.reach() * level || !tile.multipliers.is_empty() {
                vectorized(
                    #[inline(always)]
                    || tile.update(first, second, shrinkage),
                );
            }
        });
        sums.fill(0.0);
        let (subjects, tiles) = (self.subjects, &self.tiles);
        let columns_per_task = (TILES_PER_TASK * SIDE).div_ceil(tiles.len());
        sums.par_chunks_mut(subjects).with_min_len(columns_per_task).enumerate().for_each(|(j, sums)| {
            for tile in tiles.iter().filter(|tile| !tile.multipliers.is_empty()) {
                for (band, lanes) in [(tile.bands.0, &tile.sums[0][j]), (tile.bands.1, &tile.sums[1][j])] {
                    sums[band * SIDE..].iter_mut().zip(&lanes.0).for_each(|(sum, part)| *sum += part);
                }
            }
        });
        tiles.iter().map(|tile| tile.squared_change).sum()
    }
}

impl Band {
    fn load<'a>(&mut self, columns: impl Iterator<Item = &'a [f64]>) {
        let mut squares = ZEROS;
        for ((lanes, centre), column) in self.coefficients.iter_mut().zip(&mut self.centre).zip(columns) {
            let values = &column[..self.subjects];
            lanes.0[..self.subjects].copy_from_slice(values);
            *centre = values[0];
            squares.0.iter_mut().zip(values).for_each(|(square, value)| *square += (value - values[0]).powi(2));
        }
        self.radius = squares.0.into_iter().fold(0.0, f64::max).sqrt();
    }
}

impl Tile {
    #[inline(always)]
    fn update(&mut self, first: &Band, second: &Band, shrinkage: Shrinkage) {
        let width = first.coefficients.len();
        self.multipliers.resize(first.subjects * width, ZEROS);
        for sums in &mut self.sums {
            sums.clear();
            sums.resize(width, ZEROS);
        }
        let [first_sums, second_sums] = &mut self.sums;
        let mut changes = [0.0; SIDE];
        for (i, multipliers) in self.multipliers.chunks_exact_mut(width).enumerate() {
            let mut squares = [0.0; SIDE];
            for ((u, own), others) in multipliers.iter().zip(&first.coefficients).zip(&second.coefficients) {
                let own = own.0[i];
                for ((square, other), u) in squares.iter_mut().zip(&others.0).zip(&u.0) {
                    *square += (own - other + u) * (own - other + u);
                }
            }
            // The share of each shifted difference that thresholding removes is what stays in the multiplier.
            let mut removed = [0.0; SIDE];
            for l in 0..SIDE {
                let size = squares[l].sqrt();
                removed[l] = (size - shrinkage.of(size)) / (size + f64::MIN_POSITIVE);
            }
            if self.bands.0 == self.bands.1 {
                removed[..=i].fill(0.0);
            }
            if second.subjects < SIDE {
                removed[second.subjects..].fill(0.0);
            }
            for (j, u) in multipliers.iter_mut().enumerate() {
                let (own, others, old) = (first.coefficients[j].0[i], second.coefficients[j].0, u.0);
                let (mut new, mut sums) = ([0.0; SIDE], second_sums[j].0);
                for l in 0..SIDE {
                    new[l] = removed[l] * (own - others[l] + old[l]);
                    changes[l] += (new[l] - old[l]) * (new[l] - old[l]);
                    sums[l] -= new[l];
                }
                (u.0, second_sums[j].0) = (new, sums);
                first_sums[j].0[i] = total(&new);
            }
        }
        self.squared_change = total(&changes);
        if self.squared_change == 0.0 && self.multipliers.iter().all(|u| u.0 == ZEROS.0) {
            *self = Self { bands: self.bands, ..Self::default() };
        }
    }
}

/// The sum of the lanes, in an order that vectorises.
#[inline(always)]
fn total(lanes: &[f64; SIDE]) -> f64 {
    let mut eight = [0.0; 8];
    for l in 0..8 {
        eight[l] = (lanes[l] + lanes[l + 8]) + (lanes[l + 16] + lanes[l + 24]);
    }
    ((eight[0] + eight[4]) + (eight[2] + eight[6])) + ((eight[1] + eight[5]) + (eight[3] + eight[7]))
}
