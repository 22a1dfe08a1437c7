package names

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

func FuzzSubject(f *testing.F) {
	for _, name := range []string{"ann", "web.ann", "3.web.ann", "03.web.ann", "_http._tcp.3.web.ann", "_._tcp.web.ann", "a._http._tcp.web.ann"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		labels := strings.Split(name, ".")
		s, ok := parseSubject(labels)
		if !ok || slices.Contains(labels, "") { // DNS has no empty labels.
			return
		}
		spelt := strings.TrimPrefix(s.Job+"."+s.Owner, ".")
		if s.IsTask {
			spelt = strconv.FormatUint(uint64(s.Index), 10) + "." + spelt
		}
		if s.service {
			spelt = "_tcp." + spelt
		}
		if s.port != "" {
			spelt = "_" + s.port + "." + spelt
		}
		if spelt != name {
			t.Errorf("%q is taken for %q", name, spelt)
		}
	})
}
