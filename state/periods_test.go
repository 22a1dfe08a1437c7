package state

import (
	"fmt"
	"testing"
	"time"

	"borgcell/cell"
)

// BenchmarkClosingAnHour is what one commit in each hour pays, for 100,000 jobs of 100 owners.
func BenchmarkClosingAnHour(b *testing.B) {
	c := New()
	c.Apply((&Ledger{OpenMs: hourMs}).record())
	for i := range int64(100_000) {
		c.Apply((&Meter{Owner: fmt.Sprint("o", i%100), Job: fmt.Sprint("j", i), SinceMs: hourMs, Rate: &cell.Resources{CpuMillis: 1000 + i%7}}).record())
	}
	for b.Loop() {
		tx := c.Begin(time.UnixMilli(2 * hourMs))
		if len(tx.Commit().Records) == 0 {
			b.Fatal("the hour was not closed")
		}
		tx.Rollback()
	}
}
