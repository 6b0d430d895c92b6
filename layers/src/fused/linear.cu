// What the two kernels for an f16 linear layer share. Each gives y = x times the transposed weights, plus the bias.
//
// INPUTS, OUTPUTS  the features of x and of y
// RELU             whether a ReLU follows
// SIGMOID          whether y's sigmoid is written too, in f32

// The eight elements from `column` on of a row of LENGTH, with zeros past its end.
template <int LENGTH> INLINE Halves read_eight(const f16* row, int column) {
    if (LENGTH % 8 == 0) return column < LENGTH ? *(const Halves*)(row + column) : Halves{};
    Halves eight = {};
    UNROLL for (int at = 0; at < 8; at++)
        eight.at[at / 2] |= (column + at < LENGTH ? (u32)row[column + at].bits : 0) << at % 2 * 16;
    return eight;
}

INLINE f16 one_of(const Halves& eight, int at) {
    f16 one;
    one.bits = eight.at[at / 2] >> at % 2 * 16;
    return one;
}

// Tensor cores give a lane two neighbouring columns in each eight. If column `n` of each 32 multiplies this row of the
// weights, those are eight neighbouring outputs, which the lane writes at once. The mapping is its own inverse.
INLINE int shuffled(int n) { return n & ~30 | (n & 6) << 2 | (n & 24) >> 2; }

INLINE void finish_eight(const f32 (&sums)[8], const Halves& bias, f16* y, f32* sigmoids, u64 sample, int column) {
    f16* const row = y + sample * OUTPUTS;
    auto output = [&](int at) {
        const f32 sum = sums[at] + one_of(bias, at);
        return RELU && sum < 0 ? 0 : sum;
    };
    Halves eight;
    UNROLL for (int at = 0; at < 4; at++) eight.at[at] = to_halves(output(2 * at), output(2 * at + 1));
    if (OUTPUTS % 8 == 0 && column < OUTPUTS) *(Halves*)(row + column) = eight;
    UNROLL for (int at = 0; OUTPUTS % 8 && at < 8; at++) {
        if (column + at < OUTPUTS) row[column + at] = one_of(eight, at);
    }
    UNROLL for (int at = 0; SIGMOID && at < 8; at++) {
        if (column + at < OUTPUTS) sigmoids[sample * OUTPUTS + column + at] = 1 / (1 + expf(-one_of(eight, at)));
    }
}
