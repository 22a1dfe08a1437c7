//go:build linux

package borglet

import (
	"fmt"
	"testing"
	"time"

	"borgcell/cell"
)

// A start that is recorded in the future is what a clock that was stepped back leaves behind.
func TestAClockSteppedBackDelaysNeitherATimeLimitNorARestart(t *testing.T) {
	r := started(t)
	o := r.batch(`[ $BORG_ATTEMPT = 2 ] || { `+idle+`; }`).withLimit(2*time.Second, time.Hour)
	o.spec.Retries = 1
	r.launch(o)
	r.down()
	r.killKeeper()
	r.editRecord(o, `"started_ms":\d+`, fmt.Sprint(`"started_ms":`, time.Now().AddDate(20, 0, 0).UnixMilli()))
	r.start()
	wantExit(t, r.end(o), cell.Exit_EXITED, 0)
	reports := r.Reports(o.Id)
	for i, report := range reports[1:] {
		if report.Compare(reports[i]) < 0 {
			t.Errorf("%v came after %v", report, reports[i])
		}
	}
}
