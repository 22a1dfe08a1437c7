package images

import "golang.org/x/sys/unix"

// makeWhiteout makes what overlayfs takes for a deleted file: a device that is none.
func makeWhiteout(folder int, name string) error { return unix.Mknodat(folder, name, unix.S_IFCHR, 0) }
