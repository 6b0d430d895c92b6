// A linear layer for large batches on compute capability 9.0, by warpgroup products.
//
// A block stays on its multiprocessor and takes tiles of 128 samples by 256 outputs. One warpgroup copies operands into
// a ring of STAGES stages, 64 inputs to a stage, and two more multiply 64 samples each.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int SAMPLES = 128, COLUMNS = 256, DEPTH = 64, ROW_BYTES = 2 * DEPTH,
              STAGE_BYTES = (SAMPLES + COLUMNS) * ROW_BYTES;
constexpr int STEPS = ceil_div(INPUTS, DEPTH), TILES_ACROSS = ceil_div(OUTPUTS, COLUMNS);

struct Barrier {
    u64 state;

    INLINE u32 address() { return __cvta_generic_to_shared(this); }
    INLINE void expect(u32 arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
    }
    INLINE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory"); }
    INLINE void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
    }
    INLINE void wait(u32 lap) {
        asm volatile(
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(
                address()),
            "r"(lap % 2)
            : "memory");
    }
};

// Copies eight inputs of a row to row `place` of a stage, where the 16-byte pieces are swizzled by the row's number.
INLINE void copy_eight(u32 stage, int place, const f16* row, int column, bool exists) {
    const u32 to = stage + place * ROW_BYTES + (threadIdx.x ^ place) % 8 * 16;
    if constexpr (INPUTS % 8 == 0) {
        const u32 bytes = exists && (INPUTS % DEPTH == 0 || column < INPUTS) ? 16 : 0;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(row + column), "r"(bytes)
                     : "memory");
    } else {
        *(Halves*)__cvta_shared_to_generic(to) = exists ? read_eight<INPUTS>(row, column) : Halves{};
    }
}

// Describes rows of 128 swizzled bytes, in groups of eight.
INLINE u64 operand(u32 address) {
    return (address & 0x3ffff) >> 4 | 1ull << 16 | (u64)(8 * ROW_BYTES >> 4) << 32 | 1ull << 62;
}

#define SUMS_4(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define SUMS_16(at) SUMS_4(at), SUMS_4(at + 4), SUMS_4(at + 8), SUMS_4(at + 12)
#define SUMS_64(at) SUMS_16(at), SUMS_16(at + 16), SUMS_16(at + 32), SUMS_16(at + 48)

INLINE void start_product(f32 (&sums)[128], u64 samples, u64 weights, u32 adds) {
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
                 "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
                 "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
                 "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
                 "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
                 "%128, %129, adds, 1, 1, 0, 0; }"
                 : SUMS_64(0), SUMS_64(64)
                 : "l"(samples), "l"(weights), "r"(adds)
                 : "memory");
}

extern "C" __global__ void __launch_bounds__(384, 1)
    linear(const f16* x, const f16* weights, const f16* bias, f16* y, f32* sigmoids, u32 batch) {
    extern __shared__ u8 memory[];
    __shared__ Barrier filled[STAGES], emptied[STAGES];
    const u32 ring = (u32)__cvta_generic_to_shared(memory) + 1023 & ~1023;
    const u32 tiles = (batch + SAMPLES - 1) / SAMPLES * TILES_ACROSS, warpgroup = threadIdx.x / 128,
              thread = threadIdx.x % 128;
    if (threadIdx.x < STAGES) filled[threadIdx.x].expect(128), emptied[threadIdx.x].expect(8);
    __syncthreads();

    u32 turn = 0;
    if (warpgroup == 2) {
        for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
            const u32 sample = tile / TILES_ACROSS * SAMPLES + thread / 8,
                      output = tile % TILES_ACROSS * COLUMNS + thread / 8;
            const f16 *samples = x + (u64)sample * INPUTS, *rows = weights + (u64)output * INPUTS;
            ROLLED for (int step = 0; step < STEPS; step++, turn++) {
                const u32 stage = ring + turn % STAGES * STAGE_BYTES, column = step * DEPTH + thread % 8 * 8;
                emptied[turn % STAGES].wait(turn / STAGES + 1);
                UNROLL for (int at = 0; at < SAMPLES; at += 16) {
                    copy_eight(stage, at + thread / 8, samples + at * INPUTS, column, sample + at < batch);
                }
                UNROLL for (int at = 0; at < COLUMNS; at += 16) {
                    copy_eight(stage, SAMPLES + shuffled(at + thread / 8), rows + at * INPUTS, column,
                               OUTPUTS % COLUMNS == 0 || output + at < OUTPUTS);
                }
                if (INPUTS % 8 == 0) filled[turn % STAGES].arrive_after_copies();
                else filled[turn % STAGES].arrive();
            }
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        return;
    }

    f32 sums[128];
    for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const int first_output = tile % TILES_ACROSS * COLUMNS + thread % 4 * 8;
        // There are no registers for a lane's whole share of the bias, so the warp holds the tile's between its lanes.
        const Halves own_offsets = read_eight<OUTPUTS>(bias, tile % TILES_ACROSS * COLUMNS + thread % 32 * 8);
        ROLLED for (int step = 0; step < STEPS; step++, turn++) {
            const u32 stage = ring + turn % STAGES * STAGE_BYTES;
            filled[turn % STAGES].wait(turn / STAGES);
            asm volatile("fence.proxy.async.shared::cta; wgmma.fence.sync.aligned;" ::: "memory");
            UNROLL for (int k = 0; k < DEPTH && k < INPUTS; k += 16) {
                start_product(sums, operand(stage + warpgroup * 64 * ROW_BYTES + 2 * k),
                              operand(stage + SAMPLES * ROW_BYTES + 2 * k), step | k);
            }
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (step > 0 && thread % 32 == 0) emptied[(turn - 1) % STAGES].arrive();
        }
        asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0), SUMS_64(64) : : "memory");
        if (thread % 32 == 0) emptied[(turn - 1) % STAGES].arrive();

        const u32 first_sample = tile / TILES_ACROSS * SAMPLES + threadIdx.x / 32 * 16 + thread % 32 / 4;
        UNROLL for (int across = 0; across < COLUMNS / 32; across++) {
            Halves offsets;
            UNROLL for (int at = 0; at < 4; at++)
                offsets.at[at] = __shfl_sync(WHOLE_WARP, own_offsets.at[at], 4 * across + thread % 4);
            UNROLL for (int half = 0; half < 2; half++) {
                f32 eight[8];
                UNROLL for (int at = 0; at < 8; at++) eight[at] = sums[16 * across + at / 2 * 4 + 2 * half + at % 2];
                const u32 sample = first_sample + 8 * half;
                if (sample < batch) finish_eight(eight, offsets, y, sigmoids, sample, first_output + 32 * across);
            }
        }
    }
}

#endif
