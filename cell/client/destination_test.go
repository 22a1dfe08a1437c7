package client

import (
	"os"
	"path/filepath"
	"testing"

	"borgcell/cell/identity"
)

func TestSavingCredentialsLosesNoEarlierOnes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "me.json")
	t.Setenv(ConfigVariable, path)
	for _, login := range []struct{ cell, wantKept string }{{"first", ""}, {"second", path + ".old1"}, {"third", path + ".old2"}} {
		destination, err := PrepareDestination()
		if err != nil {
			t.Fatal(err)
		}
		if kept, err := destination.Save(&identity.Credentials{Cell: login.cell}); err != nil || kept != login.wantKept {
			t.Fatalf("saving the %s kept %q (%v), want %q", login.cell, kept, err, login.wantKept)
		}
	}
	for file, want := range map[string]string{path: "third", path + ".old1": "first", path + ".old2": "second"} {
		if found, err := identity.LoadCredentials(file); err != nil || found.Cell != want {
			t.Errorf("%s holds %v (%v), want the %s", file, found, err, want)
		}
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); err != nil || len(entries) != 3 {
		t.Errorf("the folder holds %v (%v), want those three", entries, err)
	}
}

func TestADestinationThatCannotBeWrittenIsRefusedBeforehand(t *testing.T) {
	folder := t.TempDir()
	file := filepath.Join(folder, "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{folder, filepath.Join(file, "me.json")} {
		t.Setenv(ConfigVariable, path)
		if _, err := PrepareDestination(); err == nil {
			t.Errorf("%s was accepted", path)
		}
	}
}
