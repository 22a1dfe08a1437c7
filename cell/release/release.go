// Package release says which build of Borgcell a program is.
package release

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
)

// The linker sets these in a release, which may be built where Go cannot ask git.
var version, commit string

// unreleased is the version of a build that no tag names.
const unreleased = "devel"

type build struct {
	version, commit string
	modified        bool
}

var current = sync.OnceValue(func() build {
	info, ok := debug.ReadBuildInfo()
	if version != "" || !ok {
		return build{version: version, commit: commit}
	}
	return fromGo(info)
})

// fromGo takes what `go build` and `go install` record in a clone. `go run` records nothing.
func fromGo(info *debug.BuildInfo) (b build) {
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			b.commit = setting.Value[:min(len(setting.Value), 12)]
		case "vcs.modified":
			b.modified = setting.Value == "true"
		}
	}
	// For a commit with no tag, Go makes up a version that ends in the commit.
	if tag, ok := strings.CutPrefix(info.Main.Version, "v"); ok && !b.modified && (b.commit == "" || !strings.HasSuffix(tag, b.commit)) {
		b.version = tag
	}
	return b
}

// Version returns one word that tells builds apart, such as 1.2.0 or devel-4f1c2ab.
func Version() string { return current().word() }

func (b build) word() string {
	if b.version != "" || b.commit == "" {
		return cmp.Or(b.version, unreleased)
	}
	word := unreleased + "-" + b.commit[:min(len(b.commit), 7)]
	if b.modified {
		word += "-modified"
	}
	return word
}

// Describe returns the version, with the commit if that is known, the Go version and the system.
func Describe() string {
	facts := runtime.Version() + ", " + runtime.GOOS + "/" + runtime.GOARCH
	if b := current(); b.commit != "" {
		facts = "commit " + b.commit + ", " + facts
	}
	return Version() + " (" + facts + ")"
}
