//go:build !linux

package keeper

// RunIfInvoked does nothing: only Linux has a keeper.
func RunIfInvoked() {}

// CanExpose reports false: only Linux has mount namespaces.
func CanExpose(string) bool { return false }

func watchExit(int) chan struct{} { return nil }
