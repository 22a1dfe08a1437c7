package keeper

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"time"
)

// A launch may have further processes, its parts. Each is followed as a launch of its own, under
// the task's key with a Part added. It has the task's user, folder, environment and namespaces, and a compartment
// of the task's cgroup, by which its whole tree is found. The task's launch ends only after all its parts have.
const (
	sidecarPrefix = "sidecar-"
	guestPrefix   = "guest-"
)

// Program is what a part runs.
type Program struct {
	Argv []string `json:"argv"`
	// Env goes on top of the task's.
	Env []string `json:"env,omitempty"`
}

// Sidecar is a part that starts before the main process, is kept running, and is stopped after it.
type Sidecar struct {
	Program
	Name  string        `json:"name"`
	Grace time.Duration `json:"grace"`
	// Stdout and Stderr say which of the main process's output it reads.
	Stdout bool `json:"stdout,omitempty"`
	Stderr bool `json:"stderr,omitempty"`
	// Awaited holds back what comes after it until Proceed.
	Awaited bool `json:"awaited,omitempty"`
}

// Guest is a part that runs once. It is killed when the main process ends, or the borglet hangs up.
type Guest struct {
	Program
	// Terminal makes its standard input its controlling terminal.
	Terminal bool
}

// Sidecar returns the key of one of a launch's sidecars.
func (key Key) Sidecar(name string) Key {
	key.Part = sidecarPrefix + name
	return key
}

// NewGuest returns a key for a guest of a launch.
func (key Key) NewGuest() Key {
	key.Part = guestPrefix + rand.Text()
	return key
}

func (key Key) isGuest() bool { return strings.HasPrefix(key.Part, guestPrefix) }

func (key Key) task() Key {
	key.Part = ""
	return key
}

// Admit starts a guest with these standard files, which it takes over. The answer is Running or Ended, or Absent if the launch is over.
func (c *Conn) Admit(key Key, guest Guest, files [3]*os.File) {
	if r := (request{Op: opAdmit, Key: key, Guest: guest, files: files[:]}); !c.requests.Put(r) {
		closeAll(r.files)
	}
}

// Interrupt sends SIGINT to a guest's process group.
func (c *Conn) Interrupt(key Key) { c.requests.Put(request{Op: opInterrupt, Key: key}) }

// Proceed says that the last of so many sidecars that have begun is ready. It may be repeated.
func (c *Conn) Proceed(key Key, begun int) {
	c.requests.Put(request{Op: opProceed, Key: key, Begun: begun})
}

// Remind answers an event that has Forgotten set.
func (c *Conn) Remind(key Key, command Command) {
	c.requests.Put(request{Op: opRemind, Key: key, Command: command})
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // One may be there twice.
	}
}

// Overlay returns env with more variables, which replace those of the same name.
func Overlay(env, more []string) []string {
	name := func(variable string) string { return variable[:strings.IndexByte(variable, '=')+1] }
	replaced := map[string]bool{}
	for _, variable := range more {
		replaced[name(variable)] = true
	}
	return append(slices.DeleteFunc(slices.Clone(env), func(variable string) bool { return replaced[name(variable)] }), more...)
}
