package cell

import (
	"fmt"
	"strings"
	"testing"
)

func TestSecretsVolumesAndAutoscaleAreChecked(t *testing.T) {
	for text, want := range map[string]string{
		`secrets {name: "a" env: "A"} secrets {name: "a" file: "k/a"} volumes {path: "k/b" volume: "a"}`: "",
		`kind: BATCH gang: true volumes {path: "p" host_path: "/" read_only: true}`:                      "",
		`replicas: 3 autoscale {min: 2 max: 3 cpu: 2 ram: 0.9}`:                                          "",

		`secrets {name: "ann/a" env: "A"}`:                                "without the owner",
		`secrets {name: "a"}`:                                             "needs a file or an env",
		`secrets {name: "a" env: "BORG_JOB"}`:                             "reserved",
		`secrets {name: "a" env: "A"} env {key: "A"}`:                     "set twice",
		`secrets {name: "a" file: "../a"}`:                                "not a path inside",
		`secrets {name: "a" file: "conf"} files {key: "conf/x"}`:          "collides",
		`secrets {name: "a" file: "d/a"} volumes {path: "d" volume: "d"}`: "collides",
		`volumes {path: "d" volume: "d"} templates {path: "d/x"}`:         "collides",
		`volumes {path: "/data" volume: "d"}`:                             "only a job with an image",
		`volumes {path: "d" volume: "../d"}`:                              "without the owner",
		`volumes {path: "d"}`:                                             "needs either",
		`volumes {path: "d" host_path: "/srv/../etc"}`:                    `such as "/etc"`,
		`volumes {path: "d" host_path: "srv"}`:                            "not an absolute path",
		`volumes {path: "a" volume: "d"} volumes {path: "b" volume: "d"}`: "listed twice",
		`alloc: "room" volumes {path: "d" volume: "d"}`:                   "its alloc may move",
		`kind: BATCH gang: true volumes {path: "d" host_path: "/srv"}`:    "only host paths with read_only",
		`kind: ALLOC_SET secrets {name: "a" env: "A"}`:                    "runs nothing itself",
		`kind: BATCH autoscale {max: 2}`:                                  "only a service",
		`autoscale {min: 2}`:                                              "needs a max",
		`autoscale {min: 3 max: 2}`:                                       "max must be from min",
		`replicas: 5 autoscale {max: 2}`:                                  "from 1 to 2",
		`autoscale {max: 2 cpu: 70}`:                                      "such as 0.7",
		`autoscale {max: 2 ram: nan}`:                                     "such as 0.7",
	} {
		problems := specWith(t, text).Problems(checkCEL)
		if got := fmt.Sprint(problems); (len(problems) == 0) != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %q", text, got, want)
		}
	}
}
