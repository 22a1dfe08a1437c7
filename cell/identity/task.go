package identity

import (
	"strconv"
	"strings"
)

// TaskName is the name in the certificate of one placement of a task: owner/job/index@id. No user's name has a slash.
func TaskName(task string, placement uint64) string {
	return task + "@" + strconv.FormatUint(placement, 10)
}

// ParseTaskName undoes TaskName.
func ParseTaskName(name string) (task string, placement uint64, ok bool) {
	task, id, _ := strings.Cut(name, "@")
	placement, err := strconv.ParseUint(id, 10, 64)
	return task, placement, err == nil
}

// Owner is whose jobs the holder means when it names no owner: a user's own, or those of a task's owner.
func (who Identity) Owner() string {
	owner, _, _ := strings.Cut(who.Name, "/")
	return owner
}
