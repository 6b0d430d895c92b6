//! The bridge between trtsmith and TensorRT. Use the `trtsmith` crate instead of this one.
//!
//! Methods mirror TensorRT's, and its headers describe them. Tensors are indices into a table that the shim keeps
//! and checks. Any error that TensorRT records during a call makes the call fail.

// The `# Safety` sections are on the declarations, which cxx does not copy to every item it generates.
#![allow(missing_docs, clippy::missing_safety_doc, clippy::too_many_arguments)]

pub mod plugin;
mod runtime;

pub use ffi::*;
pub use runtime::{
    Allocator, Context, Engine, Kernels, LayerTime, LoadSettings, Loader, NamedWeights, Port, ProfileShapes,
};

/// Receives a build's progress and its plan. TensorRT may call from any thread; a panic aborts the process.
pub trait Observer: Sync {
    fn phase_started(&self, phase: &str, steps: i32);
    /// Returns false to cancel the build.
    fn step_finished(&self, phase: &str, step: i32) -> bool;
    fn phase_finished(&self, phase: &str);
    /// Returns false if the bytes were not written.
    fn write(&self, bytes: &[u8]) -> bool;
}

/// An [`Observer`] in a form that crosses the bridge.
pub struct Callbacks<'a>(pub &'a dyn Observer);

fn phase_started(callbacks: &Callbacks, phase: String, steps: i32) {
    callbacks.0.phase_started(&phase, steps);
}

fn step_finished(callbacks: &Callbacks, phase: String, step: i32) -> bool {
    callbacks.0.step_finished(&phase, step)
}

fn phase_finished(callbacks: &Callbacks, phase: String) {
    callbacks.0.phase_finished(&phase);
}

fn write_plan(callbacks: &Callbacks, bytes: &[u8]) -> bool {
    callbacks.0.write(bytes)
}

// SAFETY: an `Api` holds only function pointers, and TensorRT's factories may be called from any thread.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

// SAFETY: TensorRT's registry belongs to no thread.
unsafe impl Send for Registry {}

/// The folders of the headers that the shim was compiled with, as a path list.
pub const HEADER_FOLDERS: Option<&str> = option_env!("TRTSMITH_HEADER_FOLDERS");

#[cxx::bridge(namespace = "trtsmith")]
mod ffi {
    /// A family of releases that share a vtable layout.
    #[derive(Debug)]
    enum Abi {
        Rtx,
        V11,
        V10,
        V8,
    }

    // The enums down to `TripLimit` have TensorRT's own numbers, which are the same in every release.

    #[derive(Debug)]
    #[repr(i32)]
    enum DataType {
        F32 = 0,
        F16 = 1,
        I8 = 2,
        I32 = 3,
        Bool = 4,
        U8 = 5,
        F8 = 6,
        Bf16 = 7,
        I64 = 8,
        I4 = 9,
    }

    #[repr(i32)]
    enum Activation {
        Relu = 0,
        Sigmoid = 1,
        Tanh = 2,
        GeluErf = 12,
        GeluTanh = 13,
    }

    #[repr(i32)]
    enum Unary {
        Exp,
        Log,
        Sqrt,
        Recip,
        Abs,
        Neg,
        Sin,
        Cos,
        Tan,
        Sinh,
        Cosh,
        Asin,
        Acos,
        Atan,
        Asinh,
        Acosh,
        Atanh,
        Ceil,
        Floor,
        Erf,
        Not,
        Sign,
        Round,
        IsInf,
        IsNan,
    }

    #[repr(i32)]
    enum ElementWise {
        Sum,
        Prod,
        Max,
        Min,
        Sub,
        Div,
        Pow,
        FloorDiv,
        And,
        Or,
        Xor,
        Equal,
        Greater,
        Less,
    }

    #[repr(i32)]
    enum Reduce {
        Sum,
        Prod,
        Max,
        Min,
        Avg,
    }

    #[repr(i32)]
    enum SampleMode {
        Strict,
        Wrap,
        Clamp,
        Fill,
        Reflect,
    }

