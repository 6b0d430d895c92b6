//! Embedding tables, stored end to end so that one gather serves them all.

use trtsmith::ndarray::{Array1, ArrayView1, array};
use trtsmith::{
    DType, DeviceTensor, Element, Error, Float, Gpu, HostTensor, Inputs, Network, Result, Tensor, Weights, f16,
};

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
        self.rows.iter().scan(0, |next, rows| Some(std::mem::replace(next, *next + rows))).collect()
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
                    .then_some(())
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
            let [batch, _] = indices.dims();
            let indices = indices.assert_shape((batch, self.count())).cast::<i64>();
            let per_table = |sizes: &[usize]| net.constant(ArrayView1::from(sizes).mapv(|size| size as i64));
            let out_of_range = indices.lt(0) | indices.ge(per_table(&self.rows));
            // A row past the last reads as zeros.
            let rows = out_of_range.select(self.stored().1[0], indices + per_table(&self.offsets()));

            let baked = (placement == Placement::Baked)
                .then(|| self.inputs())
                .transpose()
                .map_err(|error| error.to_string())?;
            let (baked, shape) = (baked.as_ref(), &self.stored().1[..]);
            let embeddings = match self.stored_as {
                TableType::F32 => place::<f32>(net, baked, ROWS_INPUT, shape).gather(0, rows).cast(),
                TableType::F16 => place::<f16>(net, baked, ROWS_INPUT, shape).gather(0, rows).cast(),
                TableType::Int8 => {
                    let words = place::<i32>(net, baked, ROWS_INPUT, shape).gather(0, rows).unsqueeze(3);
                    let bytes = words.floor_div(net.constant(array![1, 1 << 8, 1 << 16, 1 << 24])).cast::<i8>();
                    let scales = place::<f32>(net, baked, SCALES_INPUT, &[self.count()]).unsqueeze(1);
                    (bytes.cast::<f32>().flatten(2, 3).narrow(2, 0, self.width) * scales).cast()
                }
            };
            Ok((embeddings, out_of_range))
        });
        Lookup { embeddings, out_of_range }
    }
}

fn place<'n, S: Element>(net: &'n Network, baked: Option<&Inputs>, name: &str, shape: &[usize]) -> Tensor<'n, S> {
    match baked {
        Some(tensors) => net.weight(Weights::from(tensors.clone()).at(name), shape),
        None => net.input(name, shape),
    }
}
