package jobfile

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"go.starlark.net/starlark"

	"borgcell/cell"
	"borgcell/cell/imagetar"
)

// archivePath tells an archive from a reference by its spelling alone, so that no stray file can stand in for a registry's image.
var archivePath = regexp.MustCompile(`^[./]|^[^:@]*\.(tar|tgz|tar\.gz|tar\.zst)$`)

// IsArchive reports whether an image, as users write it, is the path of an archive.
func IsArchive(image string) bool { return archivePath.MatchString(image) || filepath.IsAbs(image) }

func imageOf(s *cell.JobSpec) *cell.Image {
	if s.Image == nil {
		s.Image = &cell.Image{}
	}
	return s.Image
}

func readImage(r *reader, s *cell.JobSpec, value starlark.Value) {
	image, text := imageOf(s), r.text(value)
	if !IsArchive(text) {
		image.Reference = text
	} else if archive, err := r.archive(text); err != nil {
		r.fail("%v", err)
	} else {
		image.Archive = archive.Package()
		if err := archive.CheckImage(); err != nil {
			r.fail("%v", err)
		}
	}
}

// CheckImage says why no machine would take the archive as an image. It reads it once, however many jobs name it.
func (a *Archive) CheckImage() error {
	if !a.checked {
		if err := imagetar.Check(a.path); err != nil {
			a.notImage = fmt.Errorf("%s cannot be run as an image: %w", a.path, err)
		}
		a.checked = true
	}
	return a.notImage
}

func showImage(s *cell.JobSpec) []Setting {
	name, pin := s.Image.Name(), s.Image.Pin()
	if pin == "" || strings.HasSuffix(name, pin) {
		return single(name)
	}
	return []Setting{{Value: fmt.Sprintf("%s (%.19s)", name, pin), exact: pin}}
}