    #[repr(i32)]
    enum Interpolation {
        Nearest,
        Linear,
    }

    #[repr(i32)]
    enum Coordinates {
        AlignCorners,
        Asymmetric,
        HalfPixel,
    }

    #[repr(i32)]
    enum LoopOutput {
        Last,
        Stack,
    }

    #[repr(i32)]
    enum TripLimit {
        Count,
        While,
    }

    /// TensorRT has more, which no field can be given as.
    #[derive(Debug)]
    #[repr(i32)]
    enum FieldType {
        F16,
        F32,
        F64,
        I8,
        I16,
        I32,
        Char,
        Dims,
        Unknown,
        Bf16,
        I64,
    }

    /// A field that a creator takes, or with its bytes, one that it is given.
    struct PluginField {
        name: String,
        kind: FieldType,
        length: i32,
        bytes: Vec<u8>,
    }

    struct PluginCreator {
        address: usize,
        name: String,
        version: String,
        space: String,
    }

    /// A sliding window, with one entry for each spatial axis.
    struct Window {
        size: Vec<i64>,
        stride: Vec<i64>,
        dilation: Vec<i64>,
        before: Vec<i64>,
        after: Vec<i64>,
    }

    /// The shapes that one profile allows for one input.
    #[derive(Clone, Debug)]
    struct ShapeRange {
        input: String,
        min: Vec<i64>,
        opt: Vec<i64>,
        max: Vec<i64>,
    }

    struct BuildSettings {
        tf32: bool,
        refittable: bool,
        version_compatible: bool,
        hardware_compatible: bool,
        /// Negative is the GPU.
        dla_core: i32,
        gpu_fallback: bool,
        cudnn_and_cublas: bool,
        has_non_zero: bool,
        keeps_timings: bool,
        /// A timing cache to start from, or nothing.
        timings: Vec<u8>,
        /// Zero keeps TensorRT's default.
        workspace_bytes: usize,
        /// Negative keeps TensorRT's default.
        optimization_level: i32,
        /// Such as 86; empty keeps TensorRT's default.
        compute_capabilities: Vec<i32>,
    }

    /// An input or output of an ONNX model.
    struct Parsed {
        name: String,
        is_input: bool,
        id: u32,
        dtype: DataType,
        /// For an input, one for each axis, empty where there is none.
        size_names: Vec<String>,
    }

    extern "Rust" {
        type Callbacks<'a>;
        fn phase_started(callbacks: &Callbacks, phase: String, steps: i32);
        fn step_finished(callbacks: &Callbacks, phase: String, step: i32) -> bool;
        fn phase_finished(callbacks: &Callbacks, phase: String);
        fn write_plan(callbacks: &Callbacks, bytes: &[u8]) -> bool;
    }

    unsafe extern "C++" {
        include!("trtsmith-sys/include/shim.h");

        type Api;
        /// Returns null if the shim was not compiled for `abi`. The first `log` given serves the whole process.
        ///
        /// # Safety
        /// The addresses must be the factories of a library of that ABI, and it must never be unloaded.
        unsafe fn open(
            abi: Abi,
            create_builder: usize,
            create_runtime: usize,
            create_refitter: usize,
            log: fn(i32, String),
        ) -> UniquePtr<Api>;
        fn create_network(self: &Api) -> Result<UniquePtr<Network>>;
        /// Returns null if the release has no plugins.
        ///
        /// # Safety
        /// `get_registry` must be this library's `getPluginRegistry`. The result must outlive every plugin.
        unsafe fn registry(self: &Api, get_registry: usize) -> UniquePtr<Registry>;

        type Registry;
        fn creators(self: &Registry) -> Vec<PluginCreator>;
        /// # Safety
        /// `creator` must be the address of a creator of this ABI that is never freed.
        unsafe fn fields(self: &Registry, creator: usize) -> Vec<PluginField>;
        /// Registers a creator, unless there is one of the same name, version and namespace.
        ///
        /// # Safety
        /// As for `fields`.
        unsafe fn add(self: &Registry, creator: usize) -> Result<()>;
        /// # Safety
        /// The addresses must be a plugin library's functions for this ABI; the first may be 0.
        unsafe fn add_exported(self: &Registry, set_logger_finder: usize, get_creators: usize) -> Result<()>;
        /// # Safety
        /// `initialize` must be this release's `initLibNvInferPlugins`.
        unsafe fn add_stock(self: &Registry, initialize: usize) -> Result<()>;
    }

