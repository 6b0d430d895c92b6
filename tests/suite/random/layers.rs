//! The layers that a random graph is drawn from.

use trtsmith::*;

use super::generator::Generator;

/// Draws one of the arms. If its condition holds, it binds its parameters, notes them, and adds its layer.
macro_rules! one_of {
    ($g:ident; $($name:ident if $suits:expr $(, $parameter:ident = $value:expr)* => $layer:expr;)*) => {{
        let name = $g.layer(&[$(stringify!($name)),*]);
        $(if name == stringify!($name) && $suits {
            $g.note(format_args!("{name}"));
            $(let $parameter = $value;
            $g.note(format_args!("{}={:?}", stringify!($parameter), $parameter));)*
            let result = $layer;
            $g.step(result);
            return Some(());
        })*
        None
    }};
}

/// Indices that may be out of range, which a constant must not be.
fn indices<'n>(g: &Generator<'n>, shape: impl Into<Shape>) -> Tensor<'n, i64> {
    if g.coin() { g.operand::<i32>(shape).cast() } else { g.operand::<i64>(shape) - 0 }
}

fn some_axes(g: &Generator, rank: usize) -> Vec<isize> {
    g.order(rank).into_iter().take(g.count(0, rank).max(1)).collect()
}

pub fn movement<'n, T: Element>(g: &Generator<'n>, x: Tensor<'n, T>) -> Option<()> {
    let (net, shape, rank) = (g.net, x.shape(), x.rank());
    if g.pick(&[true, false, false, false, false, false]) {
        g.note(format_args!("cast"));
        g.retype(x, false);
        return Some(());
    }
    let bound = || g.pick(&[g.int(-6..=6).into(), g.int(-3..=3).into(), shape[0] / 2, shape[rank - 1] - 2]);
    let position = |axis: isize| (axis.rem_euclid(rank as isize)) as usize;
    let is_filled = g.least(shape.volume()) > 0;
    let [order, block] = [DepthOrder::ChannelsFirst, DepthOrder::BlockFirst];
    one_of! { g;
        permute if true, order = g.order(rank) => x.permute(order);
        flatten if rank > 1, first = g.count(0, rank - 2) as isize => x.flatten(first, first + 1);
        reshape if rank > 0 && is_filled, known = shape[position(g.axis(rank))] => x.reshape((-1, known));
        unsqueeze if rank < 6, axis = g.axis(rank + 1) => x.unsqueeze(axis);
        squeeze if true => x.squeeze(..);
        slice if rank > 0, axis = g.axis(rank), start = bound(), end = bound(), step = g.pick(&[1, 1, 2, -1, -3]) => x.slice_by(axis, start..end, step);
        slice_from if rank > 0, axis = g.axis(rank), start = bound(), step = g.pick(&[1, 2, -1]) => x.slice_by(axis, start.., step);
        sized_slice if rank > 0, start = bound(), count = bound() => x.sized_slice([start], [count]);
        index if rank > 0 && is_filled, axis = g.axis(rank), at = g.int(-1..=0) => x.index(axis, at);
        flip if rank > 0, axes = some_axes(g, rank) => x.flip(axes);
        expand if rank < 5, count = g.count(1, 3) => x.expand([&[count.into()], &shape[..]].concat());
        tile if rank > 0, repeats = Vec::from_iter((0..g.count(1, 2)).map(|_| g.count(1, 3))) => x.tile(repeats);
        pad if rank > 0, axis = g.axis(rank), before = g.int(0..=3), after = g.int(-1..=3) => x.pad(axis, before, after, g.operand::<T>(()));
        pad_with if rank > 0 && is_filled, axis = g.axis(rank), before = g.int(0..=5), after = g.int(0..=3), mode = g.pick(&[Pad::Edge, Pad::Reflect, Pad::Wrap]) => x.pad_with(axis, before, after, mode);
        concat if rank > 0, axis = g.axis(rank) => net.concat([x, g.operand(shape.with_size(position(axis), g.size())), x], axis);
        stack if rank < 6, axis = g.axis(rank + 1) => net.stack([g.operand(&shape), x], axis);
        gather if (1..6).contains(&rank), axis = g.axis(rank) => x.gather(axis, indices(g, Shape::from_iter((0..g.count(0, 2)).map(|_| g.size()))));
        gather_constant if rank > 0 && is_filled, axis = g.axis(rank) => x.gather(axis, net.constant(ndarray::array![0, -1, 0]));
        gather_elements if rank > 0, axis = g.axis(rank) => x.gather_elements(axis, indices(g, shape.with_size(position(axis), g.size())));
        gather_nd if rank > 1, batch = g.count(0, 1), depth = g.count(1, rank - 1) => x.gather_nd(indices(g, (shape[0], g.size(), depth)), batch);
        scatter if rank > 0, axis = g.axis(rank) => {
            let places = shape.with_size(position(axis), 1);
            x.scatter(axis, indices(g, &places), g.operand(places))
        };
        scatter_nd if rank > 0, depth = g.count(1, rank).min(rank) => x.scatter_nd(indices(g, [depth]), g.operand(&shape[depth..]));
        select if true => g.partner::<bool>(&shape).select::<T>(x, g.partner::<T>(&shape));
        equal if g.is_exact() => x.ne(g.partner::<T>(&shape));
        triangle if rank > 1, diagonal = g.int(-2..=2) => if g.coin() { x.triu(diagonal) } else { x.tril(diagonal) };
        reverse_sequence if rank > 1 => x.reverse_sequence(indices(g, [shape[0]]), 0, -1);
        depth_to_space if rank > 2 && shape[rank - 3] % 4 == 0, order = g.pick(&[order, block]) => x.depth_to_space(2, order);
        space_to_depth if rank > 2, order = g.pick(&[order, block]) => x.tile([2, 2]).space_to_depth(2, order);
        nearest if rank > 0 && is_filled, scale = g.pick(&[1.0, 2.0, 1.5, 3.0]), rounding = g.pick(&[Rounding::Floor, Rounding::Floor, Rounding::HalfUp]) => x.resize(Resize::by([scale]).filter(Filter::Nearest(rounding)));
        nonzero_padded if rank > 0 && g.is_exact(), rows = g.count(1, 9) => x.nonzero_padded(rows).0;
        nonzero if rank > 0 && g.is_exact() && g.coin() => x.nonzero();
        if_else if true => {
            let (condition, other) = (g.operand::<bool>(()), g.operand::<T>(&shape));
            net.if_else(condition, || x.flip(..), || other)
        };
        scan if (1..6).contains(&rank) && is_filled => net.scan(shape[0], x.index(0, -1), |step, last| (x.gather(0, step), last)).1;
    }
}

