package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

var jobFile = regexp.MustCompile("(?s)```python\n(.*?)```")

func TestPagesShowValidJobs(t *testing.T) {
	scripts := t.TempDir()
	for _, name := range []string{"from-nomad", "from-kubernetes", "from-slurm", "containers", "health", "sidecars", "storage"} {
		page, err := os.ReadFile("../../docs/" + name + ".md")
		job := jobFile.FindSubmatch(page)
		if job == nil {
			t.Fatalf("%s.md shows no job: %v", name, err)
		}
		script := "exec borgcfg render job.borg\nstdout '\"kind\"'\n"
		if err := os.WriteFile(filepath.Join(scripts, name+".txtar"), append([]byte(script+"-- job.borg --\n"), job[1]...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	testscript.Run(t, testscript.Params{Dir: scripts, RequireExplicitExec: true})
}
