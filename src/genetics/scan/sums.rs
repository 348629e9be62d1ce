//! Sums of squares and products of a variant and the outcomes, after the covariates.
//!
//! As in PLINK, a variant is tested on the samples that have a call for it, and the covariates are fitted to those.

use faer::{Accum, Mat, MatMut, MatRef};

use super::outcomes::Outcomes;
use crate::error::Result;
use crate::genetics::settings::MANY_SAMPLES;
use crate::matrix::{Block, Genotypes, Matrix, Precision};
use crate::numeric::krylov::side_by_side;
use crate::numeric::linalg::{column, multiply, product};
use crate::numeric::projection::Projection;
use crate::numeric::simd::{axpy, dot, vectorized};
use crate::runtime::Monitor;

/// What is left of a column, as a share of its squares, when it counts as a combination of earlier ones.
const DEPENDENT: f64 = 1e-9;
/// Where the covariates leave less than this share of a variant, their products with it are made again unrounded.
const CANCELLING: f64 = 0.2;
/// Up to this many covariates and outcomes fit a register, where a matrix product would be mostly overhead.
const NARROW: usize = 4;

pub struct Sums {
    /// The samples with a call, less the rank of the covariates among them.
    pub dimension: f64,
    /// The variant's. Zero if it is constant, or follows from the covariates.
    pub squares: f64,
    /// For each outcome: its product with the variant, and its variance among those samples over that among all.
    pub outcomes: Vec<(f64, f64)>,
}

/// One trait's part of the [`Sums`].
pub struct TraitSums<'a> {
    pub dimension: f64,
    pub squares: f64,
    pub outcomes: &'a [(f64, f64)],
}

impl Sums {
    pub fn by_trait<'a>(&'a self, traits: &'a [Outcomes]) -> impl Iterator<Item = TraitSums<'a>> {
        traits.iter().scan(&self.outcomes[..], |rest, outcomes| {
            let own;
            (own, *rest) = rest.split_at(outcomes.vectors().count());
            Some(TraitSums { dimension: self.dimension, squares: self.squares, outcomes: own })
        })
    }
}

pub struct Products<'a> {
    genotypes: &'a Genotypes<'a>,
    covariates: &'a Projection,
    /// A column for each sample: the covariates' basis, and then the outcomes' residuals.
    by_sample: Mat<f64>,
    /// The same with zeros after, if it is narrow.
    narrow: Option<Vec<[f64; NARROW]>>,
    outcome_squares: Vec<f64>,
    /// A column for each standardised variant: its products with the same.
    by_variant: Mat<f64>,
}

impl<'a> Products<'a> {
    pub fn new(
        genotypes: &'a Genotypes<'a>,
        covariates: &'a Projection,
        traits: &[Outcomes],
        monitor: &Monitor,
    ) -> Result<Self> {
        let (rows, rank) = (genotypes.rows(), covariates.rank());
        let outcomes = side_by_side(traits.iter().flat_map(Outcomes::vectors), rows);
        let mut residuals = outcomes.clone();
        let coordinates = covariates.remove_from(residuals.as_mut());
        // Scores are multiplied as they are, since zeros and ones take the fewest digits. The intercept takes none.
        let mut vectors = faer::concat![[covariates.basis(), outcomes]];
        vectors.col_mut(0).fill(0.0);
        let mut precisions = vec![if rows < MANY_SAMPLES { Precision::Single } else { Precision::Half }; rank];
        for outcomes in traits {
            precisions.push(Precision::Double);
            precisions.extend(outcomes.vectors().skip(1).map(|_| Precision::Half));
        }
        let block = Block { vectors: vectors.as_ref(), precisions };
        let mut by_variant =
            genotypes.transpose_times(&genotypes.all_columns(), &block, monitor)?.transpose().to_owned();
        let (explained, crossed) = by_variant.as_mut().split_at_row_mut(rank);
        multiply(crossed, Accum::Add, -1.0, coordinates.transpose(), explained.as_ref());
        let by_sample = faer::concat![[covariates.basis(), residuals]].transpose().to_owned();
        let padded = |row| std::array::from_fn(|k| by_sample.col_as_slice(row).get(k).copied().unwrap_or(0.0));
        Ok(Self {
            genotypes,
            covariates,
            narrow: (by_sample.nrows() <= NARROW).then(|| (0..rows).map(padded).collect()),
            by_sample,
            outcome_squares: residuals.col_iter().map(|residuals| residuals.squared_norm_l2()).collect(),
            by_variant,
        })
    }

