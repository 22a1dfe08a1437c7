package jobfile

import (
	"strings"
	"testing"
)

func TestMistakesWithImagesAreNamed(t *testing.T) {
	for fields, want := range map[string]string{
		`image = "Web App"`:                                 `image: "Web App" is not an image`,
		`image = "https://localhost/web"`:                   `is not an image`,
		`image = "web@sha256:12"`:                           `is not an image`,
		`image = ""`:                                        `image: is empty`,
		`image = "absent.tar"`:                              `image: cannot pack`,
		`image = "web", command = "a", args = ["b"]`:        `args: give command`,
		`image = "web", args = [port("http")]`:              `args: port("http") is not one of the job's ports`,
		`image = "web", workdir = "app"`:                    `workdir: "app" is not an absolute path`,
		`image = "web", image_secret = "bob/login"`:         `image_secret: name a secret of the job's own owner`,
		`image = "./image.go"`:                              `cannot be run as an image: it is not a tar`,
		`image = "localhost:1/../admin"`:                    `is not an image`,
		`image = "web", volumes = {"/data/": "data"}`:       `no "/" at its end`,
		`image = "web", volumes = {"/etc/hosts": "data"}`:   `collides with "/etc/hosts"`,
		`image = "./image.go", image_secret = "login"`:      `image_secret: an archive is in no registry`,
		`image = "web", volumes = {"/proc/x": "data"}`:      `collides with "/proc"`,
		`image = "web", volumes = {"/a/../b": "data"}`:      `is not a folder in the container`,
		`image = "web", volumes = {"/a": "a", "/a/b": "b"}`: `collides with "/a"`,
		`command = "a", args = ["b"]`:                       `args: they follow the entrypoint of an image`,
		`command = "a", workdir = "/"`:                      `workdir: only a job with an image`,
	} {
		_, err := Read("job.borg", strings.NewReader(`service(name = "web", `+fields+")"), Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", fields, err, want)
		}
	}
}
