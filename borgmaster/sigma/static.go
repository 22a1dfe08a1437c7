package sigma

import (
	"io/fs"
	"net/http"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// staticVersion changes with any static file, and is in their URLs.
var staticVersion = sync.OnceValue(func() string {
	hash := xxhash.New()
	names, _ := fs.Glob(files, "static/*") // Embedded files can be read.
	for _, name := range names {
		data, _ := files.ReadFile(name)
		_, _ = hash.Write(data)
	}
	return strconv.FormatUint(hash.Sum64(), 36)
})

func staticURL(name string) string { return "/static/" + staticVersion() + "/" + name }

// staticFiles serves any version's URL, since masters are upgraded one by one, and lets browsers keep its own.
func staticFiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/static/{version}/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("version") == staticVersion() {
			w.Header().Set("Cache-Control", "max-age=31536000, immutable")
		}
		http.ServeFileFS(w, r, files, "static/"+r.PathValue("name"))
	})
	return mux
}
