//go:build linux

package e2e_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"borgcell/cell/api"
)

// traffic is steady requests to one address, each on a new connection, so that none is ever tried twice.
type traffic struct {
	mu sync.Mutex
	// answers counts the replies of each process.
	answers  map[string]int
	failures []string
}

func (r *rig) sendTraffic(url string) (load *traffic, stop func()) {
	const clients, pause = 2, 10 * time.Millisecond
	load = &traffic{answers: map[string]int{}}
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				code, body, err := r.get(&http.Transport{DisableKeepAlives: true}, url, "")
				load.mu.Lock()
				if _, pid, found := strings.Cut(strings.TrimSpace(body), " pid="); code == http.StatusOK && found {
					load.answers[pid]++
				} else {
					load.failures = append(load.failures, fmt.Sprintf("%s: %d %v", time.Now().Format(time.StampMilli), code, err))
				}
				load.mu.Unlock()
			}
		})
	}
	return load, func() {
		cancel()
		running.Wait()
	}
}

func (l *traffic) reached(task *api.TaskStatus) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answers[fmt.Sprint(task.Pid)] > 0
}

func (l *traffic) failed() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.failures)
}

// proxied is examples/proxy.borg, as it is, under load in a cell of three masters and three machines.
type proxied struct {
	*rig
	all     []*replica
	example string
	proxy   *api.TaskStatus
	load    *traffic
}

func startProxied(t *testing.T) *proxied {
	t.Helper()
	t.Parallel()
	needs(t, "nginx")
	r, masters := newReplicatedCell(t)
	for _, name := range []string{"m1", "m2", "m3"} {
		r.startBorglet(name)
	}
	p := &proxied{rig: r, all: masters, example: filepath.Join(examplesDir(), "proxy.borg")}
	r.borgcfg("up", p.example)
	p.proxy = r.tasks("proxy")[0]
	url := "http://" + net.JoinHostPort(p.proxy.Host, fmt.Sprint(p.proxy.Ports["http"]))
	r.await("nginx has its first servers", func() bool {
		code, _, _ := r.get(&http.Transport{}, url, "")
		return code == http.StatusOK
	})
	var stop func()
	p.load, stop = r.sendTraffic(url)
	t.Cleanup(stop)
	p.settle("the start", 5)
	return p
}

// settle waits until the service has that many tasks and no others, and each has been reached. No request may have failed.
func (p *proxied) settle(after string, replicas int) (tasks []*api.TaskStatus) {
	p.t.Helper()
	p.await(fmt.Sprintf("%d tasks are reached after %s", replicas, after), func() bool {
		tasks = p.retrying().tasks("app")
		return len(tasks) == replicas && !slices.ContainsFunc(tasks, func(task *api.TaskStatus) bool {
			return task.State != "running" || task.Other != nil || !p.load.reached(task)
		})
	})
	if failures := p.load.failed(); len(failures) > 0 {
		p.t.Fatalf("after %s, %d requests have failed: %q\n%s", after, len(failures), failures[:min(len(failures), 5)], p.borgcfg("logs", "proxy"))
	}
	if now := p.tasks("proxy")[0]; now.Pid != p.proxy.Pid {
		p.t.Fatalf("after %s, nginx has been restarted: %v", after, now)
	}
	return tasks
}

func TestNginxFailsNoRequestThroughARolloutWithAFailoverInTheMiddle(t *testing.T) {
	p := startProxied(t)
	before := p.tasks("app")
	leader, followers := p.leaderOf(p.all)
	up := p.spawn(p.Command("borgcfg", "up", p.example, "--var", "RELEASE=2", "--yes"))
	// The worst moment: a task has just been told to stop, and nginx's machine may not have heard.
	p.await("the second of the old tasks has been told to stop", func() bool {
		serving := 0
		for i, task := range p.tasks("app") {
			if slices.ContainsFunc([]*api.TaskStatus{task, task.Other}, func(t *api.TaskStatus) bool { return t.GetPid() == before[i].Pid && t.State == "running" }) {
				serving++
			}
		}
		return serving <= 3
	})
	leader.Kill()
	p.leaderOf(followers)
	p.expectExit(0, up)
	for i, task := range p.settle("a rollout", 5) {
		if task.Pid == before[i].Pid {
			t.Errorf("%s has not been replaced", task.Name)
		}
	}
}

func TestNginxFailsNoRequestThroughScalingAndADrain(t *testing.T) {
	p := startProxied(t)
	p.borgcfg("scale", "app", "8")
	p.settle("a scale up", 8)
	p.borgcfg("scale", "app", "5")
	tasks := p.settle("a scale down", 5)

	drained := tasks[slices.IndexFunc(tasks, func(task *api.TaskStatus) bool { return task.Machine != p.proxy.Machine })].Machine
	p.borgcfg("drain", drained)
	for _, task := range p.settle("a drain", 5) {
		if task.Machine == drained {
			t.Errorf("%s is still on %s", task.Name, drained)
		}
	}
}
