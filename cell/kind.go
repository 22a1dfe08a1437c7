package cell

import "strings"

// Word returns the kind as a job file spells it.
func (k JobSpec_Kind) Word() string { return strings.ToLower(k.String()) }
