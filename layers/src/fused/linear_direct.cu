// A linear layer whose operands go from global memory straight to tensor cores, which is the shortest way for a small
// batch.
//
// A warp takes 16 * DOWN samples by 32 * ACROSS outputs. A block has WARPS_DOWN by WARPS_ACROSS such tiles, and SPLIT
// warps share the inputs of each. A warp reads IN_FLIGHT steps of 32 inputs before it uses any.

constexpr int TILES = WARPS_DOWN * WARPS_ACROSS, STEPS = ceil_div(INPUTS, 32 * SPLIT);
constexpr int BLOCKS_ACROSS = ceil_div(OUTPUTS, 32 * ACROSS * WARPS_ACROSS),
              AT_ONCE = STEPS < IN_FLIGHT ? STEPS : IN_FLIGHT;

extern "C" __global__ void __launch_bounds__(32 * TILES * SPLIT)
    linear(const f16* x, const f16* weights, const f16* bias, f16* y, f32* sigmoids, u32 batch) {
    // Once the first layer has waited, every layer's weights are ready, and the later ones read theirs while they wait.
    if (IS_FIRST) wait_for_earlier_kernels();
    let_next_kernel_start();
    const int lane = threadIdx.x % 32, tile = threadIdx.x / 32 % TILES, share = threadIdx.x / 32 / TILES;
    const u32 first_sample = (blockIdx.x / BLOCKS_ACROSS * WARPS_DOWN + tile / WARPS_ACROSS) * 16 * DOWN + lane / 4;
    const int first_output = (blockIdx.x % BLOCKS_ACROSS * WARPS_ACROSS + tile % WARPS_ACROSS) * 32 * ACROSS;

    // Rows past an edge repeat the last, and their results are dropped.
    Halves offsets[ACROSS], samples[AT_ONCE][2 * DOWN], rows[AT_ONCE][4 * ACROSS];
    UNROLL for (int across = 0; across < ACROSS; across++)
        offsets[across] = read_eight<OUTPUTS>(bias, first_output + 32 * across + lane % 4 * 8);
    auto column = [&](int step) { return (share * STEPS + step) * 32 + lane % 4 * 8; };
    auto read_weights = [&](int step, int slot) {
        UNROLL for (int at = 0; at < 4 * ACROSS; at++) {
            const u64 row = min(first_output + shuffled(8 * at + lane / 4), OUTPUTS - 1);
            rows[slot][at] = read_eight<INPUTS>(weights + row * INPUTS, column(step));
        }
    };
    auto read_samples = [&](int step, int slot) {
        UNROLL for (int at = 0; at < 2 * DOWN; at++) {
            samples[slot][at] =
                read_eight<INPUTS>(x + (u64)min(first_sample + 8 * at, batch - 1) * INPUTS, column(step));
        }
    };
    UNROLL for (int step = 0; step < AT_ONCE; step++) read_weights(step, step);
    if (!IS_FIRST) wait_for_earlier_kernels();
    UNROLL for (int step = 0; step < AT_ONCE; step++) read_samples(step, step);

    f32 sums[DOWN][4 * ACROSS][4] = {};
    ROLLED for (u32 round = 0; round < ceil_div(STEPS, AT_ONCE); round++) {
        UNROLL for (int slot = 0; slot < AT_ONCE; slot++) {
            const int step = round * AT_ONCE + slot;
            if (STEPS % AT_ONCE && step >= STEPS) break;
            UNROLL for (int down = 0; down < DOWN; down++) {
                UNROLL for (int at = 0; at < 4 * ACROSS; at++)
                    multiply_add(sums[down][at], samples[slot][2 * down], samples[slot][2 * down + 1], rows[slot][at]);
            }
            if (step + AT_ONCE < STEPS) read_weights(step + AT_ONCE, slot), read_samples(step + AT_ONCE, slot);
        }
    }

    // A piece is a lane's eight outputs of one sample. The warps of a tile deal its pieces out to add them up.
    constexpr int PIECES = 2 * DOWN * ACROSS;
    auto own = [&](int piece, int at) {
        return sums[piece / ACROSS / 2][piece % ACROSS * 4 + at / 2][piece / ACROSS % 2 * 2 + at % 2];
    };
#if SPLIT > 1
    __shared__ Vector<f32, 4> partial[SPLIT][TILES][PIECES][2][32];
    UNROLL for (int piece = 0; piece < PIECES; piece++) {
        UNROLL for (int at = 0; at < 8; at += 4)
            partial[share][tile][piece][at / 4][lane] = {own(piece, at), own(piece, at + 1), own(piece, at + 2),
                                                         own(piece, at + 3)};
    }
    __syncthreads();
#endif
    UNROLL for (int piece = 0; piece < PIECES; piece++) {
        const u32 sample = first_sample + piece / ACROSS * 8;
        if (piece % SPLIT != share || sample >= batch) continue;
        f32 eight[8] = {};
#if SPLIT > 1
        UNROLL for (int part = 0; part < 2 * SPLIT; part++) {
            const Vector<f32, 4> four = partial[part / 2][tile][piece][part % 2][lane];
            UNROLL for (int at = 0; at < 4; at++) eight[part % 2 * 4 + at] += four.at[at];
        }
#else
        UNROLL for (int at = 0; at < 8; at++) eight[at] = own(piece, at);
#endif
        finish_eight(eight, offsets[piece % ACROSS], y, sigmoids, sample,
                     first_output + piece % ACROSS * 32 + lane % 4 * 8);
    }
}
