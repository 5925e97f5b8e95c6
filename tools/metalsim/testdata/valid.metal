// The valid neighbours of the sources in invalid.txtar.
constant constexpr int limit = 3;
constant float table[limit] = {1, 2, 3};

struct Format {
  static constant constexpr int size = 4;
};

struct Box {
  float value;
  float get() const { return value; }
  float operator[](int) const { return get(); }
};

template <int N> int count() { return count<N - 1>() + 1; }
template <> int count<0>() { return 0; }

template <typename T> T first(device const T* values) { return values[0]; }
template <typename T> void twice(thread T& value) { value += value; }
device float* same(device float* p) { return p; }

[[max_total_threads_per_threadgroup(64)]] kernel void run(device float* d [[buffer(0)]], ushort2 i [[thread_position_in_grid]]) {
  Box own = *(device const Box*)d;
  auto p = same(d);
  device auto& last = p[7];
  constant float* entry = table + 1;
  float4 v = float4(float2(own[0], *entry), half(bfloat(0.5f)), first(d + 1)) * 2;
  float4 copy = {v};
  v = copy;
  twice(v);
  v.xy = v.yx;
  v.z += ((device Box*)d)->value;
  *(device packed_float4*)(d + 3) = select(v, -v, v > 10.0f);
  last = Format::size + count<limit>() + dot(v.xy, float2(1.0f));
}
