package operate

import (
	"strings"
	"testing"
	"testing/synctest"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
)

func planOf(action api.JobChange_Action, disrupted uint32) []*api.JobChange {
	before := (&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "a", Shell: "one\ntwo\n"}).WithDefaults("ann")
	after := (&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "a", Shell: "one\n\x1b\n", Env: map[string]string{"A": "b"}, Replicas: new(uint32(2))}).WithDefaults("ann")
	return []*api.JobChange{{Name: "ann/a", Action: action, Disrupted: disrupted, Before: before, After: after}}
}

func TestThePlanShowsEachChangedField(t *testing.T) {
	var text strings.Builder
	if err := WritePlan(&text, planOf(api.JobChange_UPDATE, 1), false); err != nil {
		t.Fatal(err)
	}
	const want = `~ ann/a: changed (disrupts 1 task)
    ~ replicas: 1 -> 2 (in place)
    ~ command: (restart)
        @@ -1,2 +1,2 @@
         one
        -two
        +\x1b
    + env["A"]: "b" (restart)
`
	if text.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &text, want)
	}
}

func TestThePlanPromisesNoMoveToATaskWithAVolume(t *testing.T) {
	plan := planOf(api.JobChange_UPDATE, 1)
	plan[0].After.Volumes = []*cell.Mount{{Path: "data", Volume: "data"}}
	plan[0].After.Resources.RamBytes = cell.GiB
	var text strings.Builder
	if err := WritePlan(&text, plan, false); err != nil || !strings.Contains(text.String(), "1GiB (restart)") {
		t.Errorf("got %v, and:\n%s", err, &text)
	}
}

func TestNothingIsDisruptedWithoutConsent(t *testing.T) {
	for name, c := range map[string]struct {
		plan    []*api.JobChange
		options SubmitOptions
		refusal string
	}{
		"harmless":            {planOf(api.JobChange_UPDATE, 0), SubmitOptions{}, ""},
		"an orphan":           {planOf(api.JobChange_ORPHAN, 2), SubmitOptions{}, ""},
		"disruptive":          {planOf(api.JobChange_UPDATE, 2), SubmitOptions{}, "pass --yes"},
		"disruptive, agreed":  {planOf(api.JobChange_UPDATE, 2), SubmitOptions{Yes: true}, ""},
		"running":             {planOf(api.JobChange_REPLACE, 2), SubmitOptions{}, "pass --replace --yes"},
		"running, only --yes": {planOf(api.JobChange_REPLACE, 2), SubmitOptions{Yes: true}, "pass --replace to"},
	} {
		t.Run(name, func(t *testing.T) {
			master := &fakeMaster{plan: c.plan}
			r := newRig(master)
			_, err := r.Submit(t.Context(), &jobfile.File{Spec: &api.JobFile{}}, c.options)
			if c.refusal != "" {
				if r.expect(t, err, 1, c.refusal); len(master.submitted) > 0 {
					t.Error("it was submitted")
				}
				return
			}
			if r.expect(t, err, 0, "Cell test"); len(master.submitted) != 1 || master.submitted[0].AllowDisruption != c.options.Yes {
				t.Errorf("submitted %v", master.submitted)
			}
		})
	}
}

func TestARetriedWriteKeepsItsRequestID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		master := &fakeMaster{lostReplies: 1}
		r := newRig(master)
		_, err := r.Submit(t.Context(), &jobfile.File{Spec: &api.JobFile{}}, SubmitOptions{})
		r.expect(t, err, 0)
		if got := master.submitted; len(got) != 2 || got[0].RequestId == "" || got[0].RequestId != got[1].RequestId {
			t.Errorf("submitted %v", got)
		}
	})
}
