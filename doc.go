// Package ggmlcap runs GGUF quantized matrix products on Metal, CUDA and the CPU.
//
// [Open] a [Device], [Device.Load] each weight tensor once, and [Device.Allocate] buffers for activations.
// Queue ops on a [Stream], such as [Stream.Dense] and [Stream.Experts], then [Stream.Wait] once for all of them.
// [Stream.Record] keeps a sequence of ops to replay. [Device.Plan] says beforehand what an op will send,
// and an op that it calls executable runs.
//
// Devices, weights and buffers may be shared between goroutines. Give each goroutine its own stream.
// Anything may be closed at any time: memory is freed when the last work that uses it has been waited for.
package ggmlcap
