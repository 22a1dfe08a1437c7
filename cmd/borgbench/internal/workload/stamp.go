package workload

import (
	"fmt"
	"time"
)

// StampCommand is how a task says when it ran.
const StampCommand = "date +%s.%N"

// ParseStamp reads what StampCommand printed.
func ParseStamp(text []byte) (time.Time, error) {
	var seconds, nanoseconds int64
	if _, err := fmt.Sscanf(string(text), "%d.%d\n", &seconds, &nanoseconds); err != nil {
		return time.Time{}, fmt.Errorf("the task printed %q, which is not a time: %w", text, err)
	}
	return time.Unix(seconds, nanoseconds), nil
}
