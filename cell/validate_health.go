package cell

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	leastCheckTime = 10 * time.Millisecond
	maxThreshold   = 1000
	maxHeaders     = 32
)

func (v *validator) health() {
	switch s := v.spec; {
	case s.Health == nil:
	case s.Kind != JobSpec_SERVICE:
		v.fail("health", "", "only a service has a health check")
	default:
		v.check("health", s.Health)
	}
}

// ofPart words a problem that was found by checking part of a job as if it were one.
func ofPart(problem Problem) string {
	return strings.Replace(problem.String(), "a job needs a command: ", "expected ", 1)
}

func (v *validator) check(field string, c *HealthCheck) {
	fail := func(element, format string, args ...any) {
		v.fail(field, element, "%s: %s", element, fmt.Sprintf(format, args...))
	}
	if len(c.ProtoReflect().GetUnknown()) > 0 {
		v.fail(field, "", "the check has fields that this version of Borgcell does not know")
	}
	switch c.Kind {
	case HealthCheck_HTTP, HealthCheck_TCP:
		v.checkedPort(field, c)
	case HealthCheck_COMMAND:
		own := &validator{spec: &JobSpec{Shell: c.Shell, Argv: c.Argv, Ports: v.spec.Ports}}
		own.command()
		for _, problem := range own.problems {
			v.fail(field, "command", "%s", ofPart(problem))
		}
	default:
		v.fail(field, "", "a check must be of the kind HTTP, TCP or COMMAND")
	}
	if c.Kind == HealthCheck_HTTP {
		checkRequest(c, fail)
	} else if c.Path != "" || len(c.Headers) > 0 || len(c.Statuses) > 0 || c.Tls {
		v.fail(field, "", "only an HTTP check has path, headers, statuses and tls")
	}
	if command := c.Kind == HealthCheck_COMMAND; command && c.Port != "" || !command && (c.Shell != "" || len(c.Argv) > 0) {
		v.fail(field, "", "a check has a port or a command, not both")
	}
	times := map[string]*durationpb.Duration{"start_within": c.StartWithin, "interval": c.Interval, "timeout": c.Timeout, "restart_after": c.RestartAfter}
	for _, name := range sortedKeys(times) {
		least := leastCheckTime
		if name == "restart_after" {
			least = 0
		}
		if span := times[name]; span != nil && (span.CheckValid() != nil || span.AsDuration() < least || span.AsDuration() > Day) {
			fail(name, "must be from %s to %s", FormatDuration(least), FormatDuration(Day))
		}
	}
	thresholds := map[string]*uint32{"failures": c.Failures, "passes": c.Passes}
	for _, name := range sortedKeys(thresholds) {
		if count := thresholds[name]; count != nil && (*count == 0 || *count > maxThreshold) {
			fail(name, "must be from 1 to %d", maxThreshold)
		}
	}
	if c.NeverRestart && c.RestartAfter != nil {
		fail("restart_after", "give a time or never_restart, not both")
	}
}

func (v *validator) checkedPort(field string, c *HealthCheck) {
	switch {
	case v.spec.CheckedPort(c) >= 0:
	case len(v.spec.Ports) == 0:
		v.fail(field, c.Port, `a check reaches only the task's own ports, and the job has none: add one, as in ports = ["http"]`)
	case c.Port == "":
		v.fail(field, "", "the job has several ports: name one, as in port = %s", quote(v.spec.Ports[0].GetName()))
	case strings.Contains(c.Port, placeholderMark):
		v.fail(field, "", "port: give the port's name alone, without port()")
	default:
		v.fail(field, c.Port, "port: %s is not the name of one of the job's ports", quote(c.Port))
	}
}

func checkRequest(c *HealthCheck, fail func(element, format string, args ...any)) {
	if _, err := url.ParseRequestURI(c.Path); c.Path != "" && (err != nil || c.Path[0] != '/' || len(c.Path) > maxPathLength || strings.Contains(c.Path, " ")) {
		fail("path", `%s is not a path such as "/healthz"`, quote(c.Path))
	}
	if len(c.Headers) > maxHeaders {
		fail("headers", "%d are over the limit of %d", len(c.Headers), maxHeaders)
		return
	}
	for _, name := range sortedKeys(c.Headers) {
		if value := c.Headers[name]; !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) ||
			strings.EqualFold(name, "Host") && !httpguts.ValidHostHeader(value) {
			fail("headers", "%s is not a valid header", quote(name+": "+value))
		}
	}
	for _, status := range c.Statuses {
		if status < 200 || status > 599 {
			fail("statuses", "%d is not a final HTTP status", status)
			return
		}
	}
}
