// Package scrutiny holds the tests that put the real host code and kernels through the stand-in's
// strictest modes, and that show by mutation that those tests can fail.
package scrutiny
