//! The CUDA device.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaContext, DriverError, sys};

use crate::{Error, Result};

/// A CUDA device, with its primary context.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(super) context: Arc<CudaContext>,
    name: String,
    compute_capability: u32,
    cuda_version: (u32, u32),
}

impl Gpu {
    /// The first device that CUDA can see, or why there is none.
    pub fn first() -> Result<Gpu> {
        // SAFETY: this only tries to open the driver's library. Without that library, cudarc would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Gpu("there is no GPU: NVIDIA's driver (libcuda.so.1) is not installed".into()));
        }
        let context = CudaContext::new(0).map_err(|error| Error::Gpu(format!("there is no usable GPU: {error}")))?;
        let ((major, minor), mut version) = (context.compute_capability()?, 0);
        // SAFETY: the driver is loaded, and the pointer is to a live integer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
        let (compute_capability, version) = ((major * 10 + minor).unsigned_abs(), version.unsigned_abs());
        Ok(Gpu {
            name: context.name()?,
            context,
            compute_capability,
            cuda_version: (version / 1000, version % 1000 / 10),
        })
    }

    /// Such as 86, for 8.6.
    pub fn compute_capability(&self) -> u32 {
        self.compute_capability
    }

    /// The latest CUDA version that the driver supports, as major and minor.
    pub fn cuda_version(&self) -> (u32, u32) {
        self.cuda_version
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} (compute capability {}.{})",
            self.name,
            self.compute_capability / 10,
            self.compute_capability % 10
        )
    }
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Error {
        Error::Gpu(format!("a CUDA call failed: {error}"))
    }
}
