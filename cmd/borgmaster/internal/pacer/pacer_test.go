package pacer

import (
	"testing"
	"testing/synctest"
	"time"

	"borgcell/cell"
)

var garbage []byte

func TestMemoryThatABurstBorrowedIsGivenBack(t *testing.T) {
	t.Setenv("GOGC", "")
	synctest.Test(t, func(t *testing.T) {
		go Run(t.Context())
		for range 300 {
			garbage = make([]byte, cell.MiB)
			time.Sleep(interval / 10)
		}
		during := measure().held
		time.Sleep(calmAfter + 2*interval)
		if after := measure().held; during < 100*cell.MiB || after > during/2 {
			t.Errorf("the process held %d MiB in the burst, and %d after it", during/cell.MiB, after/cell.MiB)
		}
	})
}
