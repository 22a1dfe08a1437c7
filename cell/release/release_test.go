package release

import (
	"runtime/debug"
	"testing"
)

func TestABuildIsNamedByItsTagOrElseItsCommit(t *testing.T) {
	const revision = "4f1c2ab90d3e5566778899aabbccddeeff001122"
	for _, c := range []struct{ how, module, revision, modified, want string }{
		{"go run", "(devel)", "", "", "devel"},
		{"at a tag", "v1.2.0", revision, "false", "1.2.0"},
		{"at a candidate's tag", "v1.2.0-rc1", revision, "false", "1.2.0-rc1"},
		{"at a tag, with changes", "v1.2.0+dirty", revision, "true", "devel-4f1c2ab-modified"},
		{"past a tag", "v1.2.1-0.20270104160000-4f1c2ab90d3e", revision, "false", "devel-4f1c2ab"},
		{"with no tag", "v0.0.0-20270104160000-4f1c2ab90d3e", revision, "false", "devel-4f1c2ab"},
	} {
		info := &debug.BuildInfo{
			Main:     debug.Module{Version: c.module},
			Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: c.revision}, {Key: "vcs.modified", Value: c.modified}},
		}
		if got := fromGo(info).word(); got != c.want {
			t.Errorf("%s: the version is %q, want %q", c.how, got, c.want)
		}
	}
}
