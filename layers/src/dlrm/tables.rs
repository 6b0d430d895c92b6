//! Embedding tables, stored end to end so that one gather serves them all.

use trtsmith::ndarray::{Array1, ArrayView1, array};
use trtsmith::{
    AnyTensor, DType, DeviceTensor, Element, Error, Float, Gpu, HostTensor, Inputs, Network, Result, Tensor, Weights,
    f16,
};

use crate::fused::LookupInteraction;

/// How many elements are converted at a time, which bounds the host memory that streaming takes.
const CHUNK: usize = 1 << 22;
const ROWS_INPUT: &str = "tables";
const SCALES_INPUT: &str = "table_scales";

/// How the rows are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableType {
    /// Four bytes an element.
    F32,
    /// Two bytes.
    F16,
    /// One byte, with a scale for each table. TensorRT cannot gather int8 constants, so four go in each `i32`.
    Int8,
}

/// Where the rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the plan.
    Baked,
    /// In the inputs `tables` and, for int8, `table_scales`; see [`Tables::upload`].
    Bound,
}

/// What [`Tables::lookup`] finds.
#[derive(Clone, Copy)]
pub struct Lookup<'n, T> {
    /// `[batch, tables, width]`, with zeros for an index outside its table.
    pub embeddings: Tensor<'n, T>,
    /// `[batch, tables]`: whether each index was negative or past the end of its table.
    pub out_of_range: Tensor<'n, bool>,
}

/// What [`Tables::interact`] gives.
#[derive(Clone, Copy)]
pub struct Interaction<'n, T> {
    /// `[batch, features]`, as from [`interact`](super::interact).
    pub features: Tensor<'n, T>,
    /// As in [`Lookup`].
    pub out_of_range: Tensor<'n, bool>,
}

/// A checkpoint's embedding tables.
#[derive(Clone, Debug)]
pub struct Tables {
    sources: Vec<Weights>,
    rows: Vec<usize>,
    width: usize,
    stored_as: TableType,
}

impl Tables {
    /// The tables `0.weight`, `1.weight` and so on, as many as the checkpoint has.
    pub fn of(weights: &Weights, stored_as: TableType) -> Result<Tables> {
        let shapes = (0..).map_while(|table| weights.at(table).at("weight").shape()).collect::<Vec<_>>();
        let width = shapes.first().and_then(|shape| shape.get(1)).copied().unwrap_or(0);
        match shapes.iter().position(|shape| shape.len() != 2 || shape[1] != width) {
            Some(odd) => Err(Error::Tensor(format!(
                "`{}.{odd}.weight` is {:?}, not [rows, {width}]",
                weights.key(),
                shapes[odd]
            ))),
            None if width == 0 => {
                Err(Error::Tensor(format!("the checkpoint has no table `{}.0.weight`", weights.key())))
            }
            None => Ok(Tables::sized(weights, shapes.iter().map(|shape| shape[0]).collect(), width, stored_as)),
        }
    }

    /// Tables with these numbers of rows, for weights that have no shapes of their own.
    pub fn sized(weights: &Weights, rows: Vec<usize>, width: usize, stored_as: TableType) -> Tables {
        Tables {
            sources: (0..rows.len()).map(|table| weights.at(table).at("weight")).collect(),
            rows,
            width,
            stored_as,
        }
    }

    /// The number of tables.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// The elements in each row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Where each table starts among all the rows.
    pub fn offsets(&self) -> Vec<usize> {
        offsets(&self.rows)
    }

    fn stored(&self) -> (DType, [usize; 2]) {
        let (dtype, per_element) = [(DType::F32, 1), (DType::F16, 1), (DType::I32, 4)][self.stored_as as usize];
        (dtype, [self.rows.iter().sum(), self.width.div_ceil(per_element)])
    }

