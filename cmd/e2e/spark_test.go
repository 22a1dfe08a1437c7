//go:build linux && spark

package e2e_test

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
)

// SPARK_PREFIX is where micromamba put pyspark. Every user must be able to read it.
func TestSparkComputesWithItsMasterAsAServiceAndItsWorkersAsBatch(t *testing.T) {
	prefix := cmp.Or(os.Getenv("SPARK_PREFIX"), "/opt/spark")
	if _, err := os.Stat(filepath.Join(prefix, "bin", "spark-submit")); err != nil {
		t.Fatalf("%v: see docs/gangs.md for how to get Spark", err)
	}
	sealed(t, func() {
		r := newCellOfThree(t)
		up := r.spawn(r.Command("borgcfg", "up", "--timeout", "200s", "--var", "SPARK="+prefix, filepath.Join(examplesDir(), "spark", "spark.borg")))
		if up.ExitCode(r.ctx) != 0 {
			t.Fatal(up.Output(), r.borgcfg("logs", "spark-master"), r.borgcfg("logs", "spark-workers"), r.borgcfg("logs", "primes"))
		}
		t.Log(up.Output())
		wantText(t, up.Output(), "admin/spark-master is up", "admin/spark-workers succeeded", "admin/primes succeeded")
		wantText(t, r.borgcfg("logs", "primes"), "19617 end in 1\n", "78498 primes, found by 2 workers\n")
	})
}
