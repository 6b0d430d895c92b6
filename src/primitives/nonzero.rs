//! The positions of the non-zero elements, whose number depends on data.

use super::prelude::*;

impl<'n, T: Element> Tensor<'n, T> {
    /// `torch.nonzero`: one row for each non-zero element, in order, holding its position on each axis.
    ///
    /// The number of rows is a new symbol, which later layers can use like any size. TensorRT-RTX cannot build sizes
    /// that depend on data; there, use [`nonzero_padded`](Tensor::nonzero_padded).
    #[track_caller]
    pub fn nonzero(self) -> Tensor<'n, i64> {
        self.compose("nonzero", &[], || {
            let count = Dim::found(&format!("nonzero#{}", self.network().next_id()), self.shape().volume());
            Ok(self.cast::<bool>().apply(NonZero { count }))
        })
    }

    /// `torch.nonzero_static`: the first `rows` rows of [`nonzero`](Tensor::nonzero), padded with -1, and the number
    /// of non-zero elements, which may be larger.
    #[track_caller]
    pub fn nonzero_padded(self, rows: impl Into<Dim>) -> (Tensor<'n, i64>, Tensor<'n, i64>) {
        let (rows, net, shape) = (rows.into(), self.network(), self.shape());
        self.compose("nonzero_padded", &[&rows], || {
            NonZero::check(&shape)?;
            let hits = self.cast::<bool>().flatten(0, -1);
            let slots = hits.select(hits.cast::<i64>().cumsum(0) - 1, rows);
            let flat = net.full([rows], -1).scatter(0, slots, net.arange(shape.volume()));
            let column =
                |axis: usize| flat.floor_div(shape[axis + 1..].iter().product::<Dim>().max(1)) % shape[axis].max(1);
            Ok((flat.lt(0).unsqueeze(1).select(-1, net.stack((0..shape.len()).map(column), 1)), hits.cast().sum(0)))
        })
    }
}

struct NonZero {
    count: Dim,
}

impl NonZero {
    fn check(shape: &Shape) -> Result<(), String> {
        if shape.is_empty() { Err("the tensor must have at least one axis".into()) } else { Ok(()) }
    }
}

impl Primitive for NonZero {
    fn name(&self) -> &'static str {
        "find"
    }

    fn finds_size(&self) -> bool {
        true
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        NonZero::check(&inputs[0].shape)?;
        Ok(vec![TensorType::new(DType::I64, (self.count, inputs[0].shape.len()))])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [x] = step.take();
        let (shape, strides) = (x.shape(), cpu::strides(x.shape()));
        let hits = (0..).zip(x.values::<bool>()).filter_map(|(flat, &hit)| hit.then_some(flat));
        let row = |flat: i64| strides.iter().zip(shape).map(move |(&stride, &size)| flat / stride as i64 % size as i64);
        let positions: Vec<i64> = hits.flat_map(row).collect();
        step.found(self.count, positions.len() / shape.len())?;
        Ok(vec![HostTensor::new([positions.len() / shape.len(), shape.len()], positions)])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        if !cx.capabilities.data_dependent_sizes {
            return Err(cx.unsupported("a size that depends on data; use `nonzero_padded`"));
        }
        let columns = cx.add(|net| net.add_non_zero(site.inputs[0].id))?;
        cx.bind(self.count, columns, 1)?;
        Ok(vec![cx.transpose(columns, &[1, 0])?])
    }
}