    /// Gives `write` the stored rows in order, a chunk at a time, and returns the int8 scales.
    fn stream(&self, mut write: impl FnMut(&HostTensor) -> Result<()>) -> Result<Array1<f32>> {
        let mut scales = Vec::new();
        for (source, &rows) in self.sources.iter().zip(&self.rows) {
            let (shape, chunk) = ([rows, self.width], (CHUNK / self.width.max(1)).max(1));
            if self.stored_as != TableType::Int8 {
                source.for_each_chunk(self.stored().0, &shape, chunk, &mut write)?;
                continue;
            }
            let mut largest = 0f32;
            source.for_each_chunk(DType::F32, &shape, chunk, &mut |rows| {
                largest = rows
                    .view::<f32>()?
                    .fold(largest, |largest, x| if x.is_nan() { f32::INFINITY } else { largest.max(x.abs()) });
                largest
                    .is_finite()
                    .ok_or_else(|| Error::Tensor(format!("`{}` is not finite, so it has no int8 scale", source.key())))
            })?;
            let scale = if largest > 0.0 { largest / 127.5 } else { 1.0 };
            source.for_each_chunk(DType::F32, &shape, chunk, &mut |rows| write(&self.quantize(rows, scale)?))?;
            scales.push(scale);
        }
        Ok(scales.into())
    }

    fn quantize(&self, rows: &HostTensor, scale: f32) -> Result<HostTensor> {
        let byte = |x: &f32| ((x / scale).round_ties_even().clamp(-127.0, 127.0) as i8).cast_unsigned();
        let pack = |four: &[f32]| i32::from_le_bytes(std::array::from_fn(|at| four.get(at).map_or(0, byte)));
        let rows = rows.view::<f32>()?;
        let values = rows
            .as_slice()
            .expect("a host tensor is contiguous")
            .chunks(self.width)
            .flat_map(|row| row.chunks(4).map(pack));
        Ok(Array1::from_iter(values).into())
    }

    /// The inputs that bound tables need, in host memory, for [`Graph::eval`](trtsmith::Graph::eval).
    pub fn inputs(&self) -> Result<Inputs> {
        fn collect<S: Element>(tables: &Tables) -> Result<Inputs> {
            let (mut values, shape) = (Vec::<S>::new(), tables.stored().1);
            let scales = tables
                .stream(|chunk| chunk.view::<S>().map(|chunk| values.extend(chunk.as_slice().unwrap_or_default())))?;
            let rows = Array1::from(values).into_shape_with_order(shape).expect("every row was read");
            let inputs = Inputs::new().with(ROWS_INPUT, rows);
            Ok(if scales.is_empty() { inputs } else { inputs.with(SCALES_INPUT, scales) })
        }
        trtsmith::with_element!(self.stored().0, S => collect::<S>(self))
    }

    /// Streams the tables to the GPU, with host memory that does not grow with them. Give each result to
    /// [`Session::bind`](trtsmith::Session::bind).
    pub fn upload(&self, gpu: &Gpu) -> Result<Vec<(&'static str, DeviceTensor)>> {
        let ((dtype, shape), mut scales) = (self.stored(), Array1::zeros(0));
        let rows =
            DeviceTensor::from_chunks(gpu, dtype, &shape, |write| self.stream(write).map(|found| scales = found))?;
        let scales = (!scales.is_empty()).then(|| DeviceTensor::new(gpu, &scales.into())).transpose()?;
        Ok([(ROWS_INPUT, rows)].into_iter().chain(scales.map(|scales| (SCALES_INPUT, scales))).collect())
    }

