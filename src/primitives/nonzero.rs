//! The positions of the non-zero elements, whose number depends on data.

use super::prelude::*;
use crate::graph::Shortcut;

impl<'n, T: Element> Tensor<'n, T> {
    /// `torch.nonzero`: one row for each non-zero element, in order, holding its position on each axis.
    ///
    /// The number of rows is a new symbol, which later layers can use like any size. The GPU must stop to tell the
    /// host that number; [`nonzero_padded`](Tensor::nonzero_padded) avoids this.
    ///
    /// ```
    /// # use trtsmith::{*, ndarray::array};
    /// let net = Network::new();
    /// let x = net.input::<f32>("x", [4]);
    /// net.output("positive", x.gather_nd(x.gt(0).nonzero(), 0));
    /// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![3f32, -1.0, 0.0, 5.0]))?;
    /// assert_eq!(out.take::<f32>("positive")?, array![3.0, 5.0].into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn nonzero(self) -> Tensor<'n, i64> {
        self.compose("nonzero", &[], || {
            let (net, most) = (self.network(), self.shape().volume());
            let (padded, count) = self.nonzero_padded(most);
            let size = Dim::found(&format!("nonzero#{}", net.next_id()), most);
            Ok(net.add(KeepRows(size), &[padded.handle, count.handle, self.cast::<bool>().handle]))
        })
    }

    /// `torch.nonzero_static`: the first `rows` rows of [`nonzero`](Tensor::nonzero), padded with -1, and the number
    /// of non-zero elements, which may be larger.
    #[track_caller]
    pub fn nonzero_padded(self, rows: impl Into<Dim>) -> (Tensor<'n, i64>, Tensor<'n, i64>) {
        let (rows, net, shape) = (rows.into(), self.network(), self.shape());
        self.compose("nonzero_padded", &[&rows], || {
            if shape.is_empty() {
                return Err("the tensor must have at least one axis".into());
            }
            let mask = self.cast::<bool>();
            let hits = mask.flatten(0, -1);
            let places = net.define(Places, &[mask.handle], || {
                let slots = hits.select(hits.cast::<i64>().cumsum(0) - 1, rows);
                let flat = net.full([rows], -1).scatter(0, slots, net.arange(shape.volume()));
                let column =
                    |axis: usize| flat.floor_div(shape[axis + 1..].iter().product::<Dim>().max(1)) % shape[axis].max(1);
                flat.lt(0).unsqueeze(1).select(-1, net.stack((0..shape.len()).map(column), 1))
            });
            Ok((places, hits.cast().sum(0)))
        })
    }
}

#[derive(Hash)]
struct Places;

impl Shortcut for Places {
    const FOLDS: bool = true;

    fn name(&self) -> &'static str {
        "places"
    }

    fn eval(&self, step: &mut Step) -> Result<Option<HostTensor>> {
        let ([mask], shape) = (step.take(), step.output_shape(0)?);
        let mut places = zeroed::<i64>(&shape)?;
        places.fill(-1);
        for (row, mut rest) in places.chunks_mut(shape[1]).zip(memchr::memchr_iter(1, mask.bytes())) {
            for (place, size) in row.iter_mut().zip(mask.shape()).rev() {
                (*place, rest) = ((rest % size) as i64, rest / size);
            }
        }
        Ok(Some(HostTensor::new(shape, places)))
    }
}

/// Keeps as many rows of its first input as its second says, and gives that number to a symbol. The third is the
/// tensor that they came from, for a release that can find them itself.
#[derive(Hash)]
struct KeepRows(Dim);

impl Primitive for KeepRows {
    fn name(&self) -> &'static str {
        "keep_rows"
    }

    fn finds_size(&self) -> bool {
        true
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        Ok(vec![inputs[0].with_shape(inputs[0].shape.with_size(0, self.0))])
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let [rows, count] = step.take();
        step.found(self.0, count.values()[0])?;
        Ok(vec![cpu::copy_strided(&rows, &step.output_shape(0)?, 0, cpu::strides(rows.shape()))?])
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        if cx.capabilities.data_dependent_layers {
            cx.has_non_zero.set(true);
            let places = cx.add(|net| net.add_non_zero(site.inputs[2].id))?;
            cx.adopt_sizes(places, &(site.inputs[2].rank, self.0).into())?;
            return Ok(vec![cx.cast(cx.transpose(places, &[1, 0])?, DType::I64)?]);
        }
        // TensorRT-RTX cannot build its own non-zero layer, but it can cut a tensor at a computed length. It would try
        // to compute all that leads to a size on the host. It has no host code for a cumulative sum, so that, which
        // changes nothing here, marks where the GPU's part ends.
        let (count, axis) = (cx.insert_axes(site.inputs[1], 0, 1)?, cx.constant(HostTensor::new([], vec![0]))?);
        cx.bind(self.0, cx.add(|net| net.add_cumulative_sum(count.id, axis.id))?);
        Ok(vec![cx.narrow(site.inputs[0], site.shape(0), 0, 0, self.0)?])
    }
}
