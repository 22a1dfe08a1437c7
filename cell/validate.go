package cell

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Limits on what can be submitted.
const (
	MaxReplicas    = 1_000_000
	MaxJobsPerFile = 10_000
	// MaxPackageSize bounds a package's archive.
	MaxPackageSize = 2 * GiB
	// MaxUnpackedSize and MaxUnpackedEntries bound what is in a package, or in a task's outputs.
	MaxUnpackedSize    = 8 * GiB
	MaxUnpackedEntries = 1_000_000
	// MaxSpecSize bounds one job's encoded spec, which holds its files.
	MaxSpecSize = MiB
	// MaxFileSpecSize bounds those of one file together. A dry run answers with each twice, before and after, in one message.
	MaxFileSpecSize = 12 * MiB

	maxLabels         = 64
	maxLabelValueSize = 1024
)

// Problem is one thing wrong with a spec.
type Problem struct {
	// Field is named as in a job file. It is empty if the problem is with the job as a whole.
	Field string
	// Element is the key or item at fault, if the field holds several.
	Element string
	Message string
}

// String writes the problem as "field: message".
func (p Problem) String() string {
	if p.Field == "" {
		return p.Message
	}
	return p.Field + ": " + p.Message
}

// Problems returns everything that is wrong with s, whether or not its
// defaults are filled in. checkCEL judges each constraint and preference.
func (s *JobSpec) Problems(checkCEL func(expr string) error) []Problem {
	if s == nil {
		return []Problem{{Message: "the job is empty"}}
	}
	v := validator{spec: s, checkCEL: checkCEL}
	// This comes first because it bounds the work of every other check.
	if size := int64(proto.Size(s)); size > MaxSpecSize {
		v.fail("", "", "the job takes %s, over the limit of %s: ship large files as packages", FormatSize(size), FormatSize(MaxSpecSize))
		return v.problems
	}
	v.knownFields()
	v.identity()
	v.labels()
	v.counts()
	v.autoscale()
	switch s.Kind {
	case JobSpec_ALLOC_SET:
		v.allocSet()
	case JobSpec_BATCH:
		v.process()
		v.batch()
	default:
		v.process()
		v.service()
	}
	v.duration("lost_after", s.LostAfter, 0, 365*Day)
	v.cron()
	v.health()
	v.sidecars()
	v.resources()
	v.placement()
	v.update()
	v.overrides()
	v.everyMachine()
	v.neighbours()
	v.pipeline()
	return v.problems
}

type validator struct {
	spec     *JobSpec
	checkCEL func(expr string) error
	problems []Problem
	// links holds the paths in a task's folder that secrets and volumes have taken.
	links []string
}

func (v *validator) fail(field, element, format string, args ...any) {
	v.problems = append(v.problems, Problem{Field: field, Element: element, Message: fmt.Sprintf(format, args...)})
}

// atMost reports whether a field is within its limit on the number of items.
func (v *validator) atMost(field string, count, limit int) bool {
	if count > limit {
		v.fail(field, "", "%d items are over the limit of %d", count, limit)
	}
	return count <= limit
}

// knownFields refuses what a newer client sent, which would otherwise be accepted and ignored.
func (v *validator) knownFields() {
	messages := []proto.Message{v.spec, v.spec.Resources, v.spec.Grace, v.spec.Backoff, v.spec.TimeLimit, v.spec.Autoscale}
	messages = append(messages, v.spec.updateMessages()...)
	for _, use := range v.spec.SecretUses() {
		messages = append(messages, use)
	}
	for _, mount := range v.spec.Volumes {
		messages = append(messages, mount)
	}
	for _, port := range v.spec.Ports {
		messages = append(messages, port)
	}
	if v.spec.Image != nil {
		messages = append(messages, v.spec.Image)
	}
	for _, dependency := range v.spec.After {
		messages = append(messages, dependency)
	}
	for _, input := range v.spec.Inputs {
		messages = append(messages, input)
	}
	for _, template := range v.spec.Templates {
		messages = append(messages, template)
	}
	for _, pkg := range v.spec.Uploads() {
		messages = append(messages, pkg)
	}
	if slices.ContainsFunc(messages, func(m proto.Message) bool { return len(m.ProtoReflect().GetUnknown()) > 0 }) {
		v.fail("", "", "the job has fields that this version of Borgcell does not know")
	}
}

