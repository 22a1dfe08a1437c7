package cell

import "strings"

// A placeholder is a variable's name between two NULs. No argument or
// environment value can hold a NUL, so nothing a user types is taken for one.
const placeholderMark = "\x00"

// IndexVariable is the environment variable that holds a task's index.
const IndexVariable = "BORG_TASK_INDEX"

// PortVariable returns the environment variable that holds a named port's number.
func PortVariable(port string) string { return "BORG_PORT_" + variableSuffix(port) }

// LeaderPortVariable returns the one that holds, in a gang, that port of task 0.
func LeaderPortVariable(port string) string { return "BORG_LEADER_PORT_" + variableSuffix(port) }

// PeersVariable returns the one that lists, in a gang, every task's address with that port.
func PeersVariable(port string) string { return "BORG_PEERS_" + variableSuffix(port) }

func variableSuffix(port string) string { return strings.ToUpper(strings.ReplaceAll(port, "-", "_")) }

// Placeholder returns text that stands for one of a task's BORG_ variables
// inside a command or an environment value.
func Placeholder(variable string) string {
	return placeholderMark + variable + placeholderMark
}

// Expand replaces each placeholder in text with value(variable).
func Expand(text string, value func(variable string) string) string {
	parts := strings.Split(text, placeholderMark)
	for i := 1; i < len(parts); i += 2 {
		parts[i] = value(parts[i])
	}
	return strings.Join(parts, "")
}
