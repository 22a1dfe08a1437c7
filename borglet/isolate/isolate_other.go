//go:build !linux

package isolate

func canStartInCgroup() bool { return false }

func canFilterDevices() bool { return false }
