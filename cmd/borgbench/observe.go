//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

// profilerStart is allowed for the master to act on a request for a profile, which it does not acknowledge.
const profilerStart = 100 * time.Millisecond

// An observer reads what a cell's masters use, from the kernel and from their HTTPS ports.
type observer struct {
	rig     *rig
	bed     *testbed.Cell
	masters []*daemon
	// ports has the leader's first.
	ports []string
	tls   *tls.Config
}

// observeMasters gives a cell that many masters.
func observeMasters(ctx context.Context, r *rig, bed *testbed.Cell, count int) (*observer, error) {
	keyring, err := bed.Admin.Keyring()
	if err != nil {
		return nil, err
	}
	o := &observer{rig: r, bed: bed, tls: keyring.ToMaster()}
	if o.masters, err = addMasters(ctx, bed, count); err != nil {
		return nil, err
	}
	return o, o.findPorts(ctx)
}

func (o *observer) findPorts(ctx context.Context) error {
	return pollUntil(ctx, func() (bool, error) {
		all, err := describeMasters(ctx, o.bed)
		o.ports = nil
		for _, listed := range all {
			if listed.Leader {
				o.ports = slices.Insert(o.ports, 0, listed.HttpAddress)
			} else {
				o.ports = append(o.ports, listed.HttpAddress)
			}
		}
		return !slices.ContainsFunc(all, func(listed *api.MasterStatus) bool { return listed.State != "up" }), err
	})
}

// cost is what the masters spent on a timed part.
type cost struct {
	MasterCPUSeconds float64 `json:"master_cpu_s"`
	// MasterMiB is that of the largest, at the end.
	MasterMiB float64 `json:"master_rss_mib"`
	// ConflictRate is the fraction of the schedulers' claims that the committer refused.
	ConflictRate float64 `json:"conflict_rate"`
}

// during returns the cost of a timed part, and saves its profiles if they are wanted.
func (o *observer) during(ctx context.Context, part string, timed func() error) (cost, error) {
	counted, err := o.scrape(ctx)
	if err != nil {
		return cost{}, err
	}
	finishProfiles, err := o.startProfiles(ctx, part)
	if err != nil {
		return cost{}, err
	}
	before, beforeErr := o.footprint()
	if err := timed(); err != nil {
		return cost{}, err
	}
	after, afterErr := o.footprint()
	profileErr := finishProfiles()
	recounted, err := o.scrape(ctx)
	conflicts := recounted.sum("borg_claims_total", `outcome="conflict"`) - counted.sum("borg_claims_total", `outcome="conflict"`)
	claims := recounted.sum("borg_claims_total", "") - counted.sum("borg_claims_total", "")
	return cost{round(after.cpuSeconds-before.cpuSeconds, 2), round(after.residentMiB, 0), round(conflicts/max(claims, 1), 5)},
		errors.Join(beforeErr, afterErr, profileErr, err)
}

func (o *observer) footprint() (all footprint, err error) {
	for _, m := range o.masters {
		one, err := footprintOf(m.Process)
		if err != nil {
			return all, err
		}
		all = footprint{all.cpuSeconds + one.cpuSeconds, max(all.residentMiB, one.residentMiB)}
	}
	return all, nil
}

// rest is how a cell is measured while nothing happens.
type rest struct{ settle, window time.Duration }

func (r *rest) declare(flags *pflag.FlagSet) {
	flags.DurationVar(&r.settle, "settle", 10*time.Second, "how long to leave the cell alone before it counts as idle")
	flags.DurationVar(&r.window, "window", 20*time.Second, "how long to measure it idle")
}

func (r rest) valid() bool { return r.settle >= 0 && r.window > 0 }

type idleness struct {
	Cores float64 `json:"idle_cores"`
	MiB   float64 `json:"idle_rss_mib"`
}

func (o *observer) idle(ctx context.Context, part string, r rest) (idleness, error) {
	if err := sleep(ctx, r.settle); err != nil {
		return idleness{}, err
	}
	spent, err := o.during(ctx, part, func() error { return sleep(ctx, r.window) })
	return idleness{round(spent.MasterCPUSeconds/r.window.Seconds(), 3), spent.MasterMiB}, err
}

// metrics is the text of all the masters' /metrics.
type metrics string

func (o *observer) scrape(ctx context.Context) (all metrics, err error) {
	for _, port := range o.ports {
		text, err := o.get(ctx, port, "/metrics")
		if err != nil {
			return "", err
		}
		all += metrics(text)
	}
	return all, nil
}

// sum adds up the series of a metric that have a label, or with "" all of them.
func (m metrics) sum(name, label string) (total float64) {
	for line := range strings.Lines(string(m)) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		family, labels, _ := strings.Cut(series, "{")
		if number, err := strconv.ParseFloat(value, 64); err == nil && family == name && strings.Contains(labels, label) {
			total += number
		}
	}
	return total
}

// startProfiles profiles the leader until finish is called.
func (o *observer) startProfiles(ctx context.Context, part string) (finish func() error, err error) {
	if o.rig.profiles == "" {
		return func() error { return nil }, nil
	}
	before, err := o.get(ctx, o.ports[0], "/debug/pprof/heap")
	if err == nil {
		err = o.rig.saveProfile(part+"-heap-before", before)
	}
	if err != nil {
		return nil, err
	}
	connection, err := o.ask(ctx, o.ports[0], fmt.Sprint("/debug/pprof/profile?seconds=", int(o.rig.timeout.Seconds())+1))
	if err != nil {
		return nil, err
	}
	return func() error {
		// The handler ends the profile when its caller stops sending, and can still answer.
		closeErr := connection.CloseWrite()
		cpu, cpuErr := readAnswer(connection)
		heap, heapErr := o.get(ctx, o.ports[0], "/debug/pprof/heap?gc=1")
		if err := errors.Join(closeErr, cpuErr, heapErr); err != nil {
			return err
		}
		return errors.Join(o.rig.saveProfile(part+"-cpu", cpu), o.rig.saveProfile(part+"-heap", heap))
	}, sleep(ctx, profilerStart)
}

func (r *rig) saveProfile(name string, profile []byte) error {
	if err := os.MkdirAll(r.profiles, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.profiles, fmt.Sprintf("%s-%d.pprof", name, r.run)), profile, 0o644)
}

func (o *observer) get(ctx context.Context, port, path string) ([]byte, error) {
	connection, err := o.ask(ctx, port, path)
	if err != nil {
		return nil, err
	}
	return readAnswer(connection)
}

// ask sends a request by hand, since an http.Client cannot close half of a connection.
func (o *observer) ask(ctx context.Context, port, path string) (*tls.Conn, error) {
	connection, err := (&tls.Dialer{Config: o.tls}).DialContext(ctx, "tcp", port)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { connection.Close() })
	_, err = fmt.Fprintf(connection, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", path, port)
	return connection.(*tls.Conn), err
}

func readAnswer(connection *tls.Conn) ([]byte, error) {
	defer connection.Close()
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the master answered %s: %s", response.Status, body)
	}
	return body, err
}