func (v *validator) identity() {
	if v.spec.Kind != JobSpec_SERVICE && v.spec.Kind != JobSpec_BATCH && v.spec.Kind != JobSpec_ALLOC_SET {
		v.fail("kind", "", "a job must be a SERVICE, a BATCH job or an ALLOC_SET")
	}
	if v.spec.Name == "" {
		v.fail("name", "", "a job needs a name")
	} else if err := CheckLabel(v.spec.Name); err != nil {
		v.fail("name", "", "%v", err)
	}
	if err := CheckLabel(v.spec.Owner); err != nil && v.spec.Owner != "" {
		v.fail("owner", "", "%v", err)
	}
}

func (v *validator) labels() {
	if !v.atMost("labels", len(v.spec.Labels), maxLabels) {
		return
	}
	for _, key := range sortedKeys(v.spec.Labels) {
		switch value, err := v.spec.Labels[key], CheckKey("a label", key); {
		case err != nil:
			v.fail("labels", key, "%v", err)
		case len(value) > maxLabelValueSize:
			v.fail("labels", key, "the value of %s is over the limit of %d bytes", quote(key), maxLabelValueSize)
		default:
			v.plainText("labels", key, value)
		}
	}
}

func (v *validator) counts() {
	s := v.spec
	switch {
	case s.GetReplicas() > MaxReplicas:
		v.fail("replicas", "", "%d is over the limit of %d", s.GetReplicas(), MaxReplicas)
	case s.Kind == JobSpec_BATCH && s.Replicas != nil && *s.Replicas == 0:
		v.fail("replicas", "", "a batch job needs at least 1 task")
	}
	if s.GetPriority() > MaxPriority {
		v.fail("priority", "", "%d is over the highest priority, %d", s.GetPriority(), MaxPriority)
	}
}

func (v *validator) resources() {
	limits := Amount{CPU: MaxCPUMillis, RAM: MaxSize, Disk: MaxSize, GPU: MaxGPUs * WholeGPU}
	amount := v.spec.Resources.Amount()
	for d := range Dimensions {
		switch {
		case amount[d] < 0:
			v.fail(d.String(), "", "must not be negative")
		case amount[d] > limits[d]:
			v.fail(d.String(), "", "%s is over the limit of %s", d.Format(amount[d]), d.Format(limits[d]))
		case d == GPU && amount[d] > WholeGPU && amount[d]%WholeGPU != 0:
			v.fail(d.String(), "", "%s is neither whole devices nor a share, below 1, of one device", d.Format(amount[d]))
		}
	}
}

func (v *validator) duration(field string, value *durationpb.Duration, least, most time.Duration) {
	if value != nil && (value.CheckValid() != nil || value.AsDuration() < least || value.AsDuration() > most) {
		v.fail(field, "", "must be from %s to %s", FormatDuration(least), FormatDuration(most))
	}
}

// plainText reports whether text is fit for a field in which nothing is expanded.
func (v *validator) plainText(field, element, text string) bool {
	if strings.Contains(text, placeholderMark+ListPlaceholder) {
		v.fail(field, element, "addresses() works only in templates")
		return false
	} else if strings.Contains(text, placeholderMark) {
		v.fail(field, element, "port() and index() work only in command and env, and a NUL character works nowhere")
		return false
	}
	return v.validText(field, element, text)
}

func (v *validator) validText(field, element, text string) bool {
	valid := utf8.ValidString(text)
	if !valid {
		v.fail(field, element, "%s is not valid UTF-8", quote(text))
	}
	return valid
}

// quote writes text for a message, cut short if it is long.
func quote(text string) string {
	const most = 80
	if utf8.RuneCountInString(text) > most {
		return fmt.Sprintf("%.*q...", most, text)
	}
	return fmt.Sprintf("%q", text)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
