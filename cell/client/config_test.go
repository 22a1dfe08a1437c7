package client

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"borgcell/cell/identity"
)

func TestEachSourceOfCredentialsOverridesTheOneBefore(t *testing.T) {
	home := t.TempDir()
	for _, variable := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(variable, home)
	}
	t.Setenv(ConfigVariable, "")
	if _, _, err := FindCredentials(); err == nil || !strings.Contains(err.Error(), "borgmaster dev") {
		t.Errorf("with none, got %v", err)
	}
	dev, err := DevConfigPath()
	if err != nil {
		t.Fatal(err)
	}
	if err := os.MkdirAll(filepath.Dir(dev), 0o700); err != nil {
		t.Fatal(err)
	}
	named := filepath.Join(home, "admin.json")
	for _, path := range []string{dev, filepath.Join(filepath.Dir(dev), "config.json"), named} {
		if path == named {
			t.Setenv(ConfigVariable, named)
			if _, found, err := FindCredentials(); err == nil {
				t.Errorf("a missing %s falls back to %s", ConfigVariable, found.Cell)
			}
		}
		if err := (&identity.Credentials{Cell: path}).Save(path); err != nil {
			t.Fatal(err)
		}
		if _, found, err := FindCredentials(); err != nil || found.Cell != path {
			t.Errorf("found %v, %v; want %s", found, err, path)
		}
	}
}
