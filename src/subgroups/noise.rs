//! The two families of error distribution.

use std::f64::consts::{PI, TAU};

use crate::numeric::special;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tails {
    Normal,
    /// Student's t with three degrees of freedom.
    Heavy,
}

impl Tails {
    pub const BOTH: [Self; 2] = [Self::Normal, Self::Heavy];

    /// The degrees of freedom of heavy tails: the fewest whole ones with a variance.
    pub const DEGREES: f64 = 3.0;

    /// What choosing this family adds to a score.
    pub fn cost(self) -> f64 {
        if self == Self::Heavy { 2.0 } else { 0.0 }
    }

    /// −2 log density at zero, for unit scale.
    pub fn deviance_at_zero(self) -> f64 {
        match self {
            Self::Normal => TAU.ln(),
            Self::Heavy => (0.75 * PI * PI).ln(),
        }
    }

    /// What a residual adds to [`Self::deviance_at_zero`], given its square in units of the scale.
    #[inline(always)]
    pub fn deviance(self, square: f64) -> f64 {
        match self {
            Self::Normal => square,
            Self::Heavy => 4.0 * special::ln(1.0 + square / 3.0),
        }
    }

    /// The weight (U) of that residual in least squares. Under heavy tails the density is proportional to its square.
    #[inline(always)]
    pub fn weight(self, square: f64) -> f64 {
        match self {
            Self::Normal => 1.0,
            Self::Heavy => 4.0 / (3.0 + square),
        }
    }

    /// The derivative of weight times residual by the residual, given that weight.
    pub fn curvature(self, weight: f64) -> f64 {
        if self == Self::Heavy { weight * (1.5 * weight - 1.0) } else { 1.0 }
    }
}
