//go:build linux

package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestTheCommandsOnSharingBatchAndDrainingWork(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1", "--cpu", "64", "--ram", "256GiB")
	r.startBorglet("m2", "--cpu", "64", "--ram", "256GiB")
	r.check(os.Symlink(filepath.Join(sourceRoot, "docs"), r.path("docs")))
	for _, page := range []string{"sharing.md", "batch.md", "maintenance.md"} {
		r.expect(0, r.inFolder("sh", "-ec", r.shownIn(page, "sh")))
	}
	if counts, err := os.ReadFile(r.path("counts.txt")); err != nil || len(counts) == 0 {
		t.Errorf("the pipeline's counts are %q (%v)", counts, err)
	}
}

func TestTheJobsOnThePagesAboutWorkloadsAreValid(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	for _, name := range []string{"urls.txt", "nginx.conf"} {
		r.check(os.WriteFile(r.path(name), []byte("text\n"), 0o600))
	}
	wholeJobs := regexp.MustCompile("(?s)```python\n((?:service|batch)\\(.*?)```")
	for _, page := range []string{"scheduling.md", "services.md", "batch.md", "short-tasks.md", "cron.md", "names.md"} {
		text, err := os.ReadFile(filepath.Join(sourceRoot, "docs", page))
		shown := wholeJobs.FindAllSubmatch(text, -1)
		if len(shown) == 0 {
			t.Errorf("%s shows no job: %v", page, err)
		}
		for _, block := range shown {
			r.check(os.WriteFile(r.path("shown.borg"), block[1], 0o600))
			r.borgcfg("diff", r.path("shown.borg"))
		}
	}
}
