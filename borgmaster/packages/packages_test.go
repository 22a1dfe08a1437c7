package packages

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func TestAPackageIsKeptOnlyIfItMatchesAndWhileItIsWanted(t *testing.T) {
	store, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	keyOf := func(owner, data string) Key { return Key{owner, fmt.Sprintf("%x", sha256.Sum256([]byte(data)))} }
	used, unused := keyOf("ann", "used"), keyOf("ann", "unused")
	if store.Put(used, strings.NewReader("forged")) == nil || store.Retain(used) {
		t.Fatal("data was stored under another's digest")
	}
	if store.Put(used, strings.NewReader("used")) != nil || store.Put(unused, strings.NewReader("unused")) != nil {
		t.Fatal("good data was refused")
	}
	if store.Retain(keyOf("bob", "used")) {
		t.Error("another owner has the package by knowing its digest")
	}
	if err := store.Collect([]Key{used}, time.Now()); err != nil || !store.Retain(unused) {
		t.Errorf("a fresh upload was collected: %v", err)
	}
	if err := store.Collect([]Key{used}, time.Now().Add(2*unusedFor)); err != nil || !store.Retain(used) {
		t.Errorf("a package in use was collected: %v", err)
	}
	if files, _ := os.ReadDir(store.dir); len(files) != 1 {
		t.Errorf("the folder holds %v", files)
	}
}