    pub fn sums(&self, variant: usize) -> Sums {
        let (rows, rank) = (self.genotypes.rows() as f64, self.covariates.rank());
        let (sd, mut products) = (self.genotypes.moments()[variant].sd, self.by_variant.col_as_slice(variant));
        let exact;
        if dot(&products[..rank], &products[..rank]) > (1.0 - CANCELLING) * rows {
            let mut values = vec![0.0; self.genotypes.rows()];
            self.genotypes.fill(&[variant], &mut [&mut values]);
            exact = product(self.by_sample.as_ref(), column(&values));
            products = exact.col_as_slice(0);
        }
        let (explained, crossed) = products.split_at(rank);
        let mut sums = Sums {
            dimension: rows - rank as f64,
            squares: rows - dot(explained, explained),
            outcomes: crossed.iter().copied().zip(self.outcome_squares.iter().copied()).collect(),
        };
        if self.genotypes.summaries[variant].missing > 0 && sd > 0.0 {
            self.drop_samples(&mut sums, explained, &self.genotypes.source.missing_rows(variant));
        }
        sums.squares = if sums.squares > DEPENDENT * rows { sums.squares * sd * sd } else { 0.0 };
        for ((product, variance), all) in sums.outcomes.iter_mut().zip(&self.outcome_squares) {
            *product *= sd;
            *variance *= (rows - rank as f64) / (all * sums.dimension);
        }
        sums
    }

    /// Takes the `absent` samples out of `sums`, which hold squares in place of variances so far.
    ///
    /// The covariates can be fitted again without them, or each can get an indicator. The smaller system is solved.
    fn drop_samples(&self, sums: &mut Sums, explained: &[f64], absent: &[usize]) {
        let (rank, count) = (explained.len(), sums.outcomes.len());
        // The table has a column for each term to be regressed out: its products with those terms, the outcomes and
        // the variant.
        let size = absent.len().min(rank);
        let mut table = Mat::from_fn(size + count + 1, size, |i, j| f64::from(i == j));
        if absent.len() < rank {
            let gone = self.gather(absent);
            let (basis, outcomes) = gone.as_ref().split_at_row(rank);
            multiply(table.subrows_mut(0, size), Accum::Add, -1.0, basis.transpose(), basis);
            table.subrows_mut(size, count).copy_from(outcomes);
            multiply(table.subrows_mut(size + count, 1), Accum::Add, -1.0, column(explained).transpose(), basis);
        } else {
            self.subtract_products(absent, table.subrows_mut(0, size + count), &mut sums.outcomes);
            table.subrows_mut(size + count, 1).copy_from(MatRef::from_row_major_slice(explained, 1, rank));
            sums.squares += dot(explained, explained);
            sums.dimension += rank as f64 - absent.len() as f64;
        }
        vectorized(
            #[inline(always)]
            || regress_out(table, sums),
        );
    }

    fn gather(&self, rows: &[usize]) -> Mat<f64> {
        let mut gathered = Mat::zeros(self.by_sample.nrows(), rows.len());
        for (slot, &row) in rows.iter().enumerate() {
            gathered.col_as_slice_mut(slot).copy_from_slice(self.by_sample.col_as_slice(row));
        }
        gathered
    }

    /// Takes those of the `absent` samples from the products with the covariates, and from the outcomes' squares.
    fn subtract_products(&self, absent: &[usize], mut products: MatMut<f64>, outcomes: &mut [(f64, f64)]) {
        let rank = products.ncols();
        let Some(narrow) = &self.narrow else {
            let gone = self.gather(absent);
            multiply(products, Accum::Add, -1.0, gone.as_ref(), gone.subrows(0, rank).transpose());
            for slot in 0..absent.len() {
                let values = &gone.col_as_slice(slot)[rank..];
                outcomes.iter_mut().zip(values).for_each(|((_, squares), value)| *squares -= value * value);
            }
            return;
        };
        let gram = vectorized(
            #[inline(always)]
            || {
                let mut gram = [[0.0; NARROW]; NARROW];
                for values in absent.iter().map(|&row| &narrow[row]) {
                    for (sums, factor) in gram.iter_mut().zip(values) {
                        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
                    }
                }
                gram
            },
        );
        products -= MatRef::from_row_major_array(&gram).submatrix(0, 0, products.nrows(), rank);
        (rank..).zip(outcomes).for_each(|(k, (_, squares))| *squares -= gram[k][k]);
    }
}

#[inline(always)]
fn regress_out(mut table: Mat<f64>, sums: &mut Sums) {
    let size = table.ncols();
    let mut pivot_column = Vec::new();
    for pivot in 0..size {
        if table[(pivot, pivot)] <= DEPENDENT {
            continue;
        }
        table.col_as_slice(pivot).clone_into(&mut pivot_column);
        let (inverse, variant) = (pivot_column[pivot].recip(), pivot_column[pivot_column.len() - 1]);
        for later in pivot + 1..size {
            axpy(&mut table.col_as_slice_mut(later)[later..], -pivot_column[later] * inverse, &pivot_column[later..]);
        }
        sums.dimension -= 1.0;
        sums.squares -= variant * variant * inverse;
        for ((product, squares), outcome) in sums.outcomes.iter_mut().zip(&pivot_column[size..]) {
            *product -= variant * outcome * inverse;
            *squares -= outcome * outcome * inverse;
        }
    }
}
