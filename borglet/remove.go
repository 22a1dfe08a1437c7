package borglet

import "borgcell/borglet/internal/disk"

// RemoveAll deletes a folder that holds that of a borglet which has shut down, whatever its tasks made read-only.
func RemoveAll(dir string) error { return disk.RemoveAll(dir) }
