//! The largest or smallest few elements.

use std::cmp::Ordering;

use rayon::prelude::*;

use super::prelude::*;

/// TensorRT's limit on `k`.
const MAX_K: usize = 3840;
/// TensorRT gives each row to one block of threads, so rows from this length are searched in parts.
const LONG_ROW: usize = 8192;
const EXACT_IN_F32: i64 = 1 << 24;

impl<'n, T: Number> Tensor<'n, T> {
    /// The `k` largest elements along `axis`, largest first, and their positions. Ties go to the earlier position,
    /// and NaN ties with infinity.
    ///
    /// ```
    /// # use trtsmith::{*, ndarray::array};
    /// let net = Network::new();
    /// let (values, positions) = net.input::<f32>("x", [4]).top_k(0, 2);
    /// net.output("values", values);
    /// net.output("positions", positions);
    /// let mut out = net.finish()?.eval(&Inputs::new().with("x", array![1f32, 9.0, 4.0, 9.0]))?;
    /// assert_eq!(out.take::<i64>("positions")?, array![1, 3].into_dyn());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn top_k(self, axis: isize, k: usize) -> (Self, Tensor<'n, i64>) {
        self.extreme_k("top_k", axis, TopK { k, largest: true })
    }

    /// As [`top_k`](Tensor::top_k), for the smallest elements.
    #[track_caller]
    pub fn bottom_k(self, axis: isize, k: usize) -> (Self, Tensor<'n, i64>) {
        self.extreme_k("bottom_k", axis, TopK { k, largest: false })
    }

    #[track_caller]
    fn extreme_k(self, name: &str, axis: isize, primitive: TopK) -> (Self, Tensor<'n, i64>) {
        self.compose(name, &[], || {
            let (k, length) = (primitive.k, self.shape()[self.axis(axis)?]);
            let message = || format!("k = {k} must not exceed the length {length} of axis {axis}");
            self.network().require(Fact::at_most(k, length), message)?;
            // TensorRT would rank NaN last either way.
            let keys = if T::DTYPE.is_float() {
                self.cast::<f32>().is_nan().select(self.network().scalar::<f32>(f64::INFINITY).cast::<T>(), self)
            } else {
                self
            };
            let positions = keys.move_axis(axis, -1).apply::<Tensor<i64>>(primitive).move_axis(-1, axis);
            Ok((self.gather_elements(axis, positions), positions))
        })
    }
}

/// Gives the positions along the last axis of keys that are not NaN.
#[derive(Hash)]
struct TopK {
    k: usize,
    largest: bool,
}

impl TopK {
    fn pick<T: Element>(&self, x: &HostTensor, shape: &[usize]) -> Vec<HostTensor> {
        let rows = x.values::<T>().par_chunks(x.shape()[shape.len() - 1]).flat_map_iter(|row| {
            let ascending = |a: T, b: T| a.partial_cmp(&b).unwrap_or(Ordering::Equal);
            let order = |a: &(T, i64), b: &(T, i64)| -> Ordering {
                (if self.largest { ascending(b.0, a.0) } else { ascending(a.0, b.0) }).then(a.1.cmp(&b.1))
            };
            let keep_best = |entries: &mut Vec<_>| {
                let last = *entries.select_nth_unstable_by(self.k - 1, order).1;
                entries.truncate(self.k);
                last.0
            };
            // Most of a row falls short of the k-th best so far, and is never ranked.
            let (mut entries, mut bar) = (Vec::with_capacity(row.len().min(4 * self.k)), None);
            for (&value, position) in row.iter().zip(0..) {
                if bar.is_none_or(|bar| if self.largest { value > bar } else { value < bar }) {
                    entries.push((value, position));
                    if entries.len() == 4 * self.k {
                        bar = Some(keep_best(&mut entries));
                    }
                }
            }
            keep_best(&mut entries);
            entries.sort_unstable_by(order);
            entries.into_iter().map(|entry| entry.1)
        });
        vec![HostTensor::new(shape, rows.collect())]
    }

    fn lower_rows(&self, cx: &Lowering, rows: Wire) -> Result<Wire> {
        cx.add(|net| net.add_top_k(rows.id, self.largest, self.k as i32, 1 << 1))
    }

