package views

import (
	"fmt"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Exec describes a command for an event. Every user sees those, so it leaves out the arguments, which may hold a password.
func Exec(start *api.ExecStart) string {
	program := start.Argv[0]
	if end := strings.IndexAny(program, " \t\n="); end >= 0 { // A whole command line in one word, as ssh takes it, is a common mistake.
		program = program[:end+1] + "..."
	}
	message := fmt.Sprintf("ran %.100q", program)
	if len(start.Argv) > 1 {
		message += " with " + cell.Count(len(start.Argv)-1, "argument")
	}
	if start.Terminal != nil {
		message += ", on a terminal"
	}
	return message
}
