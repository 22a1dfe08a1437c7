//go:build !unix

package client

import "io/fs"

// ownedBySelf holds where a new file takes its folder's permissions.
func ownedBySelf(fs.FileInfo) bool { return true }
