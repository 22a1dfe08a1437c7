//go:build linux

package borglet

import (
	"errors"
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
			err = awaitFile(object)
		case "take": // MiB.
			err = take(amount * int(cell.MiB))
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

// awaitFile does not poll, which under emulation would leave non-prod no CPU.
func awaitFile(name string) error {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(events)
	_, err = unix.InotifyAddWatch(events, ".", unix.IN_CREATE)
	for (err == nil || errors.Is(err, unix.EINTR)) && !exists(name) {
		_, err = unix.Read(events, make([]byte, 4096))
	}
	return err
}

// take is as fast as the kernel can be: in huge pages, where it has them.
func take(size int) error {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return err
}

// hog is a batch task with that many MiB. Its program is the keeper's, which no path need lead to.
func (r *rig) hog(mebibytes int64, steps ...string) order {
	o := r.batch("")
	o.spec.Argv = append([]string{"/proc/self/exe", hogArgument}, steps...)
	o.spec.Resources.RamBytes = mebibytes * cell.MiB
	return o
}
