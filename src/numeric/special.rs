//! Special functions without branches or calls, so that loops over them vectorise.
//!
//! They are accurate to about 1e-13. Outside hot loops, prefer the standard library and libm.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

pub const FRAC_1_SQRT_TAU: f64 = 0.398_942_280_401_432_7;

/// Adding this to a small float leaves its nearest integer in the low bits.
pub const ROUNDER: f64 = 6_755_399_441_055_744.0;

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    let mut value = coefficients[0];
    for coefficient in &coefficients[1..] {
        value = value * x + coefficient;
    }
    value
}

/// eˣ, with x clamped to ±700 so that the result is finite and never subnormal.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    const TAYLOR: [f64; 12] = {
        let (mut terms, mut power) = ([1.0; 12], 1);
        while power < 12 {
            terms[11 - power] = terms[12 - power] / power as f64;
            power += 1;
        }
        terms
    };
    let x = x.clamp(-700.0, 700.0);
    let shifted = x * LOG2_E + ROUNDER;
    let two_to_the_power = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    polynomial(TAYLOR, x - (shifted - ROUNDER) * LN_2) * two_to_the_power
}

/// The natural logarithm of a positive, normal number.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    const ATANH: [f64; 9] =
        [1.0 / 17.0, 1.0 / 15.0, 1.0 / 13.0, 1.0 / 11.0, 1.0 / 9.0, 1.0 / 7.0, 1.0 / 5.0, 1.0 / 3.0, 1.0];
    let biased_exponent = (x * SQRT_2).to_bits() >> 52;
    let exponent = f64::from_bits(ROUNDER.to_bits() + biased_exponent) - (ROUNDER + 1023.0);
    let mantissa = f64::from_bits(x.to_bits().wrapping_sub(biased_exponent.wrapping_sub(1023) << 52));
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    exponent * LN_2 + 2.0 * ratio * polynomial(ATANH, ratio * ratio)
}

/// exp(x²)·erfc(x) for finite x ≥ 0.
#[inline(always)]
pub fn erfcx(x: f64) -> f64 {
    /// The Chebyshev interpolant of (1 + 2x)·erfcx(x) in (x − 4)/(x + 4).
    const SCALED: [f64; 21] = [
        -8.109180782116146e-09,
        5.618350779659161e-08,
        5.2566685922104696e-08,
        -7.19142159951017e-07,
        3.2140549400576467e-07,
        5.5849674461555396e-06,
        -1.1243141084157668e-05,
        -2.4306876339027035e-05,
        0.00015063187276799855,
        -0.00019930049902749502,
        -0.0007577763782834405,
        0.005031983120919141,
        -0.01619773349428245,
        0.03716751315298436,
        -0.06633036586880472,
        0.09373283523715431,
        -0.10103906603369428,
        0.06809705424369002,
        0.015379652102584254,
        -0.13962111684041278,
        1.2329951186255526,
    ];
    polynomial(SCALED, (x - 4.0) / (x + 4.0)) / (1.0 + 2.0 * x)
}

#[inline(always)]
pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

/// The standard normal's density φ(z) and distribution function Φ(z), which share an exponential.
#[inline(always)]
pub fn normal_pdf_cdf(z: f64) -> (f64, f64) {
    let bell = exp(-0.5 * z * z);
    let tail = 0.5 * bell * erfcx(z.abs() * FRAC_1_SQRT_2);
    (FRAC_1_SQRT_TAU * bell, if z < 0.0 { tail } else { 1.0 - tail })
}

/// Φ⁻¹(probability). This one does not vectorise.
pub fn normal_quantile(probability: f64) -> f64 {
    -SQRT_2 * statrs::function::erf::erfc_inv(2.0 * probability)
}

/// The chance that a χ² variable exceeds `statistic`.
pub fn chi_square_tail(statistic: f64, degrees_of_freedom: f64) -> f64 {
    match statistic > 0.0 && statistic.is_finite() {
        true => statrs::function::gamma::gamma_ur(0.5 * degrees_of_freedom, 0.5 * statistic),
        false => f64::from(statistic <= 0.0),
    }
}

/// P(|Z| > |z|) for a standard normal Z, and never quite zero.
pub fn two_sided_p(z: f64) -> f64 {
    libm::erfc(z.abs() * FRAC_1_SQRT_2).clamp(f64::MIN_POSITIVE, 1.0)
}

/// The |z| that has this two-sided p-value.
pub fn normal_deviate(p_value: f64) -> f64 {
    SQRT_2 * statrs::function::erf::erfc_inv(p_value.min(1.0))
}

/// The normal |z| with the tail probability of Student's `t`.
pub fn student_deviate(t: f64, degrees_of_freedom: f64) -> f64 {
    /// From here on Hill's expansion ("Algorithm 395: Student's t-distribution") has nine digits.
    const MANY: f64 = 100.0;
    let (a, share) = (degrees_of_freedom - 0.5, degrees_of_freedom / (degrees_of_freedom + t * t));
    if degrees_of_freedom < MANY && (1e-6..=1.0).contains(&share) {
        return normal_deviate(statrs::function::beta::beta_reg(0.5 * degrees_of_freedom, 0.5, share));
    }
    let (b, y) = (48.0 * a * a, a * (t * t / degrees_of_freedom).ln_1p());
    ((polynomial([-0.4, -3.3, -24.0, -85.5], y) / (0.8 * y * y + 100.0 + b) + y + 3.0) / b + 1.0) * y.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_match_libm() {
        let close = |ours: f64, exact: f64| assert!((ours - exact).abs() <= 5e-13 * exact.abs(), "{ours} {exact}");
        for step in -3000..3000 {
            let x = f64::from(step) / 100.0 + 0.003;
            close(exp(20.0 * x), (20.0 * x).exp());
            close(ln((9.0 * x).exp()), 9.0 * x);
            close(normal_pdf_cdf(x).1, 0.5 * libm::erfc(-x * FRAC_1_SQRT_2));
        }
        assert!((normal_quantile(0.975) - 1.959_963_984_540_054).abs() < 1e-9);
    }
}
