package views

import (
	"fmt"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Exec describes a command for an event. Every user sees those, so it leaves out the arguments, which may hold a password.
func Exec(start *api.ExecStart) string {
	message := fmt.Sprintf("ran %.100q", start.Argv[0])
	if len(start.Argv) > 1 {
		message += " with " + cell.Count(len(start.Argv)-1, "argument")
	}
	if start.Terminal != nil {
		message += ", on a terminal"
	}
	return message
}
