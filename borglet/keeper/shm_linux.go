package keeper

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const shmDir = "/dev/shm"

// sharedMemory gives tasks a /dev/shm and System V IPC of their own, which go when they do.
// What a killed task left in the host's would go on taking memory that prod may want back.
type sharedMemory struct {
	mu     sync.Mutex
	scopes map[string]*scope
}

// namespaces are a mount and an IPC namespace, held open.
type namespaces [2]*os.File

// scope is the namespaces that some launches share, for as long as any of them runs.
type scope struct {
	namespaces
	launches int
}

func currentNamespaces() (namespaces, error) { return namespacesOf("thread-self") }

func namespacesOf(process string) (n namespaces, err error) {
	for i, kind := range []string{"mnt", "ipc"} {
		if n[i], err = os.Open("/proc/" + process + "/ns/" + kind); err != nil {
			n.close()
			break
		}
	}
	return n, err
}

func (n namespaces) enter() error {
	return errors.Join(unix.Setns(int(n[0].Fd()), unix.CLONE_NEWNS), unix.Setns(int(n[1].Fd()), unix.CLONE_NEWIPC))
}

func (n namespaces) close() {
	for _, file := range n {
		_ = file.Close() // A nil one only returns an error.
	}
}

// detachNamespaces gives a spawning thread namespaces of its own. It returns nil where tasks have to use the host's.
func detachNamespaces(work string) *namespaces {
	if _, err := os.Stat(shmDir); err != nil || strings.HasPrefix(work, shmDir+"/") || unix.Unshare(unix.CLONE_NEWNS) != nil {
		return nil
	}
	// As a slave, no mount made for a task reaches the host.
	if unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") != nil {
		return nil
	}
	home, err := currentNamespaces()
	if err != nil {
		return nil
	}
	return &home
}

// enter moves a spawning thread to the namespaces of a scope, or to new ones for "". It must come back, even after an error.
func (s *sharedMemory) enter(name string) error {
	if name == "" {
		return enterNewNamespaces()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.scopes[name]; known != nil {
		known.launches++
		return known.enter()
	}
	if err := enterNewNamespaces(); err != nil {
		return err
	}
	made, err := currentNamespaces()
	if err == nil {
		s.scopes[name] = &scope{namespaces: made, launches: 1}
	}
	return err
}

func enterNewNamespaces() error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWIPC); err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	// The task's memory limit bounds it.
	if err := unix.Mount("shm", shmDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777,size=100%"); err != nil {
		return fmt.Errorf("mounting %s: %w", shmDir, err)
	}
	return nil
}

func (n namespaces) comeBack() {
	if err := n.enter(); err != nil {
		log.Fatalf("leaving a task's namespaces: %v", err) // The next keeper adopts the tasks.
	}
}

// release is for a launch that entered the scope and has ended.
func (s *sharedMemory) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.scopes[name]; known != nil {
		if known.launches--; known.launches == 0 {
			known.close()
			delete(s.scopes, name)
		}
	}
}
