// Package arith holds the integer helpers that planners and executors share.
package arith

type count interface{ int | uint32 | uint64 }

// CeilDiv divides a count that is not negative, rounding up. It cannot overflow.
func CeilDiv[T count](a, b T) T { return a/b + T(Flag(a%b != 0)) }

// RoundUp returns the least multiple that is at least a.
func RoundUp[T count](a, multiple T) T { return CeilDiv(a, multiple) * multiple }

// Flag is a bool as kernels take it.
func Flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