pub fn logical<'n>(g: &Generator<'n>, x: Tensor<'n, bool>) -> Option<()> {
    let shape = x.shape();
    one_of! { g;
        not if true => !x;
        and if true => x & g.partner::<bool>(&shape);
        or if true => x | g.partner::<bool>(&shape);
        xor if true => x ^ g.partner::<bool>(&shape);
        any if true, axes = some_axes(g, x.rank()) => x.any(axes);
        all if true, axes = some_axes(g, x.rank()) => x.all(axes);
    }
}

pub fn numeric<'n, T: Number>(g: &Generator<'n>, x: Tensor<'n, T>) -> Option<()> {
    let (net, shape, rank) = (g.net, x.shape(), x.rank());
    let rounded = |y: Tensor<'n, T>| {
        g.rounds::<T>();
        y
    };
    let (other, is_float) = (|| g.partner::<T>(&shape), T::DTYPE.is_float());
    // Not a constant, in which a zero would be refused.
    let divisor = || -other();
    let is_filled = g.least(shape.volume()) > 0;
    one_of! { g;
        add if true => rounded(x + other());
        sub if true => rounded(other() - x);
        mul if true => rounded(x * other());
        add_size if rank > 0 && !is_float && T::DTYPE.size() > 1 => x + shape[0];
        maximum if true => x.maximum(other());
        clamp if true => x.clamp(1, 3);
        neg if true => -x;
        abs if true => x.abs();
        relu if true => x.relu();
        sign if g.is_exact() => x.sign();
        compare if g.is_exact() => if g.coin() { x.ge(other()) } else { x.lt(other()) };
        floor_div if g.is_exact() => x.floor_div(divisor());
        rem if g.is_exact() => if g.coin() { x % divisor() } else { x.fmod(divisor()) };
        pow if !is_float => x.pow(other());
        sum if true, axes = some_axes(g, rank) => rounded(if g.coin() { x.sum(axes) } else { x.sum_keepdim(axes) });
        prod if rank > 0, axis = g.axis(rank) => rounded(x.slice(axis, ..3).prod(axis));
        max if true, axes = some_axes(g, rank) => if g.coin() { x.max(axes) } else { x.min_keepdim(axes) };
        argmax if rank > 0 && is_filled && g.is_exact(), axis = g.axis(rank) => if g.coin() { x.argmax(axis) } else { x.argmin(axis) };
        top_values if rank > 0, axis = g.axis(rank), k = g.count(0, g.least(x.size(axis))) => x.top_k(axis, k).0;
        top_positions if rank > 0 && g.is_exact(), axis = g.axis(rank), k = g.count(0, g.least(x.size(axis))) => if g.coin() { x.top_k(axis, k).1 } else { x.bottom_k(axis, k).1 };
        cumsum if rank > 0, axis = g.axis(rank) => rounded(x.cumsum(axis));
        one_hot if rank < 6 && g.is_exact(), classes = g.count(1, 5) => (x.cast::<i32>() + 0).one_hot::<T>(classes);
        scatter_reduce if rank > 0, how = g.pick(&[Combine::Add, Combine::Multiply, Combine::Max, Combine::Min]) => {
            let places = shape.with_size(0, g.size());
            rounded(x.scatter_reduce(0, indices(g, &places), g.operand(places), how))
        };
        repeat if true, count = g.count(0, 3) => {
            let addend = other();
            rounded(net.repeat(count, x, |_, x| x + addend))
        };
    }
}

