//go:build !linux

package images

import "errors"

func makeWhiteout(int, string) error { return errors.ErrUnsupported }
