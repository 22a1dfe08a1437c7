package keeper

import (
	"os"
	"path/filepath"
)

// Barrier returns the outermost folder on the way to dir, or dir itself, that
// a user with no rights of their own cannot enter. It returns "" if there is none.
func Barrier(dir string) string {
	var outermost string
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&0o001 == 0 {
			outermost = dir
		}
	}
	return outermost
}
