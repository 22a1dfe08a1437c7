package cell

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// MaxSecretSize bounds a secret's value, and leaves it fit to be a variable.
	MaxSecretSize = 64 * KiB
	maxSecrets    = 32
)

// SecretUses returns every mention of a secret in the spec. The machines that hold the job's tasks may fetch each.
// The master pins the task's own to revisions. The image's has none, since only its latest value is of use.
func (s *JobSpec) SecretUses() []*SecretUse {
	if login := s.GetImage().GetSecret(); login != nil {
		return append(slices.Clip(s.Secrets), login)
	}
	return s.GetSecrets()
}

// ParseSecretName reads [owner/]name, and returns owner/name.
func ParseSecretName(text, defaultOwner string) (string, error) {
	owner, name, named := strings.Cut(text, "/")
	if !named {
		owner, name = defaultOwner, text
	} else if err := CheckLabel(owner); err != nil {
		return "", fmt.Errorf("the owner of a secret: %w", err)
	}
	return owner + "/" + name, CheckLabel(name)
}

// OwnerOf returns the owner in the full name of a secret or volume.
func OwnerOf(name string) string {
	owner, _, _ := strings.Cut(name, "/")
	return owner
}

func (v *validator) secrets() {
	if !v.atMost("secrets", len(v.spec.Secrets), maxSecrets) {
		return
	}
	variables := map[string]bool{}
	for _, use := range v.spec.Secrets {
		name, file, env := use.GetName(), use.GetFile(), use.GetEnv()
		if err := CheckLabel(name); err != nil {
			v.fail("secrets", name, "name a secret of the job's own owner, without the owner: %v", err)
		}
		_, plain := v.spec.Env[env]
		switch {
		case file == "" && env == "":
			v.fail("secrets", name, "%s needs a file or an env to appear as", quote(name))
		case env == "":
		case CheckKey("a variable", env) != nil:
			v.fail("secrets", name, "%v", CheckKey("a variable", env))
		case strings.HasPrefix(env, reservedPrefix):
			v.fail("secrets", name, "%s is reserved: the cell sets the variables that start with %s", quote(env), reservedPrefix)
		case plain || variables[env]:
			v.fail("secrets", name, "the variable %s is set twice", quote(env))
		}
		if variables[env] = true; file != "" {
			v.link("secrets", name, file)
		}
	}
}

// link checks a path at which a task's folder leads elsewhere, so that nothing else can be at, above or below it.
func (v *validator) link(field, element, path string) {
	if !isLocalPath(path) {
		v.fail(field, element, `%s is not a path inside the task's folder: write one such as "var/data", with no "." or ".."`, quote(path))
		return
	}
	taken := append(sortedKeys(v.spec.Files), ".tmp")
	for _, pkg := range v.spec.Packages {
		taken = append(taken, pkg.GetName())
	}
	for _, other := range append(taken, v.links...) {
		if PathsOverlap(path, other) {
			v.fail(field, element, "%s collides with %s in the task's folder", quote(path), quote(other))
			break
		}
	}
	v.links = append(v.links, path)
}

// PathWithin reports whether a clean path is dir, or lies below it.
func PathWithin(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// PathsOverlap reports whether either of two clean paths is within the other.
func PathsOverlap(a, b string) bool { return PathWithin(a, b) || PathWithin(b, a) }
