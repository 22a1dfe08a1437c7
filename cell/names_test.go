package cell

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestNamesAreNeverAmbiguous(t *testing.T) {
	checkParser(t, func(text string) (Name, error) { return ParseName(text, "me") }, map[string]Name{
		"web":       {Owner: "me", Job: "web"},
		"web/3":     {Owner: "me", Job: "web", Index: 3, IsTask: true},
		"ann/web":   {Owner: "ann", Job: "web"},
		"ann/web/0": {Owner: "ann", Job: "web", IsTask: true},
	}, map[string]string{
		"": "not a valid name", "3": "not a valid name", "web/": "not a valid name", "a/b/c": "[OWNER/]JOB[/INDEX]",
		"Web_1": `"web-1"`, "web/99999999999": "not the index of a task", strings.Repeat("a", 64): "up to 63",
	})
}

func TestTheSuggestedLabelIsValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if label := NearestLabel(rapid.String().Draw(t, "name")); label != "" && CheckLabel(label) != nil {
			t.Errorf("suggested %q", label)
		}
	})
}

func TestMachinesHaveHostNames(t *testing.T) {
	for name, valid := range map[string]bool{"m1": true, "10-0-0-1.eu.example": true, "": false, "M1": false, "a..b": false, "a/b": false, "a-": false, "a\n": false} {
		if err := CheckMachineName(name); (err == nil) != valid {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestOnlyPlaceholdersAreExpanded(t *testing.T) {
	text := "${HOME} %{x} :" + Placeholder(PortVariable("admin-ui")) + "/" + Placeholder(IndexVariable)
	got := Expand(text, func(variable string) string { return "<" + variable + ">" })
	if want := "${HOME} %{x} :<BORG_PORT_ADMIN_UI>/<BORG_TASK_INDEX>"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if port, ok := PortOfVariable(PortVariable("admin-ui")); port != "admin-ui" || !ok {
		t.Errorf("the port reads back as %q, %v", port, ok)
	}
}
