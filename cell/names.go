package cell

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

const maxLabelLength, maxMachineNameLength = 63, 200

var (
	labelPattern   = regexp.MustCompile(`^[a-z]([a-z0-9-]*[a-z0-9])?$`)
	machinePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*$`)
	marks          = regexp.MustCompile(`[\p{Mn}\p{Cf}]`)
	notLabelChars  = regexp.MustCompile(`[^a-z0-9]+`)
)

// CheckLabel checks the name of a job, owner or cell: a DNS label that starts with a letter.
func CheckLabel(name string) error {
	if len(name) <= maxLabelLength && labelPattern.MatchString(name) {
		return nil
	}
	return fmt.Errorf("%s is not a valid name: use up to %d lower-case letters, digits and hyphens, starting with a letter, such as %q",
		quote(name), maxLabelLength, cmp.Or(NearestLabel(name), "name-1"))
}

// plainLetters spells what is not a plain letter with accents.
var plainLetters = strings.NewReplacer("ß", "ss", "æ", "ae", "œ", "oe", "ø", "o", "ł", "l", "đ", "d", "ı", "i")

// NearestLabel makes a valid label of name, or returns "" if nothing of it can be used.
func NearestLabel(name string) string {
	plain := plainLetters.Replace(strings.ToLower(marks.ReplaceAllString(norm.NFKD.String(name), "")))
	label := strings.Trim(notLabelChars.ReplaceAllString(plain, "-"), "-")
	if label != "" && label[0] <= '9' {
		label = "n" + label
	}
	return strings.TrimRight(label[:min(len(label), maxLabelLength)], "-")
}

// CheckMachineName checks the name of a machine: a host name in lower case.
func CheckMachineName(name string) error {
	if len(name) > maxMachineNameLength || !machinePattern.MatchString(name) {
		return fmt.Errorf("%s is not a valid machine name: use up to %d lower-case letters, digits, hyphens and dots, such as %q", quote(name), maxMachineNameLength, nearestMachineName(name))
	}
	return nil
}

func nearestMachineName(name string) string {
	var labels []string
	length := 0
	for part := range strings.SplitSeq(strings.ToLower(name), ".") {
		if !machinePattern.MatchString(part) {
			part = NearestLabel(part)
		}
		if length += len(part) + 1; part != "" && length <= maxMachineNameLength {
			labels = append(labels, part)
		}
	}
	return cmp.Or(strings.Join(labels, "."), "machine-1")
}

// Name names a job, or one of its tasks.
type Name struct {
	Owner, Job string
	Index      uint32
	IsTask     bool
}

// ParseName reads [owner/]job[/index].
func ParseName(text, defaultOwner string) (Name, error) {
	name, parts := Name{Owner: defaultOwner}, strings.Split(text, "/")
	if last := parts[len(parts)-1]; len(parts) > 1 && last != "" && strings.Trim(last, "-0123456789") == "" {
		index, err := strconv.ParseUint(last, 10, 32)
		if err != nil {
			return Name{}, fmt.Errorf("%s is not the index of a task", quote(last))
		}
		name.Index, name.IsTask, parts = uint32(index), true, parts[:len(parts)-1]
	}
	if len(parts) > 2 {
		return Name{}, fmt.Errorf("%q is not the name of a job or task: write [OWNER/]JOB[/INDEX]", text)
	}
	for _, part := range parts {
		if err := CheckLabel(part); err != nil {
			return Name{}, err
		}
	}
	if len(parts) == 2 {
		name.Owner = parts[0]
	}
	name.Job = parts[len(parts)-1]
	return name, nil
}

// JobName returns owner/job.
func (n Name) JobName() string { return n.Owner + "/" + n.Job }

// JobName returns owner/job, once the spec's defaults are filled in.
func (s *JobSpec) JobName() string { return s.GetOwner() + "/" + s.GetName() }

// TaskName returns owner/job/index.
func TaskName(job string, index uint32) string {
	return job + "/" + strconv.FormatUint(uint64(index), 10)
}
