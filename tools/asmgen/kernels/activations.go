package kernels

import (
	"math"

	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
	"github.com/ggmlcap/ggmlcap/tools/asmgen/vector"
)

// round turns activations into bytes. Here a lane stands for a group, so that nothing crosses lanes either.
func (c class) round(b vector.Builder) {
	groups, x, zero := b.Argument("groups"), b.Argument("x"), b.Shuffle(b.Splat("zero"), [4]int{})
	spaced := func(first vector.Register, bytes int) vector.Rows {
		return func(lane, offset int) vector.Address { return first.At(lane*bytes + offset) }
	}
	activation := func(i int) *value { return b.Columns(spaced(x, 4*cpuplan.GroupValues), 16*(i/4))[i%4] }
	b.Loop(b.Argument("steps"), func() {
		// Compared as integers, NaN and infinity are the largest, so they reach the scale and every output.
		const leastWithNormalScale = 0x1p-119
		largest := b.Float(leastWithNormalScale)
		for i := range cpuplan.GroupValues {
			largest = b.Do(vector.Max, largest, b.With(vector.And, activation(i), math.MaxInt32))
		}
		inverse := b.Do(vector.DivFloats, b.Float(math.MaxInt8), largest)

		var record [cpuplan.GroupBytes / 4]*value
		for i := range record {
			record[i] = b.WithFloat(vector.DivFloats, largest, math.MaxInt8)
		}
		for i := range cpuplan.GroupValues {
			rounded := b.Convert(vector.ToNearestInt, b.Do(vector.MulFloats, activation(i), inverse))
			if bit := 8 * (i % 4); bit == 0 {
				record[i/4] = b.Field(rounded, 0, 8)
			} else {
				record[i/4] = b.Join(record[i/4], b.Left(rounded, bit), 0xFF<<bit)
			}
		}
		for part := range c.parts {
			start, sum := b.Zero(), b.Zero()
			for _, word := range record[part*groupWords/c.parts:][:groupWords/c.parts] {
				b.Dot(start, zero, b.Do(vector.SubBytes, b.Word(0), word))
				b.Dot(sum, b.Word(vector.EachByte(1)), word)
			}
			if c.hasStarts() {
				record[c.startIndex(part)] = start
			}
			if c.centred {
				record[restoreIndex] = b.Do(vector.Sub, b.Word(0), b.EndDot(start, false))
			}
			if c.hasMinimum {
				record[c.sumIndex(part)] = b.Convert(vector.ToFloat, b.EndDot(sum, false))
			}
		}
		for i := 0; i < len(record); i += 4 {
			b.StoreColumns(spaced(groups, cpuplan.GroupBytes), 4*i, [4]*value(record[i:]))
		}
		b.Step(b.Traits().Lanes*cpuplan.GroupBytes, groups)
		b.Step(cpuplan.GroupValues*vectorBytes(b), x)
	})
}

func swiGLU(b vector.Builder) {
	result, gate, up := b.Argument("result"), b.Argument("gate"), b.Argument("up")
	b.Loop(b.Argument("vectors"), func() {
		g := b.Load(gate.At(0))
		silu := b.Do(vector.DivFloats, g, b.WithFloat(vector.AddFloats, exp(b, b.With(vector.Xor, g, 1<<31)), 1))
		b.Store(result.At(0), b.Do(vector.MulFloats, silu, b.Load(up.At(0))))
		b.Step(vectorBytes(b), result, gate, up)
	})
}

// exp is within two ulps from -87 to 88. It stays near zero below that, and is infinite above.
func exp(b vector.Builder, x *value) *value {
	const ln2High, degree = 0.693359375, 7 // few enough bits that its multiples are exact
	x = b.WithFloat(vector.MinFloats, b.WithFloat(vector.MaxFloats, x, -87), 89)
	twos := b.Convert(vector.ToNearestInt, b.WithFloat(vector.MulFloats, x, math.Log2E))
	for _, piece := range []float32{ln2High, math.Ln2 - ln2High} {
		x = b.Fused(b.Convert(vector.ToFloat, twos), b.Float(-piece), x)
	}
	coefficient := func(power int) *value { return b.Float(float32(1 / math.Gamma(float64(power+1)))) }
	series := coefficient(degree)
	for power := degree - 1; power >= 0; power-- {
		series = b.Fused(series, x, coefficient(power))
	}
	return b.Do(vector.MulFloats, series, b.Left(b.With(vector.Add, twos, 127), 23))
}
