//! Conversions between slices of f16 and f32. Those of `half` make a call for every eight values, which triples the time.

use std::ptr;

use half::f16;
use rten_simd::SimdOp;
use rten_vecmath::{F16ToF32, F32ToF16};

pub(crate) fn widen_f16(from: &[f16], to: &mut [f32]) {
    // SAFETY: both f16 types are a transparent `u16`, and the conversion writes only initialised values.
    unsafe { F16ToF32::new(&*(ptr::from_ref(from) as *const [_]), &mut *(ptr::from_mut(to) as *mut [_])) }.dispatch();
}

pub(crate) fn round_to_f16(from: &[f32], to: &mut [f16]) {
    // SAFETY: as above.
    F32ToF16::new(from, unsafe { &mut *(ptr::from_mut(to) as *mut [_]) }).dispatch();
}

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
