//go:build linux

package borglet

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// hogArgument makes the test binary a task that takes the steps that follow. Every step is bounded.
const hogArgument = "hog"

func runHog(steps []string) {
	for i, step := range steps {
		verb, object, _ := strings.Cut(step, " ")
		amount, _ := strconv.Atoi(object)
		var err error
		switch verb {
		case "say":
			fmt.Println(object)
		case "await":
			for !exists(object) {
				time.Sleep(5 * time.Millisecond)
			}
		case "take": // MiB, as fast as the kernel can give them.
			_, err = unix.Mmap(-1, 0, amount*int(cell.MiB), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
		case "spin": // Seconds.
			for began := time.Now(); time.Since(began) < time.Duration(amount)*time.Second; {
			}
		case "fork": // The child takes the remaining steps, and this process outlives it.
			_ = exec.Command("/proc/self/exe", append([]string{hogArgument}, steps[i+1:]...)...).Run()
			time.Sleep(time.Hour)
		}
		if err != nil {
			log.Fatalf("%s: %v", step, err)
		}
	}
	os.Exit(0)
}

// hog is a batch task with that many MiB. Its program is the keeper's, which no path need lead to.
func (r *rig) hog(mebibytes int64, steps ...string) order {
	o := r.batch("")
	o.spec.Argv = append([]string{"/proc/self/exe", hogArgument}, steps...)
	o.spec.Resources.RamBytes = mebibytes * cell.MiB
	return o
}
