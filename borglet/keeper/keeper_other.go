//go:build !linux

package keeper

import "errors"

// RunIfInvoked does nothing: only Linux has a keeper.
func RunIfInvoked() {}

// CanExpose reports false: only Linux has mount namespaces.
func CanExpose(string) bool { return false }

type entry struct{}

func watchExit(int) chan struct{} { return nil }

// CanContain fails: containers need Linux.
func CanContain(string) error { return errors.ErrUnsupported }