    /// Row `indices[b, t]` of table `t`, for `indices` of `[batch, tables]`.
    #[track_caller]
    pub fn lookup<'n, T: Float>(&self, indices: Tensor<'n, i32>, placement: Placement) -> Lookup<'n, T> {
        let net = indices.network();
        let (embeddings, out_of_range) = net.layer("lookup", &[&indices], || {
            let embeddings = gather_rows(&self.rows, self.width, indices, &self.placed(net, placement)?)?;
            Ok((embeddings, is_outside(&self.rows, indices)))
        });
        Lookup { embeddings, out_of_range }
    }

    /// [`lookup`](Tables::lookup) and then [`interact`](super::interact), which a fused plan does in one kernel.
    #[track_caller]
    pub fn interact<'n, T: Float>(
        &self,
        dense: Tensor<'n, T>,
        indices: Tensor<'n, i32>,
        placement: Placement,
        granularity: usize,
    ) -> Interaction<'n, T> {
        let net = indices.network();
        let (features, out_of_range) = net.layer("lookup", &[&dense, &indices], || {
            let inputs = [vec![dense.into(), indices.into()], self.placed(net, placement)?].concat();
            let features =
                net.plugin(LookupInteraction { rows: self.rows.clone(), width: self.width, granularity }, &inputs);
            Ok((features, is_outside(&self.rows, indices)))
        });
        Interaction { features, out_of_range }
    }

    /// The stored rows and, for int8, the scales.
    fn placed<'n>(&self, net: &'n Network, placement: Placement) -> Result<Vec<AnyTensor<'n>>, String> {
        let baked =
            (placement == Placement::Baked).then(|| self.inputs()).transpose().map_err(|error| error.to_string())?;
        let (baked, (dtype, shape)) = (baked.as_ref(), self.stored());
        let rows = trtsmith::with_element!(dtype, S => place::<S>(net, baked, ROWS_INPUT, &shape).into());
        let scales =
            (self.stored_as == TableType::Int8).then(|| place::<f32>(net, baked, SCALES_INPUT, &[self.count()]));
        Ok([rows].into_iter().chain(scales.map(AnyTensor::from)).collect())
    }
}

pub(crate) fn offsets(rows: &[usize]) -> Vec<usize> {
    rows.iter().scan(0, |next, rows| Some(std::mem::replace(next, *next + rows))).collect()
}

fn per_table<'n>(net: &'n Network, sizes: &[usize]) -> Tensor<'n, i64> {
    net.constant(ArrayView1::from(sizes).mapv(|size| size as i64))
}

fn is_outside<'n>(rows: &[usize], indices: Tensor<'n, i32>) -> Tensor<'n, bool> {
    let [batch, _] = indices.dims();
    let indices = indices.assert_shape((batch, rows.len())).cast::<i64>();
    indices.lt(0) | indices.ge(per_table(indices.network(), rows))
}

/// The embeddings `[batch, tables, width]`, from the `stored` rows and, for int8, their scales.
pub(crate) fn gather_rows<'n, T: Float>(
    rows: &[usize],
    width: usize,
    indices: Tensor<'n, i32>,
    stored: &[AnyTensor<'n>],
) -> Result<Tensor<'n, T>, String> {
    let (net, total) = (indices.network(), rows.iter().sum::<usize>());
    // A row past the last reads as zeros.
    let places = is_outside(rows, indices).select(total, indices.cast::<i64>() + per_table(net, &offsets(rows)));
    match Vec::from_iter(stored.iter().map(|tensor| tensor.dtype()))[..] {
        [DType::F32] => Ok(stored[0].cast::<f32>().assert_shape((total, width)).gather(0, places).cast()),
        [DType::F16] => Ok(stored[0].cast::<f16>().assert_shape((total, width)).gather(0, places).cast()),
        [DType::I32, DType::F32] => {
            let words = stored[0].cast::<i32>().assert_shape((total, width.div_ceil(4))).gather(0, places).unsqueeze(3);
            let bytes = words.floor_div(net.constant(array![1, 1 << 8, 1 << 16, 1 << 24])).cast::<i8>();
            let scales = stored[1].cast::<f32>().assert_shape([rows.len()]).unsqueeze(1);
            Ok((bytes.cast::<f32>().flatten(2, 3).narrow(2, 0, width) * scales).cast())
        }
        _ => Err("the tables must be f32 or f16, or i32 with f32 scales".into()),
    }
}

fn place<'n, S: Element>(net: &'n Network, baked: Option<&Inputs>, name: &str, shape: &[usize]) -> Tensor<'n, S> {
    match baked {
        Some(tensors) => net.weight(Weights::from(tensors.clone()).at(name), shape),
        None => net.input(name, shape),
    }
}