pub fn floating<'n, T: Float>(g: &Generator<'n>, x: Tensor<'n, T>) -> Option<()> {
    let (net, shape, rank) = (g.net, x.shape(), x.rank());
    let rounded = |y: Tensor<'n, T>| {
        g.rounds::<T>();
        y
    };
    let is_filled = g.least(shape.volume()) > 0;
    let is_image = (3..=5).contains(&rank) && shape[2..].iter().all(|&size| g.least(size) > 0);
    let channels = shape.get(1).and_then(|size| size.value()).unwrap_or(0) as usize;
    let per_axis = |least, most| Vec::from_iter((2..rank).map(|_| g.count(least, most)));
    let groups = || g.pick(&[1, 1, channels, 2 - channels % 2]);
    let conv = |groups| Conv::new().groups(groups).stride(per_axis(1, 3)).dilation(per_axis(1, 2));
    let pool = || {
        let pool = Pool::new(per_axis(2, 3)).stride(per_axis(1, 3));
        let pool = if g.coin() { pool.asymmetric_padding(1, per_axis(0, 1)) } else { pool };
        pool.dilation(g.pick(&[1, 1, 1, 2])).ceil_mode(g.pick(&[false, false, true])).count_padding(g.coin())
    };
    let filter = || g.pick(&[Filter::Linear, Filter::Linear, Filter::Cubic(-0.75)]);
    let mapping = || g.pick(&[Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric]);
    let functions: [fn(Tensor<'n, T>) -> Tensor<'n, T>; 14] = [
        Tensor::sigmoid,
        Tensor::tanh,
        Tensor::gelu,
        Tensor::gelu_tanh,
        Tensor::silu,
        Tensor::mish,
        Tensor::softplus,
        Tensor::selu,
        Tensor::softsign,
        Tensor::hard_swish,
        Tensor::erf,
        Tensor::atan,
        |x| (x.abs() + 1).log(),
        |x| (x.abs() + 1).pow(0.5),
    ];
    one_of! { g;
        function if true, index = g.pick(&Vec::from_iter(0..functions.len())) => rounded(functions[index](x));
        leaky_relu if true => rounded(x.leaky_relu(0.1));
        round if g.is_exact() => g.pick(&[Tensor::round, Tensor::floor, Tensor::ceil, Tensor::trunc])(x);
        div if true => rounded(x / (g.partner::<T>(&shape).abs() + 1));
        mean if true, axes = some_axes(g, rank) => rounded(x.mean(axes));
        softmax if rank > 0, axis = g.axis(rank) => rounded(if g.coin() { x.clamp(-4, 4).softmax(axis) } else { x.log_softmax(axis) });
        matmul if rank > 0 => rounded(x.matmul(g.operand((shape[rank - 1], g.size()))));
        gram if rank > 1 => rounded(x.matmul(x.transpose(-1, -2)));
        linear if rank > 0, features = g.count(1, 9) => rounded(x.linear(g.operand((features, shape[rank - 1])), Some(g.operand([features]))));
        einsum if rank > 1 => rounded(net.einsum("...ij,kj,k->...ki", [x, g.operand((3, shape[rank - 1])), g.operand([3])]));
        conv if is_image && channels > 0, groups = groups(), kernel = per_axis(1, 3), options = conv(groups).asymmetric_padding(2, per_axis(0, 3)) => {
            let outputs = groups * g.count(1, 3);
            rounded(x.conv_with(g.operand([&[outputs, channels / groups], &kernel[..]].concat()), g.coin().then(|| g.operand([outputs])), options))
        };
        conv_transpose if is_image && channels > 0, groups = groups(), kernel = per_axis(2, 3), options = conv(groups).asymmetric_padding(per_axis(0, 1), per_axis(0, 1)).output_padding(per_axis(0, 1)) => {
            let outputs = g.count(1, 3);
            rounded(x.conv_transpose_with(g.operand([&[channels, outputs], &kernel[..]].concat()), g.coin().then(|| g.operand([groups * outputs])), options))
        };
        max_pool if is_image, pool = pool() => x.max_pool(pool).maximum(-9);
        avg_pool if is_image, pool = pool() => rounded(x.avg_pool(pool));
        adaptive_pool if is_image, sizes = per_axis(1, 4) => rounded(x.adaptive_avg_pool(sizes));
        resize if is_image, sizes = per_axis(1, 9), filter = filter(), mapping = mapping(), antialias = g.pick(&[false, false, true]) => rounded(x.resize(Resize::to(sizes).filter(filter).coordinates(mapping).antialias(antialias)));
        grid_sample if is_image, options = g.pick(&[GridSample::linear(), GridSample::cubic(), GridSample::nearest()]).outside(g.pick(&[Outside::Zeros, Outside::Border, Outside::Reflection])).align_corners(g.coin()) => {
            // The offset keeps points off the ties between two pixels.
            let grid = g.operand::<T>([&shape[..1], &Shape::from(per_axis(1, 3)), &[(rank - 2).into()]].concat());
            rounded(x.cast::<f32>().grid_sample(grid.cast::<f32>() + 0.013, options).cast())
        };
        layer_norm if rank > 0, axes = g.count(1, rank.min(2)).min(rank) => rounded(x.layer_norm_with(g.operand(&shape[rank - axes..]), g.operand(&shape[rank - axes..]), 0.5));
        rms_norm if rank > 0 => rounded(x.rms_norm_with(g.operand(&shape[rank - 1..]), 0.5));
        group_norm if channels > 0, groups = groups() => rounded(x.group_norm_with(g.operand([channels]), g.operand([channels]), groups, 0.5));
        batch_norm if channels > 0 => rounded(x.batch_norm(Weights::random(1), 1e-5));
        local_response_norm if rank > 1, size = g.count(1, 4) => rounded(x.local_response_norm(size, 0.1, 0.75, 1.0));
        attention if rank > 1 && is_filled, width = g.pick(&[4, 16, 32, 64]), groups = g.pick(&[1, 2, 4]), causal = g.coin(), masked = g.coin(), biased = g.coin() => {
            let (rows, keys) = (x.flatten(1, -1).slice(1, ..9).tanh(), g.size());
            let q = rows.unsqueeze([1, 3]) * g.operand::<T>((4, 1, width));
            let [k, v] = [(); 2].map(|()| g.operand((shape[0], groups, keys, width)));
            let scores = Shape::from((shape[0], 4, rows.size(1), keys));
            let options = if causal { Attention::new().causal() } else { Attention::new() };
            let options = if masked { options.mask(g.partner(&scores)) } else { options };
            rounded(q.attention(k, v, if biased { options.bias(g.partner(&scores)) } else { options }))
        };
        rotary if rank > 0, pairing = g.pick(&[Rotary::Halves, Rotary::Interleaved]) => rounded(x.rotary(g.operand([shape[rank - 1] / 2]), g.operand([shape[rank - 1] / 2]), pairing));
        quantize if g.is_exact() => x.quantize(0.5).dequantize::<T>(0.25);
        quantize_channels if g.is_exact() && channels > 0 => x.quantize(Scale::per_axis(1, Vec::from_iter((0..channels).map(|at| 0.5f32.powi(at as i32 % 7)))));
    }
}