    /// For TensorRT 8, whose layer takes only floats and puts ties in no stated order.
    fn lower_in_any_order(&self, cx: &Lowering, rows: Wire, shape: &Shape) -> Result<Wire> {
        use sys::ElementWise as Op;
        if cx.greatest(shape[1]) > EXACT_IN_F32 {
            return Err(cx.unsupported("a top-k over more than 2^24 elements"));
        }
        let pick = |from: Wire, places: Wire| cx.add(|net| net.add_gather(from.id, places.id, 1, true));
        let (rows, sign) = (cx.accumulating(rows)?, if self.largest { 1.0 } else { -1.0 });
        let (better, best) = (if self.largest { Op::Greater } else { Op::Less }, sign * f64::INFINITY);
        let float = |x: Wire, factor: f64| {
            let x = cx.cast(x, DType::F32)?;
            cx.binary(Op::Prod, x, cx.scalar(Scalar::Float(factor), x)?)
        };
        let (mut key, mut tie_breakers) = (rows, vec![float(cx.iota(shape[1])?, -sign)?]);
        if !rows.dtype.is_float() {
            let high = cx.binary(Op::Div, rows, cx.int(1 << 12, rows)?)?;
            let low = cx.binary(Op::Sub, rows, cx.binary(Op::Prod, high, cx.int(1 << 12, rows)?)?)?;
            key = cx.cast(high, DType::F32)?;
            tie_breakers.insert(0, cx.cast(low, DType::F32)?);
        }
        // Each search settles all but the elements that tie with its last, among which the next key chooses.
        let kept = shape.with_size(1, self.k);
        for next in tie_breakers {
            let last = pick(key, cx.narrow(self.lower_rows(cx, key)?, &kept, 1, self.k - 1, 1.into())?)?;
            let [taken, left] = [best, -best].map(|end| cx.scalar(Scalar::Float(end), key));
            let undecided = cx.select(cx.binary(Op::Equal, key, last)?, next, left?)?;
            key = cx.select(cx.binary(better, key, last)?, taken?, undecided)?;
        }
        let places = self.lower_rows(cx, key)?;
        if self.k == 1 {
            return Ok(places);
        }
        // Those are the right ones, and each goes after as many as beat it.
        let against = |op, x: Wire| cx.binary(op, cx.insert_axes(x, 1, 1)?, cx.insert_axes(x, 2, 1)?);
        let values = pick(rows, places)?;
        let is_earlier_tie = cx.binary(Op::And, against(Op::Equal, values)?, against(Op::Less, places)?)?;
        let beats = float(cx.binary(Op::Or, against(better, values)?, is_earlier_tie)?, -sign)?;
        pick(places, self.lower_rows(cx, cx.add(|net| net.add_reduce(beats.id, sys::Reduce::Sum, 1 << 2, false))?)?)
    }

    /// The best of each part's best. Parts stay in order, so ties still go to the earlier position.
    fn lower_in_parts(&self, cx: &Lowering, mut rows: Wire, count: Dim, length: usize) -> Result<Wire> {
        let parts = (length / self.k).isqrt();
        let width = length.div_ceil(parts);
        if parts * width > length {
            let (least, greatest) = rows.dtype.extremes();
            let worst = if self.largest { least } else { greatest };
            let padding = cx.fill(&TensorType::new(rows.dtype, (count, parts * width - length)), worst)?;
            rows = cx.concat(&[rows, padding], 1)?;
        }
        let pick = |from: Wire, places: Wire| cx.add(|net| net.add_gather(from.id, places.id, 1, true));
        let join = |x: Wire| cx.reshape(x, &(count, parts * self.k).into());
        let pieces = cx.reshape(rows, &(count * parts, width).into())?;
        let places = self.lower_rows(cx, pieces)?;
        let starts = Vec::from_iter((0..parts * self.k).map(|slot| (slot / self.k * width) as i32));
        let starts = cx.constant(HostTensor::new([1, starts.len()], starts))?;
        let finalists = cx.binary(sys::ElementWise::Sum, join(places)?, starts)?;
        pick(finalists, self.lower_rows(cx, pick(rows, finalists)?)?)
    }
}

impl Primitive for TopK {
    fn name(&self) -> &'static str {
        "sort"
    }

    fn growth(&self) -> Growth {
        Growth::Position
    }

    fn infer(&self, _: &Network, inputs: &[TensorType]) -> Rule {
        let shape = inputs[0].shape.with_size(inputs[0].shape.len() - 1, self.k);
        Ok(vec![TensorType::new(DType::I64, shape)])
    }

    fn separable_axes(&self, _: &[Vec<usize>], output: &[usize]) -> usize {
        output.len() - 1
    }

    fn eval(&self, step: &mut Step) -> Result<Vec<HostTensor>> {
        let ([x], shape) = (step.widened(), step.output_shape(0)?);
        Ok(if x.dtype().is_float() { self.pick::<f32>(&x, &shape) } else { self.pick::<i64>(&x, &shape) })
    }

    fn lower(&self, cx: &Lowering, site: &Site) -> Result<Vec<Wire>> {
        if self.k > MAX_K {
            return Err(cx.unsupported(format_args!("a top-k with k = {}; its limit is {MAX_K}", self.k)));
        }
        // TensorRT's layer takes neither one axis nor more than four.
        let (&length, leading) = site.shape(0).split_last().expect("it has an axis");
        let shape = Shape::from((leading.iter().product::<Dim>(), length));
        let rows = cx.reshape(site.inputs[0], &shape)?;
        let positions = match length.as_usize().filter(|&length| (LONG_ROW.max(9 * self.k)..1 << 30).contains(&length))
        {
            _ if !cx.capabilities.strong_typing => self.lower_in_any_order(cx, rows, &shape)?,
            Some(length) => self.lower_in_parts(cx, rows, shape[0], length)?,
            None => self.lower_rows(cx, rows)?,
        };
        Ok(vec![cx.reshape(cx.cast(positions, DType::I64)?, &site.output().shape)?])
    }
}
