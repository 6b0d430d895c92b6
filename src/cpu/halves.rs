//! Conversions between slices of f16 and f32. Those of `half` and `rten` make a call for every eight values.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

use half::f16;
use half::slice::HalfFloatSliceExt;

macro_rules! conversion {
    ($name:ident, $from:ty => $to:ty, $instruction:expr, $library:expr) => {
        pub(crate) fn $name(from: &[$from], to: &mut [$to]) {
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("f16c") {
                #[target_feature(enable = "f16c")]
                fn eights(from: &[[$from; 8]], to: &mut [[$to; 8]]) {
                    for (from, to) in from.iter().zip(to) {
                        *to = bytemuck::cast($instruction(bytemuck::cast(*from)));
                    }
                }
                let ((from, from_rest), (to, to_rest)) = (from.as_chunks(), to.as_chunks_mut());
                // SAFETY: the processor has the feature.
                unsafe { eights(from, to) };
                return $library(from_rest, to_rest);
            }
            $library(from, to)
        }
    };
}

conversion!(widen_f16, f16 => f32, _mm256_cvtph_ps, <[f16]>::convert_to_f32_slice);
conversion!(round_to_f16, f32 => f16, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, |from, to| {
    <[f16]>::convert_from_f32_slice(to, from)
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_convert_as_single_values_do() {
        let halves = Vec::from_iter((3..=u16::MAX).map(f16::from_bits));
        let mut wide = vec![0.0; halves.len()];
        widen_f16(&halves, &mut wide);
        assert!(halves.iter().zip(wide).all(|(half, wide)| half.to_f32_const().to_bits() == wide.to_bits()));

        // Every other one of these is a tie.
        let wide = Vec::from_iter((0..u32::MAX).step_by(1 << 12).skip(3).map(f32::from_bits));
        let mut halves = vec![f16::ZERO; wide.len()];
        round_to_f16(&wide, &mut halves);
        assert!(wide.iter().zip(halves).all(|(&wide, half)| f16::from_f32_const(wide).to_bits() == half.to_bits()));
    }
}
