//go:build linux

package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// An example counts as run if a script brings it up, or a test names its path.
var exampleUses = map[string]*regexp.Regexp{
	"testdata/*.txtar": regexp.MustCompile(`(?m)^[^#\n]*borgcfg up .*\$EXAMPLES/([\w-]+\.borg)`),
	"*_test.go":        regexp.MustCompile(`(?:examplesDir\(\), |example\()"([\w-]+\.borg)"`),
}

func TestEveryExampleIsRun(t *testing.T) {
	t.Parallel()
	glob := func(pattern string) []string {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		return paths
	}
	run := map[string]bool{}
	for pattern, use := range exampleUses {
		for _, path := range glob(pattern) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, match := range use.FindAllSubmatch(text, -1) {
				run[string(match[1])] = true
			}
		}
	}
	for _, path := range glob(filepath.Join(examplesDir(), "*.borg")) {
		if name := filepath.Base(path); !run[name] {
			t.Errorf("no test runs docs/examples/%s: add it to testdata/examples.txtar", name)
		}
	}
}
