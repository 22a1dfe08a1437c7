package view

import (
	"fmt"
	"strings"

	"borgcell/cell/api"
)

// Secrets makes the table of `get secrets`.
func Secrets(secrets []*api.SecretStatus) *Table {
	return tableOf(secrets, func(secret *api.SecretStatus) []string {
		return []string{secret.Name, fmt.Sprint(secret.Revision), age(secret.Changed), secret.ChangedBy, strings.Join(secret.Jobs, ",")}
	}, "NAME", "REVISION", "AGE", "SET-BY", "JOBS")
}

// Volumes makes the table of `get volumes`.
func Volumes(volumes []*api.VolumeStatus) *Table {
	return tableOf(volumes, func(volume *api.VolumeStatus) []string {
		return []string{volume.Name, volume.State, volume.Machine, age(volume.Created), strings.Join(volume.Tasks, ","), volume.Reason}
	}, "NAME", "STATE", "MACHINE", "AGE", "TASKS", "REASON")
}
