// y[16][8] = x[16][32] * w[8][32]^T in each threadgroup of two simdgroups, staged through threadgroup memory.
kernel void run(device const packed_float4* x [[buffer(0)]], device const float4* w [[buffer(1)]], device float* y [[buffer(2)]],
                threadgroup half* tile [[threadgroup(0)]], uint group [[threadgroup_position_in_grid]],
                ushort index [[thread_index_in_threadgroup]], ushort simdgroup [[simdgroup_index_in_threadgroup]]) {
  threadgroup half4* staged = (threadgroup half4*)tile;
  staged[index] = half4(x[group * 128 + index]);
  staged[64 + index] = half4(x[group * 128 + 64 + index]);
  staged[128 + index] = half4(w[index]);
  threadgroup_barrier(mem_flags::mem_threadgroup);

  simdgroup_float8x8 sums = make_filled_simdgroup_matrix<float, 8>(0.0f);
  for (int k = 0; k < 32; k += 8) {
    simdgroup_half8x8 left, right;
    simdgroup_load(left, tile, 32, ulong2(k, 8 * simdgroup));
    simdgroup_load(right, tile + 512 + k, 32, ulong2(0, 0), true);
    simdgroup_multiply_accumulate(sums, left, right, sums);
  }
  simdgroup_store(sums, y + group * 128 + simdgroup * 64, 8);
}