    unsafe extern "C++" {
        type Network;
        fn shape(self: Pin<&mut Network>, tensor: u32) -> Result<Vec<i64>>;
        fn dtype(self: Pin<&mut Network>, tensor: u32) -> Result<DataType>;
        /// Names the layers added since the last call `name`, `name.1`, and so on.
        fn name_new_layers(self: Pin<&mut Network>, name: &str) -> Result<()>;
        /// Names a constant's weights for refitting. No other constant may have the same address.
        fn name_weights(self: Pin<&mut Network>, constant: u32, name: &str) -> Result<()>;
        /// The tensors that are no layer's input, in order.
        fn unread_tensors(self: Pin<&mut Network>) -> Result<Vec<u32>>;
        /// Sets an input of the layer that makes `output`.
        fn set_input(self: Pin<&mut Network>, output: u32, index: i32, input: u32) -> Result<()>;
        fn name_dimension(self: Pin<&mut Network>, input: u32, axis: i32, name: &str) -> Result<()>;
        fn mark_output(self: Pin<&mut Network>, tensor: u32, name: &str) -> Result<()>;

        /// Gives an input or output one of TensorRT's `TensorFormat`s.
        fn set_format(self: Pin<&mut Network>, tensor: u32, format: i32) -> Result<()>;
        fn set_shape(self: Pin<&mut Network>, input: u32, shape: &[i64]) -> Result<()>;
        /// Returns the model's inputs, which are now the network's, and then its outputs, which are not.
        ///
        /// # Safety
        /// `create_parser` must be the factory of this release's parser, which must never be unloaded.
        unsafe fn parse_onnx(self: Pin<&mut Network>, create_parser: usize, path: &[u8]) -> Result<Vec<Parsed>>;

        fn add_input(self: Pin<&mut Network>, name: &str, dtype: DataType, shape: &[i64]) -> Result<u32>;
        /// # Safety
        /// `bytes` must hold the whole tensor and outlive the network.
        unsafe fn add_constant(self: Pin<&mut Network>, dtype: DataType, shape: &[i64], bytes: &[u8]) -> Result<u32>;
        fn add_identity(self: Pin<&mut Network>, x: u32) -> Result<u32>;
        fn add_cast(self: Pin<&mut Network>, x: u32, to: DataType) -> Result<u32>;
        fn add_shape(self: Pin<&mut Network>, x: u32) -> Result<u32>;
        fn add_iota(self: Pin<&mut Network>, length: i64) -> Result<u32>;
        fn add_assertion(self: Pin<&mut Network>, condition: u32, message: &str) -> Result<()>;
        fn add_transpose(self: Pin<&mut Network>, x: u32, order: &[i64]) -> Result<u32>;
        fn add_reshape(self: Pin<&mut Network>, x: u32, shape: &[i64], zero_copies: bool) -> Result<u32>;
        fn add_slice(
            self: Pin<&mut Network>,
            x: u32,
            start: &[i64],
            size: &[i64],
            step: &[i64],
            mode: SampleMode,
        ) -> Result<u32>;
        fn add_concat(self: Pin<&mut Network>, parts: &[u32], axis: i32) -> Result<u32>;
        fn add_gather(self: Pin<&mut Network>, x: u32, indices: u32, axis: i32, elements: bool) -> Result<u32>;
        fn add_scatter(self: Pin<&mut Network>, x: u32, indices: u32, updates: u32, axis: i32) -> Result<u32>;
        fn add_activation(self: Pin<&mut Network>, x: u32, op: Activation) -> Result<u32>;
        fn add_unary(self: Pin<&mut Network>, x: u32, op: Unary) -> Result<u32>;
        fn add_element_wise(self: Pin<&mut Network>, a: u32, b: u32, op: ElementWise) -> Result<u32>;
        fn add_select(self: Pin<&mut Network>, condition: u32, yes: u32, no: u32) -> Result<u32>;
        fn add_reduce(self: Pin<&mut Network>, x: u32, op: Reduce, axes: u32, keep: bool) -> Result<u32>;
        fn add_cumulative_sum(self: Pin<&mut Network>, x: u32, axis: u32) -> Result<u32>;
        /// Returns the indices.
        fn add_top_k(self: Pin<&mut Network>, x: u32, largest: bool, k: i32, axes: u32) -> Result<u32>;
        fn add_softmax(self: Pin<&mut Network>, x: u32, axes: u32) -> Result<u32>;
        fn add_normalization(
            self: Pin<&mut Network>,
            x: u32,
            scale: u32,
            bias: u32,
            axes: u32,
            eps: f32,
        ) -> Result<u32>;
        fn add_matmul(self: Pin<&mut Network>, a: u32, b: u32, transpose_b: bool) -> Result<u32>;
        fn add_convolution(
            self: Pin<&mut Network>,
            x: u32,
            filter: u32,
            channels: i64,
            groups: i64,
            window: &Window,
        ) -> Result<u32>;
        fn add_pooling(self: Pin<&mut Network>, x: u32, max: bool, window: &Window) -> Result<u32>;
        fn add_resize(
            self: Pin<&mut Network>,
            x: u32,
            shape: u32,
            mode: Interpolation,
            map: Coordinates,
        ) -> Result<u32>;
        fn add_grid_sample(
            self: Pin<&mut Network>,
            x: u32,
            grid: u32,
            mode: Interpolation,
            outside: SampleMode,
            align_corners: bool,
        ) -> Result<u32>;
        /// `mask` holds at most one tensor.
        fn add_attention(self: Pin<&mut Network>, q: u32, k: u32, v: u32, mask: &[u32], causal: bool) -> Result<u32>;
        fn add_quantize(self: Pin<&mut Network>, x: u32, scale: u32, axis: i32, to: DataType) -> Result<u32>;
        fn add_dequantize(self: Pin<&mut Network>, x: u32, scale: u32, axis: i32, to: DataType) -> Result<u32>;

        fn add_non_zero(self: Pin<&mut Network>, x: u32) -> Result<u32>;
        /// Takes the layer's five inputs, and returns the selected indices.
        fn add_nms(self: Pin<&mut Network>, inputs: &[u32], candidates: i32) -> Result<u32>;
        /// `outputs` are the expected types, and `fixes_types` says that the plugin allows no others.
        ///
        /// # Safety
        /// `creator` must be the address of a creator of this ABI, and each field must hold `length` values.
        unsafe fn add_plugin(
            self: Pin<&mut Network>,
            creator: usize,
            fields: &[PluginField],
            inputs: &[u32],
            outputs: &[DataType],
            fixes_types: bool,
        ) -> Result<Vec<u32>>;

        fn add_loop(self: Pin<&mut Network>) -> Result<u32>;
        fn add_trip_limit(self: Pin<&mut Network>, in_loop: u32, limit: u32, kind: TripLimit) -> Result<()>;
        fn add_recurrence(self: Pin<&mut Network>, in_loop: u32, initial: u32) -> Result<u32>;
        fn add_loop_output(self: Pin<&mut Network>, in_loop: u32, x: u32, kind: LoopOutput) -> Result<u32>;

        fn add_profile(self: Pin<&mut Network>, ranges: &[ShapeRange]) -> Result<()>;
        /// Returns the timing cache, if the settings keep one.
        fn build(self: Pin<&mut Network>, settings: &BuildSettings, callbacks: &Callbacks) -> Result<Vec<u8>>;
    }
}
