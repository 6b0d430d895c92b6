//! Made-up weights, for tests and benchmarks.

use crate::host::zeroed;
use crate::{DType, HostTensor, Result};

pub(super) fn weight(seed: u64, key: &str, dtype: DType, shape: &[usize]) -> Result<HostTensor> {
    let hash = blake3::Hasher::new().update(&seed.to_le_bytes()).update(key.as_bytes()).finalize();
    let mut random = fastrand::Rng::with_seed(u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]));
    let (centre, spread) = match shape {
        _ if !dtype.is_float() => (50.0, 50.0),
        // This keeps the variance of a product's output that of its input.
        [_, fan_in @ ..] if !fan_in.is_empty() => (0.0, (3.0 / fan_in.iter().product::<usize>() as f32).sqrt()),
        // A norm's scale and variance.
        _ if key.ends_with("weight") || key.ends_with("var") => (1.0, 0.25),
        _ => (0.0, 0.1),
    };
    let mut values = zeroed::<f32>(shape)?;
    values.fill_with(|| centre + spread * (2.0 * random.f32() - 1.0));
    Ok(HostTensor::new(shape, values).cast(dtype))
}
