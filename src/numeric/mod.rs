//! Building blocks that know nothing of any method.

pub mod gram;
pub mod held_out;
pub mod krylov;
pub mod limits;
pub mod linalg;
pub mod projection;
pub mod random;
pub mod saddlepoint;
pub mod simd;
pub mod single_effect;
pub mod special;
pub mod standardise;
pub mod stats;
pub mod ties;
