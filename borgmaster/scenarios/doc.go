// Package scenarios tests the state machine, the schedulers and control
// together, with no I/O and no clock.
//
// Each file in stories is one: commands, and under each what came of it.
// After a deliberate change, `go test -rewrite` writes the outcomes anew.
package scenarios
