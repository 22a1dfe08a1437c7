package cell

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const maxArchitectures = 32

var architecturePattern = regexp.MustCompile(`^[a-z0-9_]{1,32}$`)

// IsArchitecture reports whether text, which may come from a registry, could name a machine's architecture.
func IsArchitecture(text string) bool { return architecturePattern.MatchString(text) }

// Uploads returns all that the masters store for the job: its packages, and the archive of its image.
func (s *JobSpec) Uploads() []*Package {
	uploads := s.GetPackages()
	for _, other := range []*Package{s.GetImage().GetArchive(), s.GetForEach().GetFile()} {
		if other != nil {
			uploads = append(slices.Clip(uploads), other)
		}
	}
	return uploads
}

// Name is what the job file calls the image.
func (i *Image) Name() string { return cmp.Or(i.GetReference(), i.GetArchive().GetName()) }

// Pin identifies the image's bytes. It is empty for a reference that has not been submitted.
func (i *Image) Pin() string {
	if i.GetArchive() != nil {
		return "sha256:" + i.Archive.Digest
	}
	return i.GetDigest()
}

func (v *validator) image() {
	s, image := v.spec, v.spec.Image
	switch {
	case image == nil:
		return
	case image.Reference == "" && image.Archive == nil:
		v.forbid("they follow the entrypoint of an image, and the job has none: write the whole of its command in command", use{"args", len(image.Args) > 0})
		v.forbid("only a job with an image has this", use{"image_secret", image.Secret != nil}, use{"workdir", image.Workdir != ""})
		v.forbid("is empty", use{"image", len(image.Args) == 0 && image.Secret == nil && image.Workdir == ""})
		return
	case image.Archive != nil:
		v.imageArchive()
	default:
		v.imageReference()
	}
	if len(image.Args) > 0 && (s.Shell != "" || len(s.Argv) > 0) {
		v.fail("args", "", "give command, which replaces the image's entrypoint, or args, which follow it, not both")
	} else if v.atMost("args", len(image.Args), maxArguments) {
		for _, argument := range image.Args {
			v.argument("args", argument, argument)
		}
	}
	if dir := image.Workdir; dir != "" && v.plainText("workdir", "", dir) && (!path.IsAbs(dir) || len(dir) > maxPathLength) {
		v.fail("workdir", "", `%s is not an absolute path in the container, such as "/task"`, quote(dir))
	}
}

func (v *validator) imageArchive() {
	image := v.spec.Image
	v.forbid("an archive is in no registry", use{"image_secret", image.Secret != nil},
		use{"image", image.Reference != "" || image.Digest != "" || len(image.Architectures) > 0})
	if file := image.Archive.Name; !isLocalPath(file) || strings.Contains(file, "/") {
		v.fail("image", "", "%s cannot be the name of an archive", quote(file))
	}
	if err := CheckDigest(image.Archive.Digest); err != nil {
		v.fail("image", "", "%v", err)
	}
}

func (v *validator) imageReference() {
	image := v.spec.Image
	// The name becomes part of a URL, in which ".." would lead away from the registry's paths.
	if parsed, err := name.ParseReference(image.Reference); err != nil || len(image.Reference) > maxPathLength || !isLocalPath(parsed.Context().RepositoryStr()) {
		v.fail("image", "", `%s is not an image: write [HOST/]NAME[:TAG][@sha256:DIGEST] with NAME in lower case, or the path of an archive such as "./app.tar"`, quote(image.Reference))
	}
	if hex, prefixed := strings.CutPrefix(image.Digest, "sha256:"); image.Digest != "" && (!prefixed || CheckDigest(hex) != nil) {
		v.fail("image", "", "%s is not a digest: that is sha256: and 64 lower-case hex digits", quote(image.Digest))
	}
	if login := image.Secret; login != nil {
		if err := CheckLabel(login.Name); err != nil {
			v.fail("image_secret", "", "name a secret of the job's own owner, without the owner: %v", err)
		}
		v.forbid("is never shown to the task: list it in secrets for that", use{"image_secret", login.File != "" || login.Env != ""})
	}
	if v.atMost("image", len(image.Architectures), maxArchitectures) {
		for _, architecture := range image.Architectures {
			if !IsArchitecture(architecture) {
				v.fail("image", "", "%s is not an architecture", quote(architecture))
			}
		}
	}
}

// containerPath checks an absolute path at which a container is to have a volume.
func (v *validator) containerPath(dir string) {
	if !isLocalPath(dir[1:]) {
		v.fail("volumes", dir, `%s is not a folder in the container: write one such as "/var/lib/data", with no "." or "..", and no "/" at its end`, quote(dir))
		return
	}
	for _, other := range append([]string{"/dev", "/proc", "/sys", "/task", "/etc/passwd", "/etc/group", "/etc/hosts", "/etc/resolv.conf"}, v.links...) {
		if PathsOverlap(dir, other) {
			v.fail("volumes", dir, "%s collides with %s in the container", quote(dir), quote(other))
			break
		}
	}
	v.links = append(v.links, dir)
}
